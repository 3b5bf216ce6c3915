"""The DMA engine, which runs beside the kernels: it fetches weights and tables, and on a U85 gathers and scatters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import fits
from ethosu_sim.errors import UnsettledError
from ethosu_sim.memory import Span
from ethosu_sim.units.state import State


@dataclass(frozen=True)
class Dma:
    """A copy from one span of memory to another.

    Both ends are (plane, row, byte). With `indices`, of shape (plane, row), they choose the rows of one end. That end's
    span then has a row for every index that is allowed.
    """

    source: Span
    destination: Span
    indices: Span | None = None
    scatters: bool = False

    @property
    def reads(self) -> list[Span]:
        return [self.source] if self.indices is None else [self.source, self.indices]

    @property
    def writes(self) -> list[Span]:
        return [self.destination]

    def execute(self, state: State) -> None:
        source, destination = state.memory[self.source], state.memory[self.destination]
        if self.indices is None:
            destination[...] = source
            return
        rows = np.arange(len(source))[:, None], state.memory[self.indices].astype(np.intp)
        if not fits(rows[1], 0, (destination if self.scatters else source).shape[1] - 1):
            raise UnsettledError("an index is negative or beyond its maximum")
        if self.scatters:
            destination[rows] = source
        else:
            destination[...] = source[rows]
