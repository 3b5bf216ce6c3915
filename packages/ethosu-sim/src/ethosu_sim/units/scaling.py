"""Fixed-point scaling: multiply, add a rounding term, and shift right."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ethosu_sim.arrays import Array, peak_of

_SATURATED = 1 << 62


@dataclass(frozen=True, eq=False)
class Scale:
    """`(value + bias) * multiplier / 2**shift`. Each number is one for all channels, or one for each.

    Double rounding imitates TensorFlow Lite, which rounds once at bit 31 and again at the end. `early` moves that first
    rounding down by so many bits.
    """

    multiplier: int | Array = 1
    shift: int | Array = 0
    rounding: str = "natural"
    early: int = 0
    bias: int | Array = 0

    def changes_nothing(self, peak: int) -> bool:
        """Whether all values up to that magnitude stay as they are."""
        if not (isinstance(self.multiplier, int) and isinstance(self.shift, int)) or self.bias:
            return False
        excess = abs(self.multiplier - (1 << self.shift)) * peak
        is_nearest = self.rounding == "natural" or (self.rounding == "double" and self.shift <= 31 - self.early)
        return 2 * excess < 1 << self.shift if is_nearest else excess == 0 and self.shift == 0

    def apply(self, values: Array, peak: int) -> Array:
        """`values` are at most `peak` in magnitude, and are used up. The result is int64 unless nothing changes."""
        if self.changes_nothing(peak):
            return values
        if peak <= self._room or peak_of(values) <= self._room:
            return self._exactly(values.astype(np.int64, copy=False))
        # 48-bit sums times 31-bit multipliers need Python's integers.
        wide = Scale(_wide(self.multiplier), _wide(self.shift), self.rounding, self.early, _wide(self.bias))
        return wide._exactly(values.astype(np.int64).astype(object)).clip(-_SATURATED, _SATURATED).astype(np.int64)

    @cached_property
    def _room(self) -> int:
        """The largest magnitude for which 64 bits are enough."""
        return (_SATURATED - (1 << 31)) // max(_peak(self.multiplier), 1) - _peak(self.bias)

    @cached_property
    def _terms(self) -> tuple[int | Array, int | Array | None]:
        """The rounding terms. If the sign plays no part, the first has the scaled bias in it, which saves a pass."""
        up, below_zero = self._rounding_terms()
        return (up, below_zero) if _peak(below_zero) else (up + self.bias * self.multiplier, None)

    def _exactly(self, values: Array) -> Array:
        up, below_zero = self._terms
        if below_zero is not None:
            values += self.bias
        if not isinstance(self.multiplier, int) or self.multiplier != 1:
            values *= self.multiplier
        if below_zero is not None:
            values += (values < 0).astype(values.dtype) * below_zero
        values += up
        values >>= self.shift
        return values

    def _rounding_terms(self) -> tuple[int | Array, int | Array]:
        """What is added before the shift, and what is added besides to negative products."""
        shifts = self.shift > 0
        half = (shifts * 1) << self.shift - shifts
        nudge = (self.shift > 31 - self.early) * (1 << 30 >> self.early)
        match self.rounding:
            case "natural":
                return half, 0
            case "double":
                return half + nudge, -2 * nudge
            case "double_up":
                return half + nudge, 0
            case "away_from_zero":
                return half, shifts * -1
            case "toward_zero":
                return 0, half + (half - shifts)
        return 0, 0


def _peak(number: int | Array) -> int:
    return abs(number) if isinstance(number, int) else peak_of(number)


def _wide(number: int | Array) -> int | Array:
    return number if isinstance(number, int) else number.astype(object)
