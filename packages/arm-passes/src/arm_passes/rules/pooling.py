"""Pooling and resizing of images."""

import numpy as np
from torch.fx import Node

from arm_passes.ir.arguments import int_arg, ints_arg
from arm_passes.ir.call import Role
from arm_passes.ir.encoding import Array
from arm_passes.ir.nodes import aten, shape_of, source_of
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.kernel import Window, fit, pair, sum_windows
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import rule
from tosa_spec import DType, Npu, Op, ResizeMode


def _image(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(source_of(node))
    if isinstance(x, Quantized):
        x = lowering.quantized(source_of(node), min(x.encoding.bits, lowering.kernel_bits))
    return like(x, lowering.emit.transpose(stored(x), (0, 2, 3, 1)))


def _planes(lowering: Lowering, x: Operand) -> Operand:
    return like(x, lowering.emit.transpose(stored(x), (0, 3, 1, 2)))


def _windowed(lowering: Lowering, node: Node) -> tuple[Operand, Window]:
    x, (rows, columns) = _image(lowering, node), ints_arg(node, 3)
    window = Window(pair(ints_arg(node, 1)), pair(ints_arg(node, 2)), ((rows, rows), (columns, columns)))
    value, window = fit(lowering.emit, stored(x), window, pair(shape_of(node)[2:]))
    return like(x, value), window


@rule(aten.max_pool2d.default, role=Role.SELECTS)
def max_pool(lowering: Lowering, node: Node) -> Operand:
    if ints_arg(node, 4) != [1, 1]:
        raise Refused("TOSA has no dilated pooling")
    x, window = _windowed(lowering, node)
    pooled = lowering.emit.op(Op.MAX_POOL2D, stored(x), kernel=window.size, stride=window.stride, pad=window.pad)
    return _planes(lowering, like(x, pooled))


@rule(aten.avg_pool2d.default)
def average_pool(lowering: Lowering, node: Node) -> Operand:
    counts = window_counts(node)
    if counts.min() != counts.max():
        raise Refused("the windows have different divisors")
    x, window = _windowed(lowering, node)
    out = lowering.encoding(node) if isinstance(x, Quantized) else None
    return _planes(lowering, sum_windows(lowering.emit, x, window, 1 / counts.max(), out))


def window_counts(node: Node) -> Array:
    """What an average pool divides by, at each output pixel."""
    if node.args[6] is not None:
        return np.full(shape_of(node)[2:], int_arg(node, 6))
    counts = []
    for side in range(2):
        size, stride, padding = (ints_arg(node, index)[side] for index in (1, 2, 3))
        starts, margin = np.arange(shape_of(node)[2 + side]) * stride - padding, padding if node.args[5] else 0
        counts.append(
            np.minimum(starts + size, shape_of(source_of(node))[2 + side] + margin) - np.maximum(starts, -margin)
        )
    return np.outer(counts[0], counts[1])


def resize_factor(node: Node, npu: Npu) -> int | None:
    """The magnification, if RESIZE computes exactly this operator on the NPU."""
    before, after = shape_of(source_of(node))[2:], shape_of(node)[2:]
    factor = after[0] // before[0]
    bilinear = node.target is aten.upsample_bilinear2d.default
    exact = after == (before[0] * factor, before[1] * factor) and set(node.args[2 + bilinear :]) <= {None, factor}
    return factor if exact and factor in npu.resize_factors and not (bilinear and node.args[2]) else None


@rule(aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default)
def resize(lowering: Lowering, node: Node) -> Operand:
    factor = resize_factor(node, lowering.npu)
    if factor is None:
        raise Refused(f"RESIZE magnifies only by {lowering.npu.resize_factors}")
    emit, x, bilinear = lowering.emit, _image(lowering, node), node.target is aten.upsample_bilinear2d.default
    # Pixel centres lie at half steps, so positions are counted in halves.
    scale, offset, border = ([2 * factor, 2] * 2, [1 - factor] * 2, [factor - 1] * 2)
    mode = ResizeMode.BILINEAR if bilinear else ResizeMode.NEAREST
    sums = {DType.INT8: DType.INT32, DType.INT16: DType.INT48}.get(stored(x).dtype) if bilinear else None
    batch, height, width, channels = stored(x).shape
    image = stored(x) if bilinear else emit.reshape(stored(x), (1, -1, width, channels))  # the U55 takes one image
    resized = emit.op(Op.RESIZE, image, *map(emit.graph.shape, (scale, offset, border)), mode=mode, out=sums)
    if bilinear and isinstance(x, Quantized):
        # The sums weigh stored values, zero point and all, so they go back to the same encoding.
        resized = emit.rescale(resized, 1 / (2 * factor) ** 2, x.encoding.dtype)
    return _planes(lowering, like(x, emit.reshape(resized, (batch, height * factor, -1, channels))))
