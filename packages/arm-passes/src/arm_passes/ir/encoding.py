"""How integers stand for real numbers, and what operators need of that."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from tosa_spec import DType

Floats: TypeAlias = NDArray[np.float64]
Array: TypeAlias = NDArray[Any]
"""Of any element type: the same code moves float and integer weights."""

HUGE = 1e3
"""A constant of this size or more may be the fill of an attention mask."""
AS_INFINITE = 1e30
"""A value of this size or more stands for infinity, as `torch.finfo().min` does."""


@dataclass(frozen=True)
class Encoding:
    """The integer q stands for `scale * (q - zero_point)`. TOSA gives only 8-bit values a zero point.

    With `factors`, index c of `axis` has the finer scale `scale * factors[c]`. 32-bit values stay within 2**30.
    """

    bits: int
    scale: float
    zero_point: int = 0
    factors: tuple[float, ...] | None = None
    axis: int = 0

    @staticmethod
    def covering(low: float, high: float, bits: int) -> "Encoding":
        """The finest encoding that holds `low`, `high` and zero. At 32 bits its scale is a power of two."""
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        if high - low < 1e-30:
            high = 1.0
        if bits == 32:
            return Encoding(32, 2.0 ** (math.ceil(math.log2(max(-low, high))) - 29))
        if bits == 16:
            return Encoding(16, _as_float32(max(-low, high) / 32767))
        scale = _as_float32((high - low) / 255)
        return Encoding(8, scale, -128 - round(low / scale))

    @property
    def qmin(self) -> int:
        return -(1 << (self.bits - 1))

    @property
    def qmax(self) -> int:
        return (1 << (self.bits - 1)) - 1

    @property
    def low(self) -> float:
        return self.scale * (self.qmin - self.zero_point)

    @property
    def high(self) -> float:
        return self.scale * (self.qmax - self.zero_point)

    @property
    def dtype(self) -> DType:
        return {8: DType.INT8, 16: DType.INT16, 32: DType.INT32}[self.bits]

    @property
    def torch_dtype(self) -> torch.dtype:
        return {8: torch.int8, 16: torch.int16, 32: torch.int32}[self.bits]

    @property
    def scales(self) -> Floats:
        """One scale for each channel, or a single one."""
        return np.asarray(self.scale * np.array(self.factors or (1.0,)))

    def per_tensor(self) -> "Encoding":
        return Encoding(self.bits, self.scale, self.zero_point)

    def widened(self) -> "Encoding":
        """The 16-bit encoding that holds every value of this 8-bit one exactly."""
        return replace(self, bits=16, scale=self.scale / 128, zero_point=0)

    def scaled(self, factor: float) -> "Encoding":
        return replace(self, scale=self.scale * factor)

    def quantize(self, real: ArrayLike) -> Array:
        """Rounds and saturates, by the per-tensor scale."""
        bounded = np.clip(np.nan_to_num(np.asarray(real, np.float64)), self.low, self.high)
        return np.asarray(np.rint(bounded / self.scale) + self.zero_point, self.dtype.numpy)

    def dequantize(self, stored: Array) -> Floats:
        shape = [-1 if axis == self.axis else 1 for axis in range(stored.ndim)]
        scale = self.scales.reshape(shape) if self.factors else self.scale
        return np.asarray((stored.astype(np.float64) - self.zero_point) * scale)


class Role(Enum):
    """What an operator needs of its operands' encodings."""

    MOVES = auto()
    """Copies elements: operands share the result's encoding."""
    SELECTS = auto()
    """Clamps or picks by order: operands may saturate outside the result's range."""
    COMPUTES = auto()
    """Operands are as wide as the result."""
    MULTIPLIES = auto()
    """Runs on the MAC array: operands are 8-bit, unless the precision is a16w8."""
    AMPLIFIES = auto()
    """Magnifies its operands' errors, so they are 16-bit."""


def _as_float32(scale: float) -> float:
    """Host kernels and firmware hold scales in single precision."""
    return float(np.float32(scale))
