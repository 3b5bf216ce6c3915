"""Folds what follows a convolution or a linear layer into it, or brings it next to it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.builder_pass import MERGEABLE, BuilderPass, ExpandForFloatPass
from arm_passes.ir.nodes import aten, constant_of, rank_of, shape_of
from arm_passes.ir.operators import Arithmetic, Conv, FakeQuantize, Function, Layer, OnTensor, Permute, Reshape
from arm_passes.passes.base import Result

_ACTIVATIONS = Function.targets | FakeQuantize.targets


class FoldAffinePass(BuilderPass):
    """Folds constant per-channel scales and offsets, batch norms among them, into the layer before them.

    An activation that a reshape parts from its layer, as after a 1-D convolution, moves in front of the reshape.
    """

    _passes_ordered_after = frozenset({ExpandForFloatPass})
    target_ops = MERGEABLE | _ACTIVATIONS | {aten.mul.Tensor, aten.add.Tensor}

    def rewrite(self, make: CoreBuilder, node: Node) -> Result | None:
        if node.target in MERGEABLE:
            return super().rewrite(make, node)
        return (_before_reshape if node.target in _ACTIVATIONS else _folded)(make, node)


def _is_private(node: Node) -> bool:
    """Whether one call at most uses `node`. Nodes that this pass has left dead do not count."""
    return sum(map(_is_live, node.users)) <= 1


def _is_live(node: Node) -> bool:
    return any(map(_is_live, node.users)) if node.target in MERGEABLE else node.op == "output" or bool(node.users)


def _before_reshape(b: CoreBuilder, node: Node) -> Node | None:
    call = OnTensor.of(node)
    reshape = Reshape.match(call.x)
    if reshape is None or not _is_private(call.x) or reshape.x.target not in Layer.targets | _ACTIVATIONS:
        return None
    return b.reshape(b(call.target, *replace(call, x=reshape.x).args, **node.kwargs), reshape.shape)


def _folded(b: CoreBuilder, node: Node) -> Node | None:
    call, moves = Arithmetic.of(node), []
    source, data = call.x, constant_of(call.y)
    if data is None or not data.is_floating_point() or shape_of(source) != shape_of(node):
        return None
    while (move := Reshape.match(source) or Permute.match(source)) and _is_private(source):
        moves.append(move)
        source = move.x
    layer = Layer.match(source)
    if layer is None or layer.constants is None or not _is_private(source) or not data.isfinite().all():
        return None
    if data.numel() > 1 and _varying_axis(data, rank_of(node), moves) != layer.axis:
        return None
    (weight, bias), factors = layer.constants, data.flatten().expand(shape_of(source)[layer.axis])
    if node.target is aten.add.Tensor:
        bias = factors.contiguous() if bias is None else bias + factors
    elif layer.weight_scales is None or factors.all():
        scales = None if layer.weight_scales is None else layer.weight_scales * factors.abs().numpy()
        layer = replace(layer, weight=b.constant(_scaled(weight, factors, layer)), weight_scales=scales)
        bias = None if bias is None else bias * factors
    else:
        return None
    b.meta.update(source.meta)
    result = b.keep_call(replace(layer, bias=None if bias is None else b.constant(bias)))
    for move in reversed(moves):
        result = b(move.target, *replace(move, x=result).args)
    return result


def _varying_axis(data: Tensor, rank: int, moves: Sequence[Reshape | Permute]) -> int | None:
    """If `data` varies along one axis of the tensor that it broadcasts over: that axis, as it was before the moves."""
    axis = rank - data.ndim + data.shape.index(data.numel()) if data.numel() in data.shape else None
    for move in moves:
        axis = None if axis is None else move.axis_before(axis)
    return axis


def _scaled(weight: Tensor, factors: Tensor, layer: Layer) -> Tensor:
    if isinstance(layer, Conv) and layer.transposed:  # the weight is [groups * inputs, outputs, ...]
        by_group = torch.unflatten(weight, 0, (layer.groups, -1))
        return (by_group * factors.reshape(layer.groups, 1, -1, 1, 1)).flatten(0, 1)
    return torch.mul(weight, factors.reshape(-1, *[1] * (weight.ndim - 1)))
