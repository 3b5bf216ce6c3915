"""The mutable tensors of an epilogue."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evt_layout.errors import LayoutError
from evt_layout.shapes import Shape
from evt_layout.view import LayoutType, Nested, NestedAxes, View


class Tensor:
    """An element type and a view. Unlike a `View`, it is permuted, reshaped and broadcast in place."""

    def __init__(
        self,
        element: DTypeLike,
        shape: Sequence[Nested],
        stride: Sequence[Nested] | None = None,
        layout_tag: LayoutType | None = None,
    ) -> None:
        self.element: np.dtype[np.generic] = np.dtype(element)
        if stride is None:
            extents = View.strided(shape, shape).shape
            self.view = View.contiguous(extents, layout_tag or LayoutType.RowMajor)
        elif layout_tag is None:
            self.view = View.strided(shape, stride)
        else:
            raise LayoutError("give a tensor a stride or a layout_tag, not both")

    @staticmethod
    def like(array: NDArray[np.generic]) -> Tensor:
        return Tensor(array.dtype, array.shape, [step // array.itemsize for step in array.strides])

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def stride(self) -> NestedAxes:
        return self.view.strides

    @property
    def rank(self) -> int:
        return len(self.view.shape)

    def permute(self, indices: Iterable[int]) -> None:
        self.view = self.view.permute(indices)

    def reshape(self, shape: Iterable[int]) -> None:
        self.view = self.view.reshape(shape)

    def broadcast(self, shape: Iterable[int]) -> None:
        self.view = self.view.broadcast(shape)

    def with_view(self, view: View) -> Tensor:
        other = copy(self)
        other.view = view
        return other

    def __repr__(self) -> str:
        return f"{self.element} {self.view}"
