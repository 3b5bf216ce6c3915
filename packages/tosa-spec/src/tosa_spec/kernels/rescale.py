"""RESCALE: ((x - input_zp) * multiplier + half) >> shift, plus output_zp, saturated."""

from collections.abc import Callable
from math import prod

import numpy as np

from ..dtypes import Array, DType
from ..enums import Op, RoundingMode
from ..ir import Operator
from .kernel import Kernel, Step, data, require, require_fit

_BLOCK = 1 << 13  # elements that go through all the passes together, so that they stay in the cache

Pass = Callable[[Array, slice], Array]
"""Scales a block of input, given the part of the repeated channel parameters that lines up with it."""


def _as_declared(array: Array, unsigned: object) -> Array:
    return array.view(f"u{array.itemsize}") if unsigned else array


class _Scaling:
    def __init__(self, operator: Operator) -> None:
        self.scale32 = operator.attrs["scale32"]
        self.input_point = int(_as_declared(data(operator, 3), operator.attrs["input_unsigned"])[0])
        output_point = _as_declared(data(operator, 4), operator.attrs["output_unsigned"])
        self.output_point, self.limits = int(output_point[0]), np.iinfo(output_point.dtype)
        self.multiplier, self.shift = (data(operator, position).astype(np.int64) for position in (1, 2))
        doubled = (self.shift > 31) & (operator.attrs["rounding_mode"] is RoundingMode.DOUBLE_ROUND)
        self.nudge = doubled.astype(np.int64) << 30  # what DOUBLE_ROUND adds, away from zero
        channels, size = len(self.shift), prod(operator.inputs[0].shape)
        self.block = 2 * _BLOCK if channels == 1 else min(size, channels * (_BLOCK // channels + 1))

    def repeated(self, parameter: Array) -> Array:
        """One value, or one for each element of a block: NumPy broadcasts slowly over short rows."""
        if len(parameter) == 1 or not parameter.any():
            return parameter[:1]
        return np.tile(parameter, self.block // len(parameter))

    def is_exact_in_double(self) -> bool:
        """Whether every sum that does not saturate fits in 53 bits. Rounding cannot bring the others back."""
        return self.limits.bits <= 16 and bool(self.shift.max() + self.limits.bits < 53)

    def in_double(self) -> Pass:
        """Results count up from the type's least value, so that converting to an integer rounds them down."""
        unit = np.ldexp(1.0, -self.shift)
        scale, nudge = self.repeated(self.multiplier * unit), self.repeated(self.nudge * unit)
        offset, top = 0.5 + self.output_point - self.limits.min, float(self.limits.max - self.limits.min)
        doubles, counts = self.nudge.any(), np.dtype(f"u{self.limits.bits // 8}")
        sign_bit = counts.type(-self.limits.min)

        def scale_block(x: Array, part: slice) -> Array:
            block = x.astype(np.float64)
            if self.input_point:
                block -= self.input_point
            block *= scale[part]
            if doubles:
                block += np.copysign(nudge[part], block)
            block += offset
            result: Array = block.clip(0.0, top, out=block).astype(counts) ^ sign_bit
            return result

        return scale_block

    def in_integers(self, checked: bool) -> Pass:
        multiplier, shift, half = map(self.repeated, (self.multiplier, self.shift, 1 << (self.shift - 1)))
        offset, twice = self.repeated((1 << (self.shift - 1)) + self.nudge), self.repeated(-2 * self.nudge)
        doubles, low, high = self.nudge.any(), np.int64(self.limits.min), np.int64(self.limits.max)

        def scale_block(x: Array, part: slice) -> Array:
            block = x.astype(np.int64)
            if self.input_point:
                block -= self.input_point
            if checked and self.scale32:
                inside = (-half[part] <= block) & (block < half[part])
                require(inside.all(), "an input does not fit in as many bits as its shift")
            block *= multiplier[part]
            if doubles:
                block += (block >> 63) & twice[part]
            block += offset[part]
            block >>= shift[part]
            if checked:
                require_fit(require_fit(block, DType.INT32) + self.output_point, DType.INT32)
            if self.output_point:
                block += self.output_point
            return block if self.limits.bits == 32 else block.clip(low, high, out=block)

        return scale_block


def _rescale(operator: Operator, checked: bool) -> Step:
    scaling, storage = _Scaling(operator), operator.outputs[0].dtype.numpy
    scale = scaling.in_double() if scaling.is_exact_in_double() and not checked else scaling.in_integers(checked)

    def step(x: Array, *parameters: Array) -> Array:
        flat = _as_declared(x, operator.attrs["input_unsigned"]).reshape(-1)
        result = np.empty(flat.size, storage)
        for start in range(0, flat.size, scaling.block):
            block = flat[start : start + scaling.block]
            result[start : start + scaling.block] = scale(block, slice(block.size))
        return result.reshape(x.shape)

    if operator.inputs[0].dtype is DType.INT8 and len(scaling.shift) == 1 and not checked:
        table = step(np.arange(256, dtype=np.uint8).view(np.int8))
        return lambda x, *_: table.take(x.view(np.uint8))
    return step


KERNELS: dict[Op, Kernel] = {Op.RESCALE: _rescale}
