"""Neighbouring pixels as channels, for convolutions whose stride or depth suits the NPU badly."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import shape_of, sole_user, source_of
from arm_passes.ir.operators import Cat, Slice
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.kernel import Window, convolution_cycles, convolve, pair, repeated, with_side
from arm_passes.lowering.operands import Quantized, stored
from arm_passes.quantize.weights import Filter
from tosa_spec import DType, Op, Value

_SMALL_IMAGE = 4096
_LEAST_PAIRED = 128  # with fewer pixels, the larger weights cost more than the products
_JOINED = (2, 4, 8, 16)
_LEAST_GAIN = 1.5  # the reshapes can cost a copy, or a cascade


def pixels_at_once(lowering: Lowering, node: Node, image: Value, kernel: Filter, window: Window) -> int:
    """How many neighbouring results of a fitted window are best computed as the channels of one."""
    strategy, device, (_, _, width, channels) = lowering.setting.strategy, lowering.device, image.shape
    if not strategy.pair_pixels or strategy.rows_as_height:  # Vela cannot cascade through the reshapes
        return 1
    outputs, rows, _, depth = kernel.weights.shape
    if depth == channels and _has_slow_depth(lowering, node, image, window):
        return 2
    if outputs >= device.mac_depth or window.stride[1] > 1 or window.dilation[1] > 1:
        return 1
    # So few outputs leave most of the MAC array idle.
    lines, columns = window.outputs(image)
    cycles = {1: convolution_cycles(device, lines, columns, channels, kernel.weights.shape) / _LEAST_GAIN}
    slow_depths = device.prices.slow_depths if window.size == (1, 1) else ()
    for count in _JOINED:
        if width % count or columns % count or channels * count in slow_depths:
            continue
        shape = outputs * count, rows, _joined_window(window, count).size[1], channels * count
        cycles[count] = convolution_cycles(device, lines, columns // count, channels * count, shape)
    return min(cycles, key=cycles.__getitem__)


def _has_slow_depth(lowering: Lowering, node: Node, image: Value, window: Window) -> bool:
    _, height, width, depth = image.shape
    is_slow = window == Window((1, 1)) and image.dtype is DType.INT8 and depth in lowering.device.prices.slow_depths
    # Beside a slice, a concatenation or another reader, a reshape is a copy. Only many outputs pay for one.
    result = user if (user := sole_user(node)) and Call.of(user).is_pointwise else node
    is_cut = any(other.target in Slice.targets | Cat.targets for other in (*result.users, source_of(node)))
    is_cut |= len(source_of(node).users) > 1 and shape_of(node)[1] < 3 * depth
    return is_slow and not is_cut and width % 2 == 0 and height * width >= _LEAST_PAIRED


def by_joined_pixels(
    emit: TosaBuilder, x: Quantized, kernel: Filter, window: Window, out: Encoding, count: int
) -> Quantized:
    """A convolution that takes `count` neighbouring pixels as one. Each has the kernel at its own offset."""
    (batch, height, width, channels), joined = x.value.shape, _joined_window(window, count)
    outputs, rows, taps, depth = kernel.weights.shape
    dense, lead = kernel.ungrouped(channels // depth), -window.padding[1][0] % count
    weights = np.zeros((count, outputs, rows, joined.size[1] * count, channels), kernel.weights.dtype)
    for pixel, own in enumerate(weights):
        own[:, :, lead + pixel : lead + pixel + taps] = dense.weights
    each, every = repeated(dense, out, count)
    each = replace(each, weights=weights.reshape(count * outputs, rows, joined.size[1], -1))
    image = replace(x, value=emit.reshape(x.value, (batch, height, width // count, -1)))
    result = stored(convolve(emit, image, each, joined, every))
    return Quantized(emit.reshape(result, (*result.shape[:2], -1, outputs)), out)


def _joined_window(window: Window, count: int) -> Window:
    before, after = (math.ceil(amount / count) for amount in window.padding[1])
    size = math.ceil((-window.padding[1][0] % count + window.size[1] + count - 1) / count)
    return replace(window, size=with_side(window.size, 1, size), padding=with_side(window.padding, 1, (before, after)))


def is_shallow(lowering: Lowering, channels: int, stride: int) -> bool:
    return lowering.setting.strategy.fold_strides and stride > 1 and channels * stride <= lowering.device.mac_depth


def unpadded(planes: Value, window: Window, fill: int) -> tuple[Value, Window]:
    """The NCHW image before "SAME" padding, which makes an even width odd, and the window with that padding."""
    pad = planes.producer
    if pad is None or pad.op is not Op.PAD or np.any(pad.inputs[2].data != fill):
        return planes, window
    amounts = np.asarray(pad.inputs[1].data, np.int64).reshape(4, 2)
    rows, columns = margins = amounts[2:] + window.padding
    if amounts[:2].any() or (margins.max(1) >= window.size).any() or pad.inputs[0].shape[3] % window.stride[1]:
        return planes, window
    return pad.inputs[0], replace(window, padding=(pair(rows.tolist()), pair(columns.tolist())))


def fold_strides(
    lowering: Lowering, x: Value, kernel: Filter, window: Window, fill: int
) -> tuple[Value, Filter, Window]:
    """Space to depth: a stride's pixels become channels, if the NPU lacks the stride or the input is shallow."""
    device, depth, taps, folds = lowering.device, x.shape[3], math.prod(window.size), {}
    for side in 1, 0:
        stride = window.stride[side]
        is_free = side == 1 and x.shape[2] % stride == 0  # across, it is a mere reshape
        pays = len(kernel.weights) * (taps - taps / stride) >= device.prices.taps_per_transpose
        if stride > device.max_stride or (is_shallow(lowering, depth, stride) and (is_free or pays)):
            folds[side] = fold = _Fold.of(window, side, is_small=math.prod(x.shape) <= _SMALL_IMAGE)
            depth, taps = depth * stride, taps // window.size[side] * fold.size
    margins = {
        1 + side: (fold.copied, -(fold.copied + x.shape[1 + side]) % window.stride[side])
        for side, fold in folds.items()
    }
    x = lowering.emit.pad(x, margins, fill)
    for side, fold in folds.items():
        x, kernel, window = _folded(lowering.emit, x, kernel, window, side, fold)
    return x, kernel, window


class _Fold(NamedTuple):
    """Along one side: the padding that a PAD makes, the zero taps in front of the kernel, and its new size."""

    copied: int
    lead: int
    size: int

    @staticmethod
    def of(window: Window, side: int, is_small: bool) -> "_Fold":
        """A padded copy of a small image costs less than one more tap, and is in no cascade's way."""
        size, stride, before = window.size[side], window.stride[side], window.padding[side][0]
        in_place = _Fold(0, -before % stride, math.ceil((-before % stride + size) / stride))
        copying = _Fold(before % stride, 0, math.ceil(size / stride))
        return copying if is_small and copying.size < in_place.size else in_place


def _folded(
    emit: TosaBuilder, x: Value, kernel: Filter, window: Window, side: int, fold: _Fold
) -> tuple[Value, Filter, Window]:
    axis, stride, before, lead = side + 1, window.stride[side], window.padding[side][0] - fold.copied, fold.lead
    growth = [(lead, fold.size * stride - lead - window.size[side]) if i == axis else (0, 0) for i in range(4)]
    weights = np.pad(kernel.weights, growth)

    def split(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:axis], -1, stride, *shape[axis + 1 :])

    def merged(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*(extent // stride if i == axis else extent for i, extent in enumerate(shape[:3])), -1)

    x = emit.reshape(emit.move_axis(emit.reshape(x, split(x.shape)), axis + 1, 3), merged(x.shape))
    weights = np.moveaxis(weights.reshape(split(weights.shape)), axis + 1, 3).reshape(merged(weights.shape))
    padding = [((before + lead) // stride, 0) if i == side else window.padding[i] for i in range(2)]
    strides = [1 if i == side else window.stride[i] for i in range(2)]
    folded = Window(pair(weights.shape[1:3]), pair(strides), (padding[0], padding[1]))
    return x, replace(kernel, weights=weights), folded
