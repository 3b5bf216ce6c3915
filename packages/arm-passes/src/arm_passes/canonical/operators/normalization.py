"""Norms and softmax. The core norms work on the last axis and have no weights of their own."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder, decomposition, float_expansion, reducer
from arm_passes.canonical.operators.creation import TRAINING_MODE
from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import Operator, aten, constant_of, data_of, dtype_of, rank_of, shape_of

LAYER_NORM, RMS_NORM, SOFTMAX = aten.layer_norm.default, aten.rms_norm.default, aten._softmax.default


def normalized(b: CoreBuilder, op: Operator, x: Node, size: int, eps: float) -> Node:
    """`x`, in its own shape, with each run of `size` elements normalized."""
    shape = shape_of(x)
    outer = next((shape[:axis] for axis in reversed(range(len(shape))) if math.prod(shape[axis:]) == size), None)
    rows = b.reshape(x, [shape[0], -1, size] if outer is None else [*outer, size])
    no_weights = [None, None] if op is LAYER_NORM else [None]
    return b.reshape(b.keep(op, rows, [size], *no_weights, float(eps)), shape)


def _affine(b: CoreBuilder, x: Node, weight: Node | None, bias: Node | None, per_channel: bool = False) -> Node:
    for op, operand in ((aten.mul.Tensor, weight), (aten.add.Tensor, bias)):
        if operand is not None:
            x = b(op, x, b.reshape(operand, [-1, *[1] * (rank_of(x) - 2)]) if per_channel else operand)
    return x


@reducer(LAYER_NORM)
def _layer_norm(
    b: CoreBuilder, x: Node, shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float, *_: bool
) -> Node:
    return _affine(b, normalized(b, LAYER_NORM, x, math.prod(shape), eps), weight, bias)


@reducer(RMS_NORM)
def _rms_norm(b: CoreBuilder, x: Node, shape: Sequence[int], weight: Node | None, eps: float | None) -> Node:
    eps = torch.finfo(dtype_of(x)).eps if eps is None else eps
    return _affine(b, normalized(b, RMS_NORM, x, math.prod(shape), eps), weight, None)


@reducer(aten.group_norm.default)
def _group_norm(
    b: CoreBuilder, x: Node, groups: int, weight: Node | None, bias: Node | None, eps: float, *_: bool
) -> Node:
    return _affine(b, normalized(b, LAYER_NORM, x, math.prod(shape_of(x)[1:]) // groups, eps), weight, bias, True)


def _statistics(x: Tensor, dims: list[int], eps: float) -> list[Tensor]:
    return [x.mean(dims, True), (x.var(dims, correction=0, keepdim=True) + eps).rsqrt()]


@decomposition(aten.native_layer_norm.default)
def _native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    return [torch.layer_norm(x, shape, weight, bias, eps), *_statistics(x, [*range(-len(shape), 0)], eps)]


@decomposition(aten.native_group_norm.default)
def _native_group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, channels: int, area: int, groups: int, eps: float
) -> list[Tensor]:
    statistics = _statistics(x.reshape(batch, groups, -1), [2], eps)
    return [torch.group_norm(x, groups, weight, bias, eps), *(value.squeeze(2) for value in statistics)]


@reducer(aten.batch_norm.default)
def _batch_norm(
    b: CoreBuilder,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: bool,
) -> Node:
    if mean is None or variance is None:
        by_channel = b(aten.transpose.int, x, 0, 1)
        y = normalized(b, LAYER_NORM, by_channel, math.prod(shape_of(by_channel)[1:]), eps)
        return _affine(b, b(aten.transpose.int, y, 0, 1), weight, bias, True)
    if training:
        raise ArmPassError(TRAINING_MODE)
    operands = [operand for operand in (mean, variance, weight, bias) if operand is not None]
    data = {operand: data_of(operand) for operand in operands if constant_of(operand) is not None}
    if all(operand in data for operand in operands):  # the common case, worked out directly for speed
        factors = _scale_and_offset(data[mean], data[variance], constant_of(weight), constant_of(bias), eps)
        scale, offset = (b.constant(factor.reshape(-1, *[1] * (rank_of(x) - 2))) for factor in factors)
    else:
        scale, offset = b.results_of(b.trace(_scale_and_offset, mean, variance, weight, bias, eps))
    return _affine(b, x, scale, offset, True)


def _scale_and_offset(
    mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    return [scale, -mean * scale if bias is None else bias - mean * scale]


@reducer(aten.instance_norm.default)
def _instance_norm(b: CoreBuilder, x: Node, *args: Argument) -> Node:
    weight, bias, mean, _variance, _use_input_stats, _momentum, eps, _cudnn = args
    if mean is None:
        return b(aten.group_norm.default, x, shape_of(x)[1], weight, bias, eps)
    return b(aten.batch_norm.default, x, *args)


@reducer(aten.native_batch_norm.default, aten._native_batch_norm_legit_functional.default)
def _native_batch_norm(b: CoreBuilder, x: Node, *args: Argument) -> list[Node]:
    weight, bias, mean, _variance, *options = args
    if mean is None:
        return b.results_of(b(aten._native_batch_norm_legit.no_stats, x, weight, bias, *options))
    y = b(aten.batch_norm.default, x, *args, False)
    return [y, *[b.full([0], 0, dtype_of(y))] * 2]


reducer(aten._native_batch_norm_legit_no_training.default)(
    lambda b, *args: b(aten.native_batch_norm.default, *args[:5], False, *args[5:])
)


@decomposition(aten._native_batch_norm_legit.no_stats)
def _batch_norm_without_history(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> list[Tensor]:
    statistics = _statistics(x, [0, *range(2, x.ndim)], eps)
    return [torch.batch_norm(x, weight, bias, None, None, True, momentum, eps, False), *map(torch.flatten, statistics)]


@decomposition(aten._weight_norm.default)
def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    return direction * (length * direction.square().sum(others, True).rsqrt())


@reducer(SOFTMAX, aten.softmax.int)
def _softmax(b: CoreBuilder, x: Node, dim: int, dtype: torch.dtype | bool | None) -> Node:
    x = b.cast(x, dtype) if isinstance(dtype, torch.dtype) else x
    if rank_of(x) == 0:
        return b.full([], 1, dtype_of(x))
    return b.keep(SOFTMAX, x, dim % rank_of(x), False)


@decomposition(aten._log_softmax.default, aten.log_softmax.int)
def _log_softmax(x: Tensor, dim: int, dtype: torch.dtype | bool | None) -> Tensor:
    x = x.to(dtype) if isinstance(dtype, torch.dtype) else x
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


@float_expansion(SOFTMAX)
def _softmax_in_parts(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    powers = (x - x.amax(dim, True)).exp()
    return powers / powers.sum(dim, True)


@float_expansion(RMS_NORM)
def _rms_norm_in_parts(x: Tensor, shape: Sequence[int], weight: None, eps: float) -> Tensor:
    return x * ((x * x).mean(-1, True) + eps).rsqrt()


@float_expansion(LAYER_NORM)
def _layer_norm_in_parts(x: Tensor, shape: Sequence[int], weight: None, bias: None, eps: float) -> Tensor:
    return _rms_norm_in_parts(x - x.mean(-1, True), shape, None, eps)
