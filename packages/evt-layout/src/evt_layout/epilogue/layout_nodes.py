"""Nodes that permute or reshape their input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import ClassVar

from evt_layout.epilogue.nodes import NodeBase
from evt_layout.errors import LayoutError
from evt_layout.modes import split
from evt_layout.shapes import Shape, checked_axes, inverse_axes, reshaped, with_rank
from evt_layout.view import View


class LayoutImpl(ABC):
    """What a layout node does to a tensor, and how that is undone."""

    keyword: ClassVar[str]

    def __init__(self, node: LayoutNode) -> None:
        if self.keyword not in node.kwargs:
            raise LayoutError(f"layout node {node.name} needs the argument {self.keyword!r}")

    @property
    @abstractmethod
    def argument(self) -> Shape: ...

    @abstractmethod
    def get_inverse_impl(self) -> LayoutImpl: ...

    @abstractmethod
    def apply(self, view: View) -> View: ...

    @abstractmethod
    def broadcast(self, shape: Sequence[int], node_meta: NodeBase) -> None:
        """Expands the input `node_meta`, and this transform, so that the output is broadcast to `shape`."""

    def shape_propagation(self, input_node_meta: NodeBase) -> Shape:
        return self.apply(input_node_meta.tensor.view).shape

    def apply_to_input(self, input_meta: NodeBase) -> None:
        for tensor in input_meta.tensors:
            tensor.view = self.apply(tensor.view)

    def apply_to_user(self, usr_meta: NodeBase) -> None:
        self.get_inverse_impl().apply_to_input(usr_meta)


class PermutationImpl(LayoutImpl):
    """Permutes axes by `indices`, as NumPy's transpose does."""

    keyword = "indices"

    def __init__(self, node: LayoutNode) -> None:
        super().__init__(node)
        self.indices = checked_axes(node.kwargs[self.keyword], len(node.kwargs[self.keyword]))

    @property
    def argument(self) -> Shape:
        return self.indices

    @property
    def inverse_indices(self) -> Shape:
        return inverse_axes(self.indices)

    @staticmethod
    def get_inverse_indices(indices: Sequence[int]) -> Shape:
        return inverse_axes(checked_axes(indices, len(indices)))

    def get_inverse_impl(self) -> PermutationImpl:
        inverse = copy(self)
        inverse.indices = self.inverse_indices
        return inverse

    def update(self, shape: Sequence[int]) -> None:
        """Prepends axes that stay in place, up to the rank of `shape`."""
        added = len(shape) - len(self.indices)
        if added < 0:
            raise LayoutError(f"cannot apply the permutation {self.indices} to shape {tuple(shape)}")
        self.indices = (*range(added), *(axis + added for axis in self.indices))

    def apply(self, view: View) -> View:
        return view.permute(self.indices)

    def broadcast(self, shape: Sequence[int], node_meta: NodeBase) -> None:
        wider = copy(self)
        wider.update(shape)
        node_meta.tensor.broadcast(shape[axis] for axis in wider.inverse_indices)
        self.indices = wider.indices


class ReshapeImpl(LayoutImpl):
    """Reshapes a tensor from `input_shape` to `output_shape`."""

    keyword = "new_shape"

    def __init__(self, node: LayoutNode) -> None:
        super().__init__(node)
        self.input_shape: Shape | None = None
        self.output_shape = tuple(node.kwargs[self.keyword])

    @property
    def argument(self) -> Shape:
        return self.output_shape

    def get_inverse_impl(self) -> ReshapeImpl:
        if self.input_shape is None:
            raise RuntimeError("a reshape has no inverse until shape_propagation has seen its input")
        inverse = copy(self)
        inverse.input_shape, inverse.output_shape = self.output_shape, self.input_shape
        return inverse

    def shape_propagation(self, input_node_meta: NodeBase) -> Shape:
        self.output_shape = super().shape_propagation(input_node_meta)
        self.input_shape = input_node_meta.tensor.shape
        return self.output_shape

    def apply(self, view: View) -> View:
        return view.reshape(self.output_shape)

    def broadcast(self, shape: Sequence[int], node_meta: NodeBase) -> None:
        view = self.apply(node_meta.tensor.view)
        expanded = view.broadcast(shape)
        added = len(shape) - len(view.shape)
        # The input keeps its axes. Each repeat widens the one that it falls in.
        extents = list(with_rank(node_meta.tensor.shape, 1))
        ends = list(accumulate(extents, mul))
        for axis, extent in enumerate(view.shape):
            if extent == 1:
                before = prod(view.shape[:axis])
                extents[next((i for i, end in enumerate(ends) if end > before), -1)] *= shape[added + axis]
        self.input_shape, self.output_shape = (*shape[:added], *extents), expanded.shape
        node_meta.tensor.view = expanded.reshape(self.input_shape)

    @staticmethod
    def infer_split(input_shape: Sequence[int], output_shape: Sequence[int]) -> list[int]:
        """The fewest factors that both shapes are made of."""
        shapes = (tuple(input_shape), reshaped(tuple(input_shape), output_shape))
        ends = sorted({1, *accumulate(shapes[0], mul), *accumulate(shapes[1], mul)})
        if not ends[0] or any(end % start for start, end in pairwise(ends)):
            raise LayoutError(f"{shapes[0]} and {shapes[1]} have no factors in common order")
        return [end // start for start, end in pairwise(ends)]

    @staticmethod
    def infer_merge(flatten_shape: Sequence[int], shape: Sequence[int]) -> list[int | list[int]]:
        """The factors `flatten_shape`, grouped into the axes of `shape`."""
        target = reshaped(tuple(flatten_shape), shape)
        axes = split(tuple((factor, 0) for factor in flatten_shape if factor != 1), target) if all(target) else None
        if axes is None:
            raise LayoutError(f"the factors {tuple(flatten_shape)} cannot be grouped into {target}")
        groups = [[factor for factor, _ in axis] for axis in axes]
        return [group if len(group) > 1 else prod(group) for group in groups]


class LayoutNode(NodeBase):
    """A node that permutes or reshapes its input, according to the name of `fn`."""

    op = "layout"
    fn_to_impl: ClassVar[Mapping[str, type[LayoutImpl]]] = {"permute": PermutationImpl, "reshape": ReshapeImpl}

    def __init__(self, name: str, fn: Callable[..., object], kwargs: Mapping[str, Iterable[int]]) -> None:
        super().__init__(name)
        if fn.__name__ not in self.fn_to_impl:
            raise LayoutError(f"layout node {name} must be a permute or a reshape, not {fn.__name__}")
        self.fn = fn
        self.kwargs = {keyword: tuple(argument) for keyword, argument in kwargs.items()}
        self.underlying_impl = self.fn_to_impl[fn.__name__](self)

    def get_inverse_node(self) -> LayoutNode:
        impl = self.underlying_impl.get_inverse_impl()
        inverse = LayoutNode(self.name, self.fn, {impl.keyword: impl.argument})
        inverse.underlying_impl, inverse.element = impl, self.element
        return inverse

    def broadcast_propagation(self, input_node_metas: Sequence[NodeBase]) -> None:
        self.underlying_impl.broadcast(self.tensor.shape, self._only(input_node_metas))

    def apply_to_input(self, input_meta: NodeBase) -> None:
        self.underlying_impl.apply_to_input(input_meta)

    def apply_to_user(self, usr_meta: NodeBase) -> None:
        self.underlying_impl.apply_to_user(usr_meta)

    def describe(self) -> str:
        return f"{self.fn.__name__} to {self.underlying_impl.argument}"

    def _shape(self, input_node_metas: Sequence[NodeBase]) -> Shape:
        return self.underlying_impl.shape_propagation(self._only(input_node_metas))
