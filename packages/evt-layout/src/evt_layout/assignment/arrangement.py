"""The ways to hold the tensors of a node that works in any layout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from math import prod
from typing import NamedTuple

from evt_layout.errors import LayoutError
from evt_layout.layout import Layout, layout_of, modes_of
from evt_layout.shapes import Shape, checked_axis, common_shape, row_major_strides, with_rank


class Frame(NamedTuple):
    """Shapes of equal rank in which a node can run: one for each input, then the output's.

    `axes` says where each of the axes that the node acts along now is, in the order in which they were given.
    """

    shapes: tuple[Shape, ...]
    axes: Shape


class Band(NamedTuple):
    """Neighbouring axes that the node cannot tell apart, or one axis that it acts along."""

    extents: Shape  # in each port
    along: int | None


class Piece(NamedTuple):
    """A factor of a band. A band that the node acts along has one piece, as its extent differs between ports."""

    band: int
    extent: int
    stride: int


class Space:
    """The axes of a node, and the arrangements of them found so far. Nodes of equal shapes share one."""

    def __init__(self, shapes: tuple[Shape, ...], along: Shape, last: int | None) -> None:
        rank = max(map(len, shapes))
        self.along = tuple(checked_axis(axis, rank) for axis in along)
        innermost = None if last is None else checked_axis(last, rank)
        self.bands: list[Band] = []
        for axis, extents in enumerate(zip(*(with_rank(shape, rank) for shape in shapes), strict=True)):
            if 0 in extents:
                raise LayoutError(f"shapes {shapes} include an empty one, which has no layout to choose")
            if axis in self.along or axis == innermost:
                self.bands.append(Band(extents, axis))
            elif common_shape(*((extent,) for extent in extents)) != (1,):
                _append(self.bands, Band(extents, None))
        self.port_count = len(shapes)
        self.has_last = last is not None
        self._last = next((i for i, band in enumerate(self.bands) if last is not None and band.along == innermost), -1)
        self._port_shapes = [tuple(band.extents[port] for band in self.bands) for port in range(len(shapes))]
        self._arrangements: dict[tuple[Piece, ...], Arrangement] = {}
        self._matches: dict[tuple[int, Layout], Arrangement | None] = {}
        self.default = self._with_innermost(self._last)

    @cached_property
    def suggestions(self) -> list[Arrangement]:
        """Arrangements that no neighbour may ask for, yet may suit the node: each band innermost."""
        return [] if self.has_last else [self._with_innermost(band) for band in range(len(self.bands) - 1)]

    @cached_property
    def spanning_ports(self) -> frozenset[int]:
        """The ports that have every band, so that their layout fixes the arrangement."""
        whole = [max(band.extents) > 1 and index != self._last for index, band in enumerate(self.bands)]
        return frozenset(
            port
            for port, shape in enumerate(self._port_shapes)
            if all(extent > 1 for extent, needed in zip(shape, whole, strict=True) if needed)
        )

    def match(self, port: int, layout: Layout) -> Arrangement | None:
        """An arrangement that holds `port` in `layout`."""
        if (port, layout) not in self._matches:
            pieces = self._cut(port, layout)
            self._matches[port, layout] = None if pieces is None else self._complete(pieces)
        return self._matches[port, layout]

    def _cut(self, port: int, layout: Layout) -> list[Piece] | None:
        shape = self._port_shapes[port]
        bounds = list(enumerate(zip(row_major_strides(shape), shape, strict=True)))
        pieces: list[Piece] = []
        for extent, stride in modes_of(layout) or [(prod(shape), 1)]:
            for band, (start, length) in bounds:
                low, high = max(stride, start), min(stride * extent, start * length)
                if low >= high:
                    continue
                if low % stride or low % start or high % low or stride * extent % high or start * length % high:
                    return None
                if self.bands[band].along is None:
                    pieces.append(Piece(band, high // low, low // start))
                elif high // low == length:
                    pieces.append(self._whole(band))
                else:
                    return None
        return pieces

    def _complete(self, pieces: list[Piece]) -> Arrangement | None:
        """Puts each band that the port lacks beside its logical neighbour."""
        for band in reversed(range(len(self.bands))):
            held = [piece.band for piece in pieces]
            if band in held:
                continue
            if band == self._last or not pieces:
                position = len(pieces)
            elif band + 1 in held:
                position = held.index(band + 1)
            else:
                position = len(held) - held[::-1].index(max(held))
            pieces.insert(position, self._whole(band))
        return self._arrangement(pieces) if not self.has_last or pieces[-1].band == self._last else None

    def _whole(self, band: int) -> Piece:
        return Piece(band, max(self.bands[band].extents), 1)

    def _with_innermost(self, innermost: int) -> Arrangement:
        return self._arrangement(map(self._whole, sorted(range(len(self.bands)), key=lambda band: band == innermost)))

    def _arrangement(self, pieces: Iterable[Piece]) -> Arrangement:
        key = tuple(pieces)
        if key not in self._arrangements:
            runs: list[Band] = []
            modes: list[list[tuple[int, int]]] = [[] for _ in self._port_shapes]
            for piece in key:
                full, along = self.bands[piece.band]
                extents = full if along is not None else tuple(min(extent, piece.extent) for extent in full)
                _append(runs, Band(extents, along))
                for port, shape in enumerate(self._port_shapes):
                    modes[port].append((extents[port], piece.stride * prod(shape[piece.band + 1 :])))
            self._arrangements[key] = Arrangement(self, tuple(runs), tuple(map(layout_of, modes)))
        return self._arrangements[key]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """One order of a node's axes, some perhaps split into factors, and the layout that it gives each port."""

    _space: Space
    _runs: tuple[Band, ...]
    layouts: tuple[Layout, ...]

    @cached_property
    def frame(self) -> Frame:
        """The frame of the lowest rank."""
        return self._frame(self._runs)

    def fit(self, port: int, shape: Shape) -> Frame | None:
        """The frame in which `port` has `shape`, if there is one. It spares a reshape of that port."""
        pending = list(reversed(self._runs))
        axes: list[Band] = []
        for index, extent in enumerate(shape):
            # Spare unit axes come first, so that other ports grow along inner axes rather than along a batch.
            is_spare = _units(shape[index:]) > _units(run.extents[port] for run in reversed(pending))
            if not pending or is_spare:
                axes.append(Band((1,) * self._space.port_count, None))
                continue
            run = pending.pop()
            if run.extents[port] == extent:
                axes.append(run)
            elif run.along is None and run.extents[port] % extent == 0:
                axes.append(Band(tuple(min(whole, extent) for whole in run.extents), None))
                pending.append(Band(tuple(max(whole // extent, 1) for whole in run.extents), None))
            else:
                return None
        if pending or (self._space.has_last and axes[-1] != self._runs[-1]):
            return None
        frame = self._frame(axes)
        return frame if frame.shapes[port] == shape else None

    def _frame(self, axes: Iterable[Band]) -> Frame:
        bands = list(axes)
        shapes = tuple(tuple(band.extents[port] for band in bands) for port in range(self._space.port_count))
        return Frame(shapes, tuple(map([band.along for band in bands].index, self._space.along)))


def _units(extents: Iterable[int]) -> int:
    """How many of the first extents are 1."""
    return sum(1 for _ in takewhile(lambda extent: extent == 1, extents))


def _append(bands: list[Band], band: Band) -> None:
    """Appends `band`, or merges it into the last one if the same ports broadcast both."""
    if bands and band.along is None and bands[-1].along is None:
        pairs = list(zip(bands[-1].extents, band.extents, strict=True))
        if all((outer == 1) == (inner == 1) for outer, inner in pairs):
            bands[-1] = Band(tuple(outer * inner for outer, inner in pairs), None)
            return
    bands.append(band)


shared_space = lru_cache(maxsize=1024)(Space)
