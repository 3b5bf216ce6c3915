"""A convolution that reads pixels which were moved into channels reads them where they were."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.ir.call import Call
from arm_passes.ir.nodes import aten, rank_of, shape_of, size_of, target_of
from arm_passes.ir.operators import Cat, Conv, Permute, Reshape, Slice

_MOVERS = Cat.targets | Permute.targets | Reshape.targets | Slice.targets
_MOST_MOVES = 64


class FoldSpaceToDepthPass(FormPass):
    """Joined strided slices, as in YOLO's Focus, or `pixel_unshuffle`, become the stride of a larger kernel."""

    target_ops = (aten.convolution.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        conv = Conv.of(node)
        if conv.transposed or conv.constants is None or conv.groups != 1 or max(conv.dilation) != 1:
            return None
        if (image := _moved_image(conv.x)) is None:
            return None
        (batch, channels, height, width), (*_, rows, columns) = shape_of(image), shape_of(conv.x)
        down, across = height // rows, width // columns
        numbers = torch.arange(size_of(image)).reshape(shape_of(image))
        phases = numbers.reshape(batch, channels, rows, down, columns, across).permute(0, 1, 3, 5, 2, 4).flatten(1, 3)
        moved = _moved(conv.x, {image: numbers})
        order = moved[0, :, 0, 0].argsort()
        if not torch.equal(moved[:, order], phases):
            return None
        weight = conv.constants[0][:, order].unflatten(1, (channels, down, across)).permute(0, 1, 4, 2, 5, 3)
        stride, padding = ([down * first, across * second] for first, second in (conv.stride, conv.padding))
        kernel = make.constant(weight.flatten(4, 5).flatten(2, 3).contiguous())
        return make.keep_call(replace(conv, x=image, weight=kernel, stride=stride, padding=padding))


def _moved_image(x: Node) -> Node | None:
    """The image with more pixels and fewer channels, whose elements `x` only rearranges."""
    (batch, _, rows, columns), reached, images = shape_of(x), [x], set[Node]()
    for node in reached:
        shape = shape_of(node)
        is_same_size = node.op != "get_attr" and rank_of(node) == 4 and (shape[0], size_of(node)) == (batch, size_of(x))
        if is_same_size and shape[2] % rows == shape[3] % columns == 0 and shape[2:] != (rows, columns):
            images.add(node)
        elif node.target not in _MOVERS or len(reached) > _MOST_MOVES:
            return None
        else:
            reached += [source for source in Call.of(node).data if source not in reached]
    return images.pop() if len(images) == 1 else None


def _moved(node: Node, known: dict[Node, Tensor]) -> Tensor:
    if node not in known:
        result = target_of(node)(*map_arg(node.args, lambda source: _moved(source, known)))
        assert isinstance(result, Tensor)
        known[node] = result
    return known[node]
