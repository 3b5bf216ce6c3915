"""Elementwise operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array, Shape, fits, integer_type, limits
from ethosu_sim.errors import UnsettledError
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.scaling import Scale
from ethosu_sim.units.state import State

UNARY = ("LRELU", "ABS", "CLZ", "NOT")


def _all_ones_if(compare: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: -compare(a, b).astype(np.int32)


def _divide(a: Array, b: Array) -> Array:
    if not b.all():
        raise UnsettledError("it divides by zero")
    return np.asarray((a - np.fmod(a, b)) // b)


def _leading_zeros(a: Array) -> Array:
    return np.asarray(np.where(a < 0, 0, 32 - np.frexp(a.astype(np.float64))[1]))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "MUL": np.multiply,
    "ADD": np.add,
    "SUB": np.subtract,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "ABS": np.abs,
    "CLZ": _leading_zeros,
    "SHL": np.left_shift,
    "DIV": _divide,
    "EQ": _all_ones_if(np.equal),
    "NE": _all_ones_if(np.not_equal),
    "GE": _all_ones_if(np.greater_equal),
    "GT": _all_ones_if(np.greater),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "NOT": np.invert,
    "AND_NOT": lambda a, b: a & ~b,
}


@dataclass(frozen=True)
class Elementwise:
    """A function of the elements of one or two operands.

    Each operand is scaled first. LRELU has one operand and two scales: for positive and for negative values.
    """

    function: str
    operands: list[Operand]
    scales: list[Scale]
    shape: Shape
    rounding: str
    """That of SHR."""

    @property
    def peak(self) -> int:
        """A bound on the results' magnitude, and so on the operands'."""
        operands = self.operands * 2 if self.function == "LRELU" else self.operands
        peaks = [
            max((operand.peak * int(scale.multiplier) >> int(scale.shift)) + 1, operand.peak)
            for operand, scale in zip(operands, self.scales, strict=True)
        ]
        if self.function == "MUL":
            return peaks[0] * peaks[1]
        return peaks[0] << 31 if self.function == "SHL" else sum(peaks) + 1

    def compute(self, state: State) -> tuple[Array, int]:
        dtype = integer_type(peak := self.peak)
        if self.function == "LRELU":
            x = self.operands[0].centred(state, dtype)
            positive, negative = (scale.apply(x.copy(), self.operands[0].peak) for scale in self.scales)
            values = np.where(x < 0, negative, positive)
        else:
            pairs = zip(self.operands, self.scales, strict=True)
            values = self._apply(*(scale.apply(x.centred(state, dtype), x.peak) for x, scale in pairs))
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape).copy(), peak

    def _apply(self, *operands: Array) -> Array:
        if self.function in ("SHL", "SHR", "LSR") and not fits(operands[1], 0, 31):
            raise UnsettledError("it shifts by less than 0 or more than 31 bits")
        if self.function == "SHR":
            values, counts = np.broadcast_arrays(*operands)
            return Scale(1, counts.astype(np.int64), self.rounding).apply(values.copy(), 1 << 31)
        if self.function == "LSR":
            mask = limits(self.operands[0].bits, signed=False)[1]
            return np.where(operands[1] == 0, operands[0], (operands[0] & mask) >> operands[1])
        return _FUNCTIONS[self.function](*operands)
