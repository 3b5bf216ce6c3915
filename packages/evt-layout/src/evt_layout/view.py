"""Immutable strided views."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from evt_layout.errors import LayoutError
from evt_layout.layout import Layout, layout_of, modes_of
from evt_layout.modes import Mode, Modes, coalesce, compose, split
from evt_layout.shapes import Shape, checked_axes, checked_shape, reshaped, row_major_strides, with_rank

Nested: TypeAlias = "int | Sequence[Nested]"
NestedAxes = tuple[int | tuple[int, ...], ...]


class LayoutType(Enum):
    """Which of the last two axes is contiguous. Any axes before them are batches, and outermost."""

    RowMajor = "row-major"
    ColumnMajor = "column-major"


@dataclass(frozen=True)
class View:
    """A shape, and the offset in a buffer of each of its elements. Make one with `contiguous` or `strided`.

    An element's row-major index goes through each of `stages` in turn. There is more than one only where
    neighbours cannot be composed.
    """

    shape: Shape
    stages: tuple[Modes, ...]

    @staticmethod
    def contiguous(shape: Iterable[int], tag: LayoutType = LayoutType.RowMajor) -> View:
        extents = checked_shape(shape)
        if tag is LayoutType.ColumnMajor and len(extents) > 1:
            *batches, rows, columns = extents
            return View.contiguous((*batches, columns, rows)).permute((*range(len(batches)), -1, -2))
        return _chain(extents, [[(prod(extents), 1)]])

    @staticmethod
    def strided(shape: Sequence[Nested], strides: Sequence[Nested]) -> View:
        """A view with the given strides. An axis may be a nested tuple of factors, the last one fastest."""
        modes = list(_paired(shape, strides))
        axes = (_paired(extents, steps) for extents, steps in zip(shape, strides, strict=True))
        return _chain(tuple(prod(extent for extent, _ in axis) for axis in axes), [modes])

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_strided(self) -> bool:
        """Whether `strides` and `nested_shape` exist."""
        return self._axes() is not None

    @property
    def strides(self) -> NestedAxes:
        """A stride for each axis, or a tuple of them to match `nested_shape`. A unit axis has stride 0."""
        return self._nested(part=1, unit=0)

    @property
    def nested_shape(self) -> NestedAxes:
        """The shape, with each axis that needs several strides written as its factors."""
        return self._nested(part=0, unit=1)

    @property
    def tag(self) -> LayoutType | None:
        return next((tag for tag in LayoutType if self == View.contiguous(self.shape, tag)), None)

    def permute(self, axes: Iterable[int]) -> View:
        order = checked_axes(axes, len(self.shape))
        return _chain(tuple(self.shape[axis] for axis in order), [modes_of(Layout(self.shape, order)), *self.stages])

    def reshape(self, shape: Iterable[int]) -> View:
        return View(reshaped(self.shape, shape), self.stages)

    def broadcast(self, shape: Iterable[int]) -> View:
        target = checked_shape(shape)
        source = with_rank(self.shape, len(target))
        if len(source) > len(target) or any(old not in (1, new) for old, new in zip(source, target, strict=True)):
            raise LayoutError(f"cannot broadcast {self.shape} to {target}")
        strides = (0 if old == 1 else stride for old, stride in zip(source, row_major_strides(source), strict=True))
        return _chain(target, [zip(target, strides, strict=True), *self.stages])

    def coalesce(self) -> View:
        """The same offsets in the same order, with the fewest axes that have one stride each."""
        return View(tuple(extent for extent, _ in self.stages[0]), self.stages)

    def compose(self, index: View) -> View:
        """The view whose element i is this view's element number `index.offsets()[i]`."""
        reach = sum((extent - 1) * stride for extent, stride in index.stages[-1])
        if index.size and reach >= self.size:
            raise LayoutError(f"the index reaches element {reach} of a view of {self.size}")
        return _chain(index.shape, [*index.stages, *self.stages])

    def transposes(self) -> tuple[Layout, ...]:
        """The transposes that, applied in turn to the buffer and followed by a reshape, give this view."""
        if not self.size:
            return ()
        if any(prod(extent for extent, _ in stage) != self.size for stage in self.stages):
            raise LayoutError("the view repeats or skips elements, so it is not a permutation")
        layouts = map(layout_of, reversed(self.stages))
        return tuple(layout for layout in layouts if not layout.is_identity)

    def inverse(self) -> View:
        """The rank-1 view whose element i is the row-major index of the element at offset i."""
        return _chain((self.size,), [*(modes_of(step.inverse()) for step in self.transposes()), [(self.size, 1)]])

    def offsets(self) -> list[int]:
        """Each element's offset, in row-major order. Only this and `offset_array` cost more for more elements."""
        return [*self.offset_array().ravel().tolist()]

    def offset_array(self) -> NDArray[np.int64]:
        """The offsets in this view's shape, so that `buffer[view.offset_array()]` reads the view."""
        offsets = np.arange(self.size, dtype=np.int64)
        for stage in self.stages if self.size else ():
            index, offsets = offsets, np.zeros_like(offsets)
            for extent, stride in reversed(stage):
                index, digit = np.divmod(index, extent)
                offsets += digit * stride
        return offsets.reshape(self.shape)

    def __str__(self) -> str:
        if self.is_strided:
            return f"{self.nested_shape}:{self.strides}"
        return " of ".join([str(self.shape), *(str(View((0,), (stage,)).coalesce()) for stage in self.stages)])

    def _axes(self) -> tuple[Modes, ...] | None:
        if not self.size:
            return tuple(((extent, 0),) for extent in self.shape)
        return split(self.stages[0], self.shape) if len(self.stages) == 1 else None

    def _nested(self, part: int, unit: int) -> NestedAxes:
        axes = self._axes()
        if axes is None:
            raise LayoutError(f"the view {self} has no stride form")
        numbers = [tuple(mode[part] for mode in axis) or (unit,) for axis in axes]
        return tuple(axis if len(axis) > 1 else axis[0] for axis in numbers)


def _chain(shape: Shape, stages: Sequence[Iterable[Mode]]) -> View:
    if 0 in shape:
        return View(shape, (((0, 0),),))
    kept: list[Modes] = []
    for stage in map(coalesce, reversed(stages)):
        while kept and (merged := compose(stage, kept[-1])) is not None:
            stage = merged
            kept.pop()
        kept.append(stage)
    return View(shape, tuple(reversed(kept)))


def _paired(shape: Nested, strides: Nested) -> Iterator[Mode]:
    if isinstance(shape, Sequence) and isinstance(strides, Sequence) and len(shape) == len(strides):
        for extents, steps in zip(shape, strides, strict=True):
            yield from _paired(extents, steps)
    elif isinstance(shape, Sequence) or isinstance(strides, Sequence):
        raise LayoutError(f"shape {shape} and strides {strides} are nested differently")
    elif shape < 0 or strides < 0:
        raise LayoutError(f"extent {shape} with stride {strides}: neither may be negative")
    else:
        yield int(shape), int(strides)
