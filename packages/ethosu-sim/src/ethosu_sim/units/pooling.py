"""Pools. With a window of one pixel they also copy, rescale, transpose and look up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array, integer_type, limits_of
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.state import State
from ethosu_sim.units.window import Side, Window

_INDEX_SHIFT = 16


@dataclass(frozen=True)
class Pooling:
    """A pool.

    `function` is SUM, AVERAGE, MAX, MIN, ARGMAX_X or ARGMAX_Y over the window, or REDUCE_SUM over channels too.
    """

    ifm: Operand
    window: Window
    function: str

    @property
    def operands(self) -> list[Operand]:
        return [self.ifm]

    def compute(self, state: State) -> tuple[Array, int]:
        image, window, zero, peak = self.ifm.source.read(state), self.window, self.ifm.zero_point, self.ifm.peak
        if self.function in ("MAX", "MIN"):
            # Padding never wins.
            low, high = limits_of(image.dtype)
            best, worst = (np.maximum, low) if self.function == "MAX" else (np.minimum, high)
            extremes = self._reduce(best, window.padded(image, image.dtype, zero, worst))
            return extremes.astype(integer_type(peak)) - zero, peak
        if self.function.startswith("ARGMAX"):
            return self._first_maximum(image), 1 << 31

        peak *= window.rows.taps * window.columns.taps * (image.shape[3] if self.function == "REDUCE_SUM" else 1)
        values = window.padded(image, integer_type(2 * peak), zero, zero)
        if zero:
            values -= zero
        sums = self._reduce(np.add, values.sum(3, keepdims=True) if self.function == "REDUCE_SUM" else values)
        if self.function != "AVERAGE":
            return sums, peak
        counts = np.outer(window.rows.counts(), window.columns.counts())[..., None]
        return np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)), self.ifm.peak

    def _reduce(self, combine: np.ufunc, padded: Array) -> Array:
        by_row = _along(combine, padded, self.window.rows)
        return _along(combine, by_row.swapaxes(1, 2), self.window.columns).swapaxes(1, 2)

    def _first_maximum(self, image: Array) -> Array:
        """The index stands above the 16 bits that hold the value, which the output's shift then drops."""
        patches = self.window.patches(self.window.padded(image, image.dtype, 0, 0))
        indices: Array = patches.reshape(*patches.shape[:3], -1, patches.shape[5]).argmax(3)
        return indices << _INDEX_SHIFT


def _along(combine: np.ufunc, values: Array, side: Side) -> Array:
    """Slides the window along axis 1."""
    if side.outputs == 1 and side.taps > 1:
        return np.asarray(combine.reduce(values[:, :: side.dilation], 1, values.dtype, keepdims=True))
    result = values[:, side.tap(0)]
    for tap in range(1, side.taps):
        result = combine(result, values[:, side.tap(tap)])
    return result
