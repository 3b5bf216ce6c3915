"""Strided views of tensors, and the loops that walk through them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from exir_firmware.plain.buffer import Buffer
from exir_schema import ScalarType


@dataclass(frozen=True)
class View:
    """Elements from `address` on, which lies in `buffer` unless they are constants. `start` is a C expression."""

    address: str
    buffer: Buffer | None
    dtype: ScalarType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: str = ""

    @staticmethod
    def whole(address: str, buffer: Buffer | None, dtype: ScalarType, shape: Sequence[int]) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(address, buffer, dtype, tuple(shape), strides)

    @property
    def c_type(self) -> str:
        return f"any_{self.dtype.dtype_name}"

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, shape: Sequence[int]) -> "View":
        """The whole tensor in another shape."""
        return View.whole(self.address, self.buffer, self.dtype, shape)

    def with_an_axis(self) -> "View":
        """The same, but one element without axes as a row."""
        return self if self.shape else self.unsqueezed(-1)

    def unsqueezed(self, axis: int) -> "View":
        place = axis % (len(self.shape) + 1)
        shape, strides = ((*each[:place], 1, *each[place:]) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> "View":
        """Repeated to that shape. It may have more axes than the shape, if the first are of one element."""
        own = (stride * (extent > 1) for extent, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[0] * len(shape), *own)[len(self.shape) :])

    def permuted(self, order: Sequence[int]) -> "View":
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def narrowed(self, axis: int, first: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        start = _sum([self.start, _term(str(first), strides[axis]) if first else ""])
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), start=start)

    def selected(self, positions: Mapping[int, str]) -> "View":
        """What is left at a position on each of some axes. A position is a C name or number."""
        start = _sum([self.start, *(_term(position, self.strides[axis]) for axis, position in positions.items())])
        kept = [axis for axis in range(len(self.shape)) if not {axis, axis - len(self.shape)} & positions.keys()]
        return replace(self.permuted(kept), start=start)

    def at(self, *positions: str) -> str:
        """The C expression for the element with a position on each axis."""
        return self.selected(dict(enumerate(positions))).element("")

    def loops_with(self, sources: Sequence["View"]) -> "Nest":
        """As few loops as reach each of its elements, and those of the `sources`, which are broadcast to it."""
        views = [self, *(source.broadcast(self.shape) for source in sources)]
        axes = [(extent, [view.strides[axis] for view in views]) for axis, extent in enumerate(self.shape)]
        return Nest(views, _merged(axes))

    def element(self, index: str) -> str:
        const = "" if self.buffer else "const "
        return f"(({const}{self.c_type} *){self.address})[{_sum([self.start, index]) or 0}]"


@dataclass(frozen=True)
class Nest:
    """Nested loops, outermost first, that walk through several views together. Each has a stride in every view."""

    views: Sequence[View]
    loops: Sequence[tuple[int, list[int]]]

    @property
    def counters(self) -> dict[str, int]:
        return counters("i", [extent for extent, _ in self.loops])

    @property
    def elements(self) -> list[str]:
        """The C expression for each view's element, where the loops count with `i0`, `i1` and so on."""
        return [
            view.element(_sum([_term(f"i{depth}", strides[n]) for depth, (_, strides) in enumerate(self.loops)]))
            for n, view in enumerate(self.views)
        ]

    @property
    def run_length(self) -> int:
        """The extent of the innermost loop if it walks through neighbours in every view, and else 0."""
        return self.loops[-1][0] if self.loops and set(self.loops[-1][1]) == {1} else 0

    def over_runs(self) -> "Nest":
        """The same without its innermost loop."""
        return Nest(self.views, self.loops[:-1])


def counters(letter: str, extents: Sequence[int]) -> dict[str, int]:
    """The C name of the counter of each of some nested loops, with its extent."""
    return {f"{letter}{depth}": extent for depth, extent in enumerate(extents)}


def _merged(loops: Sequence[tuple[int, list[int]]]) -> list[tuple[int, list[int]]]:
    """The loops, with neighbouring axes joined wherever every view steps through them evenly."""
    merged: list[tuple[int, list[int]]] = []
    for extent, strides in (loop for loop in loops if loop[0] > 1):
        if merged and merged[-1][1] == [stride * extent for stride in strides]:
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged


def _term(variable: str, factor: int) -> str:
    return "" if factor == 0 else variable if factor == 1 else f"{variable} * {factor}"


def _sum(terms: Sequence[str]) -> str:
    return " + ".join(filter(None, terms))
