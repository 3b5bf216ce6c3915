"""Folds what follows a convolution or a linear layer into it, or brings it next to it."""

import math
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.operators.functions import UNARY_FUNCTIONS
from arm_passes.canonical.operators.quantized import FAKE_QUANTIZE
from arm_passes.canonical.reduce import MERGEABLE, ReducePass
from arm_passes.ir.arguments import ints_arg, node_arg
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, constant_of, rank_of, shape_of, source_of
from arm_passes.passes.base import Result

_LAYERS = (aten.convolution.default, aten.linear.default)
_ACTIVATIONS = UNARY_FUNCTIONS | {FAKE_QUANTIZE}


class FoldAffinePass(ReducePass):
    """Folds constant per-channel scales and offsets, batch norms among them, into the layer before them.

    An activation that a reshape parts from its layer, as after a 1-D convolution, moves in front of the reshape.
    """

    target_ops = MERGEABLE | _ACTIVATIONS | {aten.mul.Tensor, aten.add.Tensor}

    def rewrite(self, builder: CoreBuilder, node: Node) -> Result:
        if node.target in MERGEABLE:
            return super().rewrite(builder, node)
        return (_before_reshape if node.target in _ACTIVATIONS else _folded)(builder, node) or node


def _is_private(node: Node) -> bool:
    """Whether one call at most uses `node`. Nodes that this pass has left dead do not count."""
    return sum(map(_is_live, node.users)) <= 1


def _is_live(node: Node) -> bool:
    return any(map(_is_live, node.users)) if node.target in MERGEABLE else node.op == "output" or bool(node.users)


def _before_reshape(b: CoreBuilder, node: Node) -> Node | None:
    x = source_of(node)
    if (
        x.target is not aten.reshape.default
        or not _is_private(x)
        or source_of(x).target not in (*_LAYERS, *_ACTIVATIONS)
    ):
        return None
    assert callable(node.target)
    return b.reshape(b(node.target, source_of(x), *node.args[1:], **node.kwargs), shape_of(x))


def _folded(b: CoreBuilder, node: Node) -> Node | None:
    data, layer, moves = constant_of(node.args[1]), source_of(node), []
    if data is None or not data.is_floating_point() or shape_of(layer) != shape_of(node):
        return None
    while layer.target in MERGEABLE and _is_private(layer):
        moves.append(layer)
        layer = source_of(layer)
    if layer.target not in _LAYERS or not _is_private(layer):
        return None
    weight, bias = constant_of(layer.args[1]), constant_of(layer.args[2])
    factors = _per_channel(data, node, moves, layer)
    if factors is None or weight is None or (bias is None and layer.args[2] is not None):
        return None
    weights, scales = node_arg(layer, 1), Meta(layer).weight_scales
    if node.target is aten.add.Tensor:
        bias = factors.contiguous() if bias is None else bias + factors
    elif scales is None or factors.all():
        weights, bias = b.constant(_scaled(weight, factors, layer)), None if bias is None else bias * factors
        scales = None if scales is None else scales * factors.abs().numpy()
    else:
        return None
    b.meta.update(layer.meta)
    assert callable(layer.target)
    result = b.keep(
        layer.target, source_of(layer), weights, None if bias is None else b.constant(bias), *layer.args[3:]
    )
    if scales is not None:
        Meta(result).weight_scales = scales
    for move in reversed(moves):
        result = (
            b.permute(result, ints_arg(move))
            if move.target is aten.permute.default
            else b.reshape(result, ints_arg(move))
        )
    return result


def _per_channel(data: Tensor, node: Node, moves: list[Node], layer: Node) -> Tensor | None:
    """`data`, which broadcasts over `node`, as one finite value for each of the layer's output channels."""
    if not bool(data.isfinite().all()):
        return None
    channels = 1 if layer.target is aten.convolution.default else rank_of(layer) - 1
    if data.numel() == 1:
        return data.reshape(1).expand(shape_of(layer)[channels])
    if data.numel() not in data.shape:
        return None
    axis: int | None = rank_of(node) - data.ndim + data.shape.index(data.numel())
    for move in moves:
        axis = None if axis is None else _axis_before(move, axis)
    return data.flatten() if axis == channels else None


def _axis_before(move: Node, axis: int) -> int | None:
    if move.target is aten.permute.default:
        return ints_arg(move)[axis]
    old, new = shape_of(source_of(move)), shape_of(move)
    outer = math.prod(new[:axis])
    return next((i for i, size in enumerate(old) if size == new[axis] and math.prod(old[:i]) == outer), None)


def _scaled(weight: Tensor, factors: Tensor, layer: Node) -> Tensor:
    if layer.target is aten.convolution.default and layer.args[6]:  # transposed: [groups * inputs, outputs, ...]
        groups = cast(int, layer.args[8])
        return (torch.unflatten(weight, 0, (groups, -1)) * factors.reshape(groups, 1, -1, 1, 1)).flatten(0, 1)
    return torch.mul(weight, factors.reshape(-1, *[1] * (weight.ndim - 1)))
