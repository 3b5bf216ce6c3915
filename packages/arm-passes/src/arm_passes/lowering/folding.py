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
from arm_passes.lowering.kernel import Window, convolve, pair
from arm_passes.lowering.operands import Operand, Quantized, like, stored
from arm_passes.quantize.weights import Filter
from tosa_spec import DType, Op, Value

_SMALL_IMAGE = 4096
_LEAST_PAIRED = 128  # with fewer pixels, the larger weights cost more than the products


def is_worth_pairing(lowering: Lowering, node: Node, image: Value, window: Window) -> bool:
    strategy, (_, height, width, depth) = lowering.setting.strategy, image.shape
    is_slow = window == Window((1, 1)) and image.dtype is DType.INT8 and depth in lowering.device.prices.slow_depths
    is_wanted = strategy.pair_pixels and not strategy.rows_as_height  # Vela cannot cascade through the reshapes
    # Beside a slice, a concatenation or another reader, a reshape is a copy. Only many outputs pay for one.
    result = user if (user := sole_user(node)) and Call.of(user).is_pointwise else node
    is_cut = any(other.target in Slice.targets | Cat.targets for other in (*result.users, source_of(node)))
    is_cut |= len(source_of(node).users) > 1 and shape_of(node)[1] < 3 * depth
    return is_slow and is_wanted and not is_cut and width % 2 == 0 and height * width >= _LEAST_PAIRED


def by_pairs(emit: TosaBuilder, x: Operand, kernel: Filter, out: Encoding) -> Operand:
    """A 1x1 convolution that takes two neighbouring pixels as one of twice the depth."""
    batch, height, width, _ = stored(x).shape
    weights, bias, steps = (np.concatenate([each] * 2) for each in (kernel.weights, kernel.bias, kernel.steps))
    twice, pairs = Filter(weights, bias, steps, kernel.bits), emit.reshape(stored(x), (batch, height, width // 2, -1))
    both = replace(out, factors=out.factors and out.factors * 2)
    result = convolve(emit, like(x, pairs), twice.ungrouped(2), Window((1, 1)), both)
    return Quantized(emit.reshape(stored(result), (batch, height, width, -1)), out)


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
