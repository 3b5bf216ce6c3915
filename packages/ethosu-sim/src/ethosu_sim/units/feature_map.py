"""Feature maps: where an operation's inputs come from, and where its output goes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ethosu_sim.arrays import Array, DType, Shape, limits_of
from ethosu_sim.errors import UnsettledError, UnwrittenReadError
from ethosu_sim.memory import Span
from ethosu_sim.units.state import State

BRICK = 16

Box: TypeAlias = tuple[range, range, range]
"""Rows, columns and channels."""

_Part: TypeAlias = tuple[slice, slice, slice, slice]


@dataclass(frozen=True, slots=True)
class Tile:
    """A rectangle of pixels with a base address of its own. A rolling buffer is two: before and after it wraps."""

    rows: range
    columns: range
    base: int


class Stored:
    """A feature map in memory, in either layout.

    NHWC keeps a pixel's channels together. NHCWB16 keeps bricks of 16 channels: a row's first bricks, then its second.
    """

    def __init__(
        self, region: int, dtype: DType, shape: Shape, tiles: list[Tile], strides: Shape, bricked: bool
    ) -> None:
        self.dtype, self.shape = dtype, shape
        self._region, self._tiles, self._strides, self._is_bricked = region, tiles, strides, bricked
        self.spans: list[Span] = []
        self._parts: list[_Part] = []
        (repeats, _, _, depth), (step, down, across, deeper), size = shape, strides, dtype.itemsize
        bricks, across = (depth // BRICK, BRICK * size) if bricked else (0, across)
        for tile in tiles:
            pixels, moves = (repeats, len(tile.rows), len(tile.columns)), (step, down, across)
            place = slice(None), slice(tile.rows.start, tile.rows.stop), slice(tile.columns.start, tile.columns.stop)
            if bricks:
                self.spans.append(Span(region, tile.base, (*pixels, bricks, BRICK), (*moves, deeper, size), dtype))
                self._parts.append((*place, slice(bricks * BRICK)))
            if rest := depth - bricks * BRICK:
                self.spans.append(Span(region, tile.base + bricks * deeper, (*pixels, rest), (*moves, size), dtype))
                self._parts.append((*place, slice(bricks * BRICK, None)))

    def part(self, repeat: int, box: Box) -> list[Span]:
        """The memory of some of the elements of one repeat."""
        (rows, columns, channels), (step, down, across, deeper), size = box, self._strides, self.dtype.itemsize
        if self._is_bricked:
            across, runs = BRICK * size, list(_brick_runs(channels))
        else:
            runs = [(0, 1, channels)]
        spans = []
        for tile in self._tiles:
            ys, xs = _common(rows, tile.rows), _common(columns, tile.columns)
            corner = tile.base + repeat * step + (ys.start - tile.rows.start) * down
            corner += (xs.start - tile.columns.start) * across
            for brick, bricks, lanes in runs if ys and xs else ():
                start, shape = corner + brick * deeper + lanes.start * size, (len(ys), len(xs), bricks, len(lanes))
                spans.append(Span(self._region, start, shape, (down, across, deeper, size), self.dtype))
        return spans

    def read(self, state: State) -> Array:
        """May be a view of the memory."""
        if self.spans[0].shape == self.shape:
            return state.memory[self.spans[0]]
        values = np.empty(self.shape, self.dtype)
        for part, span in zip(self._parts, self.spans, strict=True):
            values[part].reshape(span.shape)[...] = state.memory[span]
        return values

    def write(self, state: State, values: Array) -> None:
        values = values.astype(self.dtype, copy=False)
        for part, span in zip(self._parts, self.spans, strict=True):
            state.memory[span][...] = values[part].reshape(span.shape)


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _brick_runs(channels: range) -> Iterator[tuple[int, int, range]]:
    """The channels as runs of like bricks: the first brick, how many there are, and the channels within each."""
    start = channels.start
    while left := channels.stop - start:
        brick, lane = divmod(start, BRICK)
        bricks, lanes = 1 if lane else max(left // BRICK, 1), range(lane, min(lane + left, BRICK))
        yield brick, bricks, lanes
        start += bricks * len(lanes)


@dataclass(frozen=True)
class Chained:
    """A feature map that goes straight from one operation of a U85 to the next."""

    buffer: int
    dtype: DType
    shape: Shape
    spans: tuple[Span, ...] = ()

    def read(self, state: State) -> Array:
        if (values := state.chain.get(self.buffer)) is None:
            raise UnwrittenReadError(f"it reads the chaining buffer {self.buffer}, which is empty")
        if values.shape != self.shape or values.itemsize != self.dtype.itemsize:
            raise UnsettledError(
                f"it reads {self.dtype}{list(self.shape[1:])} from a chain of {values.dtype}{list(values.shape[1:])}"
            )
        return values.view(self.dtype)

    def write(self, state: State, values: Array) -> None:
        state.chain[self.buffer] = values.astype(self.dtype)


@dataclass(frozen=True)
class Scalar:
    """An operand that a register holds."""

    value: int
    dtype: DType
    spans: tuple[Span, ...] = ()

    def read(self, state: State) -> Array:
        return np.full((1, 1, 1, 1), self.value, self.dtype)


@dataclass(frozen=True)
class Operand:
    """An input feature map (IFM). Every operation starts by subtracting its zero point."""

    source: Stored | Chained | Scalar
    zero_point: int

    @property
    def bits(self) -> int:
        return 8 * self.source.dtype.itemsize

    @property
    def peak(self) -> int:
        """The largest magnitude that `centred` can give."""
        low, high = limits_of(self.source.dtype)
        return max(high - self.zero_point, self.zero_point - low)

    def centred(self, state: State, dtype: DType) -> Array:
        """A new array."""
        values = self.source.read(state).astype(dtype, order="C")
        if self.zero_point:
            values -= self.zero_point
        return values
