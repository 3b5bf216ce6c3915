"""Pooling and resizing of images."""

from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import aten, shape_of, source_of
from arm_passes.ir.operators import AveragePool, MaxPool, Pool, Resize
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.kernel import Window, fit, pair, sum_windows
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import lowers
from arm_passes.lowering.sums import partial_means
from tosa_spec import DType, Op, ResizeMode


def _operand(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(source_of(node))
    is_too_wide = isinstance(x, Quantized) and x.encoding.bits > lowering.kernel_bits
    return lowering.quantized(source_of(node), lowering.kernel_bits) if is_too_wide else x


def _image(lowering: Lowering, x: Operand) -> Operand:
    return like(x, lowering.emit.transpose(stored(x), (0, 2, 3, 1)))


def _planes(lowering: Lowering, x: Operand) -> Operand:
    return like(x, lowering.emit.transpose(stored(x), (0, 3, 1, 2)))


def _windowed(lowering: Lowering, node: Node, x: Operand) -> tuple[Operand, Window]:
    x, pool = _image(lowering, x), Pool.of(node)
    window = Window.padded_evenly(pool.size, pool.stride, pool.padding)
    value, window = fit(lowering.emit, stored(x), window, pair(shape_of(node)[2:]))
    return like(x, value), window


@lowers(aten.max_pool2d.default)
def max_pool(lowering: Lowering, node: Node) -> Operand:
    if max(MaxPool.of(node).dilation) > 1:
        raise Refused("TOSA has no dilated pooling")
    x, window = _windowed(lowering, node, _operand(lowering, node))
    pooled = lowering.emit.op(Op.MAX_POOL2D, stored(x), kernel=window.size, stride=window.stride, pad=window.pad)
    return _planes(lowering, like(x, pooled))


@lowers(aten.avg_pool2d.default)
def average_pool(lowering: Lowering, node: Node) -> Operand:
    out = lowering.encoding(node) if lowering.quantizing else None
    return average(lowering, node, _operand(lowering, node), out)


def average(lowering: Lowering, node: Node, x: Operand, out: Encoding | None) -> Operand:
    """The average pool `node`, of that operand."""
    counts = AveragePool.of(node).divisors(shape_of(node)[2:])
    if counts.min() != counts.max():
        raise Refused("the windows have different divisors")
    x, window = _windowed(lowering, node, x)
    factor, (height, width) = 1 / counts.max(), window.size
    # Partial means have 16 bits, which take twice as long, and there is one for every column.
    is_faster = 2 * (height * window.stride[1] + 2 * width) <= height * width
    if isinstance(x, Quantized) and lowering.kernel_bits == 16 and is_faster:
        down, across, none = *window.padding, (0, 0)
        x = partial_means(lowering.emit, x, Window((height, 1), (window.stride[0], 1), (down, none)))
        factor, window = factor * height, Window((1, width), (1, window.stride[1]), (none, across))
    return _planes(lowering, sum_windows(lowering.emit, x, window, factor, out))


@lowers(aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default)
def resize(lowering: Lowering, node: Node) -> Operand:
    factor = Resize.of(node).factor
    if factor is None or factor not in lowering.device.resize_factors:
        raise Refused("RESIZE cannot magnify by this factor")
    x = _image(lowering, _operand(lowering, node))
    emit, bilinear = lowering.emit, node.target is aten.upsample_bilinear2d.default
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
