"""Sums, means, extremes and their kin. The canonical graph keeps the reduced axes."""

import math
from collections.abc import Sequence

import torch
from torch.fx import Node

from arm_passes.lowering.arguments import int_arg, ints_arg, is_float, node_arg, shape_of
from arm_passes.lowering.builder import Builder
from arm_passes.lowering.channels import channel_axis
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.fixed_point import encode, to_int32
from arm_passes.lowering.kernel import Window, sum_windows
from arm_passes.lowering.rule import Operand, Quantized, Role, like, rule, stored
from arm_passes.quantize.encoding import Encoding
from tosa_spec import DType, Op, Value

aten = torch.ops.aten

_LONGEST_SUM = 1 << 15
_LONGEST_KERNEL = 64
_BRICK = 16
# With one output pixel, the time goes into reading weights, and two short kernels have fewer than one square one.
_SMALL_PLANE = 16


@rule(aten.sum.dim_IntList, aten.mean.dim)
def total(lowering: Lowering, node: Node) -> Operand:
    emit, source, axes = lowering.emit, node_arg(node), ints_arg(node, 1)
    factor = 1 / math.prod(shape_of(source)[axis] for axis in axes) if node.target is aten.mean.dim else 1.0
    x = lowering.operand(source)
    if not isinstance(x, Quantized):
        x = x if is_float(source) else emit.cast(x, DType.INT32)
        for axis in axes:
            x = sum_axis(emit, x, axis)
        return x if factor == 1 else emit.mul(x, factor)
    out, channels = lowering.encoding(node), channel_axis(source)
    across_pixels = channels not in axes and shape_of(source)[channels] > 1 if axes else False
    if across_pixels and lowering.kernel_bits == 16 and lowering.setting.strategy.sum_by_convolution:
        return Quantized(emit.reshape(_sum_pixels(emit, x, axes, channels, factor, out), shape_of(node)), out)
    sums, step = sum_steps(emit, x, axes)
    return encode(emit, sums, step * factor, out)


def sum_steps(emit: Builder, x: Quantized, axes: Sequence[int]) -> tuple[Value, float]:
    """The int32 sums and their step, coarsened beforehand if they could overflow."""
    count = math.prod(x.value.shape[axis] for axis in axes)
    factor = 2.0 ** min(0, 29 - x.encoding.bits - math.ceil(math.log2(count)))
    sums = to_int32(emit, x, factor)
    for axis in reversed(axes):
        sums = sum_axis(emit, sums, axis)
    return sums, x.encoding.scale / factor


def sum_axis(emit: Builder, x: Value, axis: int) -> Value:
    """REDUCE_SUM, in two rounds where the axis is longer than the NPU takes."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length > _LONGEST_SUM:
        padded = emit.pad(x, {axis: (0, -length % 1024)}, 0)
        rows = emit.op(
            Op.REDUCE_SUM, emit.reshape(padded, (-1, 1024, math.prod(after)) if after else (-1, 1024)), axis=1
        )
        return sum_axis(emit, emit.reshape(rows, (*before, -1, *after)), axis)
    return x if length == 1 else emit.op(Op.REDUCE_SUM, x, axis=axis)


def _sum_pixels(emit: Builder, x: Quantized, axes: Sequence[int], channels: int, factor: float, out: Encoding) -> Value:
    """By depthwise convolutions: REDUCE_SUM works only along channels, and Vela would transpose for it.

    The result's elements are in the order of the axes that are kept.
    """
    shape = x.value.shape
    kept = [axis for axis in range(len(shape)) if axis not in axes and axis != channels]
    rows, length = math.prod(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes)
    x = Quantized(emit.transpose(x.value, [*kept, *axes, channels]), x.encoding)
    width = shape[axes[-1]]
    if rows == 1 and length <= _SMALL_PLANE:
        image, window = (1, length // width, width, -1), Window((length // width, width))
    else:
        while length > _LONGEST_KERNEL or (length > width > 1 and length == math.prod(shape[a] for a in axes)):
            if not 1 < width <= _LONGEST_KERNEL or length % width:
                width = next((w for w in range(_LONGEST_KERNEL, 7, -1) if length % w == 0), _LONGEST_KERNEL)
            x = _partial_means(emit, x, rows, length, width)
            length, factor = math.ceil(length / width), factor * width
        image, window = (1, rows, length, -1), Window((1, length))
    sums = stored(sum_windows(emit, Quantized(emit.reshape(x.value, image), x.encoding), window, factor, out))
    order = [*kept, channels]
    return emit.transpose(emit.reshape(sums, [shape[axis] for axis in order]), [order.index(a) for a in sorted(order)])


def _partial_means(emit: Builder, x: Quantized, rows: int, length: int, width: int) -> Quantized:
    """The 16-bit means of each run of `width` pixels."""
    value = x.value
    if length % width:
        value = emit.pad(emit.reshape(value, (rows, length, -1)), {1: (0, -length % width)}, x.encoding.zero_point)
    image = Quantized(emit.reshape(value, (1, rows * math.ceil(length / width), width, -1)), x.encoding)
    means = Encoding.covering(x.encoding.low, x.encoding.high, 16)
    return Quantized(stored(sum_windows(emit, image, Window((1, width)), 1 / width, means)), means)


_FOLDS = {
    aten.amax.default: Op.REDUCE_MAX,
    aten.amin.default: Op.REDUCE_MIN,
    aten.any.dims: Op.REDUCE_ANY,
    aten.all.dims: Op.REDUCE_ALL,
}


@rule(*_FOLDS, role=Role.SELECTS)
def extreme(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(node_arg(node))
    value = stored(x)
    for axis in ints_arg(node, 1):
        value = fold_axis(lowering, _FOLDS[node.target], value, axis, channel_axis(node_arg(node)))
    return like(x, value)


def fold_axis(lowering: Lowering, op: Op, x: Value, axis: int, channels: int) -> Value:
    """The NPU finds an extreme over channels one channel at a time. Comparing overlapping halves uses all of them."""
    emit, pairwise = lowering.emit, {Op.REDUCE_MAX: Op.MAXIMUM, Op.REDUCE_MIN: Op.MINIMUM}.get(op)
    halves = axis == channels and x.dtype in (DType.INT8, DType.INT16) and lowering.setting.strategy.maximum_by_halving
    while pairwise is not None and halves and (length := x.shape[axis]) > 1:
        half = math.ceil(length / (2 * _BRICK)) * _BRICK if length > _BRICK else math.ceil(length / 2)
        parts = (emit.slice(x, axis, start, start + half) for start in (0, length - half))
        x = emit.rescale(emit.op(pairwise, *(emit.rescale(part, 1.0, DType.INT32) for part in parts)), 1.0, x.dtype)
    return emit.op(op, x, axis=axis) if x.shape[axis] > 1 else x


@rule(aten.argmax.default, role=Role.AMPLIFIES)
def argmax(lowering: Lowering, node: Node) -> Operand:
    emit, source = lowering.emit, node_arg(node)
    x = lowering.operand(source)
    if isinstance(x, Quantized):
        x = lowering.quantized(source, min(x.encoding.bits, 8 if lowering.spec.is_U55_subset else lowering.kernel_bits))
    rows = emit.move_axis(stored(x), int_arg(node, 1), -1)
    return emit.reshape(emit.op(Op.ARGMAX, emit.reshape(rows, (-1, rows.shape[-1])), axis=1), shape_of(node))
