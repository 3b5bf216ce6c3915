"""Orders of a tensor's elements, in a form that no reshape changes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evt_layout.errors import LayoutError
from evt_layout.modes import Mode, Modes, coalesce, compose
from evt_layout.shapes import Shape, checked_axes, checked_shape, inverse_axes, row_major_strides

Element = TypeVar("Element", bound=np.generic)


class Layout(NamedTuple):
    """The order in which `array.reshape(shape).transpose(axes)` lists the elements of `array`.

    Make one with `Layout.of`, which drops unit axes and merges those that move together, so that equal orders
    compare equal. `Layout()` is the order that changes nothing.
    """

    shape: Shape = ()
    axes: Shape = ()

    @staticmethod
    def of(shape: Iterable[int], axes: Iterable[int]) -> Layout:
        return _simplest(tuple(shape), tuple(axes))

    @property
    def is_identity(self) -> bool:
        return not self.axes

    @property
    def permuted_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.axes)

    def inverse(self) -> Layout:
        return _inverse(self)

    def then(self, other: Layout) -> Layout | None:
        """This order followed by `other` as one transpose, or None if their factors do not line up."""
        if not other.axes:
            return self
        return _composed(self, other) if self.axes else other

    def steps_to(self, other: Layout) -> tuple[Layout, ...]:
        """The transposes (none, one or two) that take data held in this order to `other`."""
        if self == other:
            return ()
        direct = self.inverse().then(other)
        return (self.inverse(), other) if direct is None else (direct,)

    def apply(self, array: NDArray[Element], shape: Iterable[int] = (-1,)) -> NDArray[Element]:
        """The elements of `array` in this order, as an array of `shape`."""
        return (array.reshape(self.shape).transpose(self.axes) if self.axes else array).reshape(tuple(shape))


def modes_of(layout: Layout) -> Modes:
    strides = row_major_strides(layout.shape)
    return tuple((layout.shape[axis], strides[axis]) for axis in layout.axes)


def layout_of(modes: Iterable[Mode]) -> Layout:
    """The order in which `modes` visit their offsets, which must be 0 to n - 1, each once."""
    merged = coalesce(modes)
    by_stride = tuple(sorted(range(len(merged)), key=lambda mode: -merged[mode][1]))
    shape = tuple(merged[mode][0] for mode in by_stride)
    if row_major_strides(shape) != tuple(merged[mode][1] for mode in by_stride):
        raise LayoutError(f"(extent, stride) pairs {merged} repeat or skip elements, so they are not a permutation")
    return Layout(shape, inverse_axes(by_stride)) if len(merged) > 1 else Layout()


@lru_cache(maxsize=4096)
def _simplest(shape: Shape, axes: Shape) -> Layout:
    given = Layout(checked_shape(shape), checked_axes(axes, len(shape)))
    return layout_of(modes_of(given)) if prod(shape) else Layout()


@lru_cache(maxsize=4096)
def _inverse(layout: Layout) -> Layout:
    return Layout(layout.permuted_shape, inverse_axes(layout.axes))


@lru_cache(maxsize=4096)
def _composed(first: Layout, second: Layout) -> Layout | None:
    if prod(first.shape) != prod(second.shape):
        raise LayoutError(f"{first} and {second} order different numbers of elements")
    modes = compose(modes_of(second), modes_of(first))
    return None if modes is None else layout_of(modes)
