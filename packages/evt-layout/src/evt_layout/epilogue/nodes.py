"""The nodes of an epilogue, apart from layout nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evt_layout.epilogue.tensor import Tensor
from evt_layout.errors import LayoutError
from evt_layout.shapes import Shape, checked_axis, common_shape
from evt_layout.view import View

Array = NDArray[np.generic]

ACCUMULATOR = "accum"


class Access(Enum):
    """How a load or a store walks the accumulator's rows and columns, told by its last two strides."""

    ACCUMULATOR = "accumulator"
    ROW = "row"  # (0, 1)
    COLUMN = "column"  # (1, 0)
    SCALAR = "scalar"  # (0, 0)
    AUXILIARY = "auxiliary"  # any other pair with a 1
    IRREGULAR = "irregular"  # nothing contiguous, or no stride form

    @staticmethod
    def of(view: View) -> Access:
        if not view.is_strided:
            return Access.IRREGULAR
        rows, columns = (0, 0, *view.strides)[-2:]
        innermost = [stride[-1] if isinstance(stride, tuple) else stride for stride in (rows, columns)]
        return _BROADCASTS.get((rows, columns), Access.AUXILIARY if 1 in innermost else Access.IRREGULAR)


_BROADCASTS: dict[object, Access] = {(0, 1): Access.ROW, (1, 0): Access.COLUMN, (0, 0): Access.SCALAR}


class NodeBase:
    """A named value. Types propagate first, then shapes; both forwards. Broadcasts propagate backwards."""

    op: ClassVar[str]

    def __init__(self, name: str, tensor: Tensor | None = None) -> None:
        self.name = name
        self.inputs: Sequence[NodeBase] = ()
        self.element = tensor.element if tensor else None
        self._tensor = tensor

    @property
    def tensor(self) -> Tensor:
        if self._tensor is None:
            raise RuntimeError(f"{self.name} has no shape yet: run shape_propagation first")
        return self._tensor

    @tensor.setter
    def tensor(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @property
    def tensors(self) -> list[Tensor]:
        """Every tensor that a change of this node's layout has to reach."""
        return [self.tensor]

    def type_propagation(self, input_node_metas: Sequence[NodeBase]) -> None:
        if self.element is None:
            self.element = self._only(input_node_metas).element

    def shape_propagation(self, input_node_metas: Sequence[NodeBase]) -> None:
        """Gives the node a row-major result, unless it has one."""
        if self._tensor is None:
            self._tensor = Tensor(self.element, self._shape(input_node_metas))

    def broadcast_propagation(self, input_node_metas: Sequence[NodeBase]) -> None:
        """Expands each input to this node's shape."""
        for meta in input_node_metas:
            meta.tensor.broadcast(self.tensor.shape)

    def describe(self) -> str:
        """What the node does, for listings and drawings."""
        return self.op

    def _shape(self, input_node_metas: Sequence[NodeBase]) -> Shape:
        return common_shape(*(meta.tensor.shape for meta in input_node_metas))

    def _only(self, input_node_metas: Sequence[NodeBase]) -> NodeBase:
        if len(input_node_metas) != 1:
            raise LayoutError(f"{self.op} node {self.name} takes one input, not {len(input_node_metas)}")
        return input_node_metas[0]


class LoadNode(NodeBase):
    """Reads the argument named `source`, or stands for the number `value`."""

    op = "load"

    def __init__(self, name: str, tensor: Tensor, source: str | None = None, value: float | None = None) -> None:
        super().__init__(name, tensor)
        self.source = source or name
        self.value = value

    @property
    def access(self) -> Access:
        return Access.ACCUMULATOR if self.source == ACCUMULATOR else Access.of(self.tensor.view)

    def describe(self) -> str:
        return f"load {self.source} as {self.access.value}" if self.value is None else f"constant {self.value}"


class ComputeNode(NodeBase):
    """Applies the elementwise NumPy function `fn` in the type `element_compute`."""

    op = "compute"

    def __init__(self, name: str, fn: Callable[..., Array], element_compute: DTypeLike = np.float32) -> None:
        super().__init__(name)
        self.fn = fn
        self.element = self.element_compute = np.dtype(element_compute)

    def describe(self) -> str:
        return self.fn.__name__.lstrip("_")


class ReductionNode(NodeBase):
    """Combines the elements along the axes `dim` with the ufunc `fn`, and drops those axes."""

    op = "reduction"

    def __init__(self, name: str, fn: np.ufunc, dim: Sequence[int], element_compute: DTypeLike = np.float32) -> None:
        super().__init__(name)
        self.fn = fn
        self.dim = tuple(dim)
        self.element = self.element_compute = np.dtype(element_compute)

    def broadcast_propagation(self, input_node_metas: Sequence[NodeBase]) -> None:
        """Leaves the input alone: repeating its elements would change the result."""

    def describe(self) -> str:
        return f"reduce {self.fn.__name__} over {self.dim}"

    def _shape(self, input_node_metas: Sequence[NodeBase]) -> Shape:
        shape = self._only(input_node_metas).tensor.shape
        axes = {checked_axis(axis, len(shape)) for axis in self.dim}
        if len(axes) < len(self.dim):
            raise LayoutError(f"{self.name} reduces an axis twice: {self.dim}")
        self.dim = tuple(sorted(axes))
        return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


class StoreNode(NodeBase):
    """Writes its input through `store_tensor`. With a `reduction`, elements that share an offset are combined."""

    op = "store"

    def __init__(self, name: str, store_tensor: Tensor, reduction: ReductionNode | None = None) -> None:
        super().__init__(name, Tensor(store_tensor.element, store_tensor.shape))
        self.store_tensor = store_tensor
        self.reduction = reduction

    @property
    def tensors(self) -> list[Tensor]:
        return [self.tensor, self.store_tensor]

    @property
    def access(self) -> Access:
        return Access.of(self.store_tensor.view)

    def describe(self) -> str:
        return f"store as {self.access.value}" + (f" by {self.reduction.fn.__name__}" if self.reduction else "")
