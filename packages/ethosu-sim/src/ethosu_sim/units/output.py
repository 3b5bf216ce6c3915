"""The output stage, which every kernel ends in: add the bias, scale, add the zero point, clamp, look up, store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array, DType, fits, limits, limits_of
from ethosu_sim.errors import UnsettledError
from ethosu_sim.memory import INTERNAL, Span
from ethosu_sim.units.feature_map import Chained, Stored
from ethosu_sim.units.scaling import Scale
from ethosu_sim.units.state import State
from ethosu_sim.weights.streams import RecordFormat

_FRACTION_BITS = 7


@dataclass(frozen=True, eq=False)
class ChannelScales:
    """A bias and a scale for each output channel, read from memory."""

    form: RecordFormat
    spans: list[Span]
    rounding: str
    early: int = 0

    def load(self, state: State) -> Scale:
        return state.decode(self, (self.form, self.rounding, self.early), self.spans, self._decode)

    def _decode(self, streams: Sequence[bytes]) -> Scale:
        bias, multiplier, shift = self.form.decode(streams)
        return Scale(multiplier, shift, self.rounding, self.early, bias)


@dataclass(frozen=True)
class Table:
    """A look-up table in the NPU's RAM. One for 16-bit values interpolates between 512 pairs of a base and a slope."""

    address: int
    index: DType
    result: DType

    @staticmethod
    def size_for(index: DType, result: DType) -> int:
        return 256 * result.itemsize if index.itemsize == 1 else 512 * 4

    @property
    def span(self) -> Span:
        return Span.run(INTERNAL, self.address, self.size_for(self.index, self.result))

    def look_up(self, state: State, values: Array) -> Array:
        low, high = limits_of(self.index)
        if not fits(values, low, high):
            raise UnsettledError("it looks up a value that lies outside its table")
        entries, positions = state.memory[self.span], values.astype(np.intp) - low
        if self.index.itemsize == 1:
            return entries.view(self.result).take(positions)
        bases, slopes = entries.view(np.int16).astype(np.int32).reshape(-1, 2).T
        pairs, fractions = positions >> _FRACTION_BITS, positions.astype(np.int32) & (1 << _FRACTION_BITS) - 1
        fine: Array = (bases << _FRACTION_BITS).take(pairs) + slopes.take(pairs) * fractions
        if self.result.itemsize == 4:
            return fine
        rounded = fine + (1 << _FRACTION_BITS - 1) >> _FRACTION_BITS
        if not fits(rounded, *limits(16)):
            raise UnsettledError("its table interpolates beyond 16 bits")
        return rounded


@dataclass(frozen=True)
class Output:
    """The settings of a kernel's output stage.

    Without a clamp, the low bits of a result are stored. `order` and `reverse` name axes of the array.
    """

    target: Stored | Chained
    scale: Scale | ChannelScales
    zero_point: int
    clamp: tuple[int, int] | None
    table: Table | None
    order: tuple[int, ...] = (0, 1, 2, 3)
    reverse: int | None = None

    @property
    def reads(self) -> list[Span]:
        return self.scale.spans if isinstance(self.scale, ChannelScales) else []

    def is_plain(self, peak: int) -> bool:
        """Whether values up to that magnitude are stored just as they are."""
        is_unscaled = isinstance(self.scale, Scale) and self.scale.changes_nothing(peak)
        in_order = self.order == (0, 1, 2, 3) and self.reverse is None
        has_room = peak <= limits_of(self.target.dtype)[1]
        return is_unscaled and in_order and has_room and not (self.zero_point or self.clamp or self.table)

    def store(self, state: State, values: Array, peak: int) -> None:
        """`values` are whole numbers of at most that magnitude, in any type, and are used up."""
        scale = self.scale if isinstance(self.scale, Scale) else self.scale.load(state)
        values = scale.apply(values, peak)
        if values.dtype.kind == "f" or (self.zero_point and values.itemsize < 8 and peak >= 1 << 30):
            values = values.astype(np.int64)
        if self.zero_point:
            values += self.zero_point
        if self.clamp is not None:
            values.clip(values.dtype.type(self.clamp[0]), values.dtype.type(self.clamp[1]), out=values)
        elif self.target.dtype.itemsize < 8 and not fits(values, *limits(32)):
            raise UnsettledError("a result overflows 32 bits, and may wrap or saturate")
        if self.table is not None:
            values = self.table.look_up(state, values)
        state.condition = bool(values.astype(self.target.dtype).item()) if values.size == 1 else None
        self.target.write(
            state, values.transpose(self.order) if self.reverse is None else np.flip(values, self.reverse)
        )
