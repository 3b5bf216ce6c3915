"""The U85's resizing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.state import State


@dataclass(frozen=True)
class Sampling:
    """Where a resize reads its input.

    Along one axis, output `i` lies at input position `(i * step + offset) / unit`.
    """

    outputs: int
    unit: int
    step: int
    offset: int

    def neighbours(self, size: int) -> tuple[Array, Array, Array]:
        """The pixels on both sides of each position, and the distance from the first. The edges repeat."""
        whole, distance = np.divmod(np.arange(self.outputs) * self.step + self.offset, self.unit)
        return whole.clip(0, size - 1), (whole + 1).clip(0, size - 1), distance


@dataclass(frozen=True)
class Resize:
    """A nearest or bilinear resize. Bilinear results are not divided by the units: the output's shift does that."""

    ifm: Operand
    rows: Sampling
    columns: Sampling
    bilinear: bool

    @property
    def operands(self) -> list[Operand]:
        return [self.ifm]

    def compute(self, state: State) -> tuple[Array, int]:
        values, peak = self.ifm.centred(state, np.dtype(np.int64)), self.ifm.peak
        for axis, sampling in (1, self.rows), (2, self.columns):
            before, after, distance = sampling.neighbours(values.shape[axis])
            if self.bilinear:
                share = distance.reshape(-1, *[1] * (3 - axis))
                values = values.take(before, axis) * (sampling.unit - share) + values.take(after, axis) * share
                peak *= sampling.unit
            else:
                values = values.take(np.where(2 * distance < sampling.unit, before, after), axis)
        return values, peak
