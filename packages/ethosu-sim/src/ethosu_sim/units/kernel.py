"""A kernel: any operation but a DMA. A unit fills the accumulators, and the output stage empties them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from ethosu_sim.arrays import Array, fits, limits, peak_of
from ethosu_sim.errors import UnsettledError
from ethosu_sim.memory import Span
from ethosu_sim.units.blocks import Blocks
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.output import Output, Table
from ethosu_sim.units.pooling import Pooling
from ethosu_sim.units.state import State


class Unit(Protocol):
    """A part of the NPU that computes a kernel's accumulators from its operands."""

    @property
    def operands(self) -> list[Operand]: ...

    def compute(self, state: State) -> tuple[Array, int]:
        """A new array of exact results, and a bound on their magnitude."""


@dataclass(frozen=True)
class Kernel:
    """One operation: a unit, followed by the output stage.

    A U85 can start from the last kernel's accumulators or from a feature map, and can leave out either end.
    """

    unit: Unit | None
    output: Output | None
    accumulator_bits: int | None = None
    """None where results bypass the accumulators."""
    start: Operand | Literal["reset", "keep"] = "reset"
    blocks: Blocks | None = None
    """None on a U85, whose blocks are not modelled."""
    opening: Kernel | None = None
    """The kernel that starts on the NPU, where this one stands for a run of two kinds in turn."""

    @property
    def operands(self) -> list[Operand]:
        return [*(self.unit.operands if self.unit else ()), *([self.start] if isinstance(self.start, Operand) else ())]

    @property
    def reads(self) -> list[Span]:
        """All memory that it reads, but for its table."""
        return [*(span for operand in self.operands for span in operand.source.spans), *self.streams]

    @property
    def streams(self) -> list[Span]:
        """Its weights and its scale records."""
        return [
            *(self.unit.streams if isinstance(self.unit, Convolution) else ()),
            *(self.output.reads if self.output else ()),
        ]

    @property
    def writes(self) -> list[Span]:
        return list(self.output.target.spans) if self.output else []

    @property
    def table(self) -> Table | None:
        return self.output.table if self.output else None

    def execute(self, state: State) -> None:
        values, peak = self._accumulate(state)
        bits = self.accumulator_bits
        if bits is not None and peak >= 1 << bits - 1:
            if not fits(values, *limits(bits)):
                raise UnsettledError(f"its {bits}-bit accumulators overflow")
            peak = 1 << bits - 1
        state.accumulators = values if self.output is None else None
        if self.output is not None:
            self.output.store(state, values, peak)

    def _accumulate(self, state: State) -> tuple[Array, int]:
        if self.start == "reset" and self.unit is not None:
            return self.unit.compute(state)
        if isinstance(self.start, Operand):
            earlier = self.start.centred(state, np.dtype(np.int64))
        elif self.start == "keep" and state.accumulators is not None:
            earlier = state.accumulators
        else:
            raise UnsettledError("it starts from accumulators that no kernel has left")
        if self.unit is not None:
            values, _ = self.unit.compute(state)
            if values.shape != earlier.shape:
                raise UnsettledError("it keeps the accumulators of a kernel of another shape")
            earlier = self._combine()(values, earlier, dtype=np.int64)
        return earlier, peak_of(earlier)

    def _combine(self) -> np.ufunc:
        function = self.unit.function if isinstance(self.unit, Pooling) else "SUM"
        if function not in ("SUM", "REDUCE_SUM", "MAX", "MIN"):
            raise UnsettledError(f"it continues a pool of the kind {function}")
        return np.maximum if function == "MAX" else np.minimum if function == "MIN" else np.add
