"""What a definition may read of one use of its operator. Graphs are built with definitions, so these know no graph."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from ..dtypes import Array, DType, Shape
from ..enums import Op
from ..tensors import TensorType, Variable


class Tensor(Protocol):
    """An operand or a result. A constant has `data`."""

    shape: Shape
    dtype: DType
    data: Array | None

    @property
    def type(self) -> TensorType: ...


class Ports(Protocol):
    """The inputs and outputs of an operator, or of a body of control flow."""

    @property
    def inputs(self) -> Sequence[Tensor]: ...
    @property
    def outputs(self) -> Sequence[Tensor]: ...


class Use(Ports, Protocol):
    """An operator with its operands and attributes."""

    op: Op

    @property
    def attrs(self) -> Mapping[str, object]: ...
    @property
    def variable(self) -> Variable: ...
    @property
    def subgraphs(self) -> Sequence[Ports]: ...
    def subgraph(self, name: str) -> Ports: ...
    def integer(self, name: str) -> int: ...
    def integers(self, name: str) -> tuple[int, ...]: ...
    def number(self, name: str) -> float: ...
