"""CAST, RESCALE and RESIZE."""

from math import prod

import numpy as np

from ..dtypes import Array, DType
from ..enums import Op, ResizeMode, RoundingMode
from ..ir import Operator
from ..operators.conversion import resize_axes
from .kernel import Kernel, Step, data, require, require_fit, widen

_BLOCK = 1 << 14  # elements that RESCALE takes through all its passes at a time, so that they stay in the cache
_ROW = 512  # NumPy's inner loops are slow on rows much shorter than this


def _cast(operator: Operator, checked: bool) -> Step:
    source, target = operator.inputs[0].dtype, operator.outputs[0].dtype
    if not source.is_float or target.is_float:
        return widen

    def step(x: Array) -> Array:
        wide = x.astype(np.float64)
        if checked:
            require(not np.isnan(wide).any(), "NaN has no integer value")
        rounded: Array = np.rint(wide).clip(*target.bounds)
        return rounded

    return step


def _as_declared(array: Array, unsigned: object) -> Array:
    return array.view(f"u{array.itemsize}") if unsigned else array


class _Rescale:
    """((x - input_zp) * multiplier + half) >> shift, plus output_zp, saturated."""

    def __init__(self, operator: Operator, checked: bool) -> None:
        attrs, x = operator.attrs, operator.inputs[0]
        self._checked, self._scale32, self._unsigned = checked, attrs["scale32"], attrs["input_unsigned"]
        self._input_point = int(_as_declared(data(operator, 3), self._unsigned)[0])
        output_point = _as_declared(data(operator, 4), attrs["output_unsigned"])
        self._output_point, self._storage = int(output_point[0]), output_point.dtype
        limits = np.iinfo(self._storage)
        self._low, self._high = np.int64(limits.min), np.int64(limits.max)

        channels = len(data(operator, 1))
        pixels = prod(x.shape) // channels
        repeats = 1 if channels == 1 else next(n for n in range(_ROW // channels + 1, 0, -1) if pixels % n == 0)
        self._multiplier, self._shift = (np.tile(data(operator, i).astype(np.int64), repeats) for i in (1, 2))
        self._half = 1 << (self._shift - 1)
        # DOUBLE_ROUND adds 2^30 to the half, and takes 2^31 off again for a negative value.
        doubled = (self._shift > 31) & (attrs["rounding_mode"] is RoundingMode.DOUBLE_ROUND)
        self._nudge = -(doubled.astype(np.int64) << 31) if doubled.any() else None
        self._offset = self._half + (doubled.astype(np.int64) << 30)

        self._table = None
        if x.dtype is DType.INT8 and channels == 1 and not checked:
            self._table = self(np.arange(256, dtype=np.uint8).view(np.int8))

    def __call__(self, x: Array, *parameters: Array) -> Array:
        if self._table is not None:
            return self._table.take(x.view(np.uint8))
        rows = _as_declared(x, self._unsigned).reshape(-1, len(self._shift))
        result = np.empty(rows.shape, self._storage)
        count = max(1, _BLOCK // rows.shape[1])
        for start in range(0, len(rows), count):
            result[start : start + count] = self._scale(rows[start : start + count].astype(np.int64))
        return result.view(f"i{result.itemsize}").reshape(x.shape)

    def _scale(self, block: Array) -> Array:
        if self._input_point:
            block -= self._input_point
        if self._checked and self._scale32:
            inside = (-self._half <= block) & (block < self._half)
            require(inside.all(), "an input does not fit in as many bits as its shift")
        block *= self._multiplier
        if self._nudge is not None:
            signs = block >> 63
            signs &= self._nudge
            block += signs
        block += self._offset
        block >>= self._shift
        if self._checked:
            require_fit(require_fit(block, DType.INT32) + self._output_point, DType.INT32)
        if self._output_point:
            block += self._output_point
        return block.clip(self._low, self._high, out=block)


def _resize(operator: Operator, checked: bool) -> Step:
    source, result = operator.inputs[0], operator.outputs[0]
    wide = np.float64 if source.dtype.is_float else result.dtype.numpy
    axes = []
    for axis, (numerator, denominator, offset, _) in enumerate(resize_axes(operator), 1):
        below, fraction = np.divmod(np.arange(result.shape[axis]) * denominator + offset, numerator)
        axes.append((axis, np.maximum(below, 0), np.minimum(below + 1, source.shape[axis] - 1), fraction, numerator))

    def nearest(x: Array, *parameters: Array) -> Array:
        for axis, low, high, fraction, whole in axes:
            x = x.take(np.where(2 * fraction >= whole, high, low), axis)
        return x

    def bilinear(x: Array, *parameters: Array) -> Array:
        x = x.astype(wide)
        for axis, low, high, fraction, whole in axes:
            weight = fraction.astype(wide).reshape(-1, *[1] * (3 - axis))
            x = x.take(low, axis) * (whole - weight) + x.take(high, axis) * weight
            x = x / whole if source.dtype.is_float else x
        return x

    return nearest if operator.attrs["mode"] is ResizeMode.NEAREST else bilinear


KERNELS: dict[Op, Kernel] = {Op.CAST: _cast, Op.RESCALE: _Rescale, Op.RESIZE: _resize}
