"""The nodes of a graph: values, operators and variables. All compare and hash by identity."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

from .dtypes import Array, DType, Shape
from .enums import NanMode, Op, ResizeMode, RoundingMode
from .errors import TosaError
from .limits import MAX_ELEMENTS, MAX_RANK

if TYPE_CHECKING:
    from .graph import Graph

_Literal: TypeAlias = bool | int | float | str | bytes | tuple[int, ...]
AttributeValue: TypeAlias = "_Literal | DType | NanMode | ResizeMode | RoundingMode | Graph | Variable"


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    def check_limits(self) -> None:
        """Refuse a tensor that this package does not handle."""
        if len(self.shape) > MAX_RANK:
            raise TosaError(f"rank {len(self.shape)} exceeds the limit of {MAX_RANK}")
        if self.dtype is DType.SHAPE and len(self.shape) != 1:
            raise TosaError(f"a shape has rank 1, unlike {self}")
        if min(self.shape, default=0) < 0:
            raise TosaError(f"{self} has a negative dimension; shapes must be static")
        if prod(filter(None, self.shape)) > MAX_ELEMENTS:
            raise TosaError(f"{self} exceeds the limit of {MAX_ELEMENTS} elements")

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A tensor or a shape: a constant if it has `data`, a result if it has a `producer`, else a graph's input."""

    name: str
    shape: Shape
    dtype: DType
    data: Array | None = None
    producer: Operator | None = None

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<Value {self.name}: {self.type}>"


@dataclass(eq=False, slots=True)
class Variable:
    """State that outlives a run. VARIABLE_READ and VARIABLE_WRITE hold it in their `variable` attribute."""

    name: str
    shape: Shape
    dtype: DType
    initial: Array | None = None

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)
        if self.dtype is DType.SHAPE:
            raise TosaError(f"variable '{self.name}' must be a tensor, not a shape")
        if self.initial is not None:
            self.initial = self.dtype.array(self.initial)
            if self.initial.shape != self.shape:
                raise TosaError(f"variable '{self.name}' is {self.type}, but starts as {list(self.initial.shape)}")

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)


@dataclass(eq=False, slots=True, repr=False)
class Operator:
    """One use of an operator. The methods read `attrs` with a static type."""

    op: Op
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, AttributeValue] = field(default_factory=dict)
    location: str = ""

    def integer(self, name: str) -> int:
        return cast("int", self.attrs[name])

    def integers(self, name: str) -> tuple[int, ...]:
        return cast("tuple[int, ...]", self.attrs[name])

    def number(self, name: str) -> float:
        return cast("float", self.attrs[name])

    def subgraph(self, name: str) -> Graph:
        return cast("Graph", self.attrs[name])

    @property
    def variable(self) -> Variable:
        return cast("Variable", self.attrs["variable"])

    @property
    def subgraphs(self) -> list[Graph]:
        """The bodies of a COND_IF or WHILE_LOOP."""
        if self.op is Op.COND_IF:
            return [self.subgraph("then_graph"), self.subgraph("else_graph")]
        if self.op is Op.WHILE_LOOP:
            return [self.subgraph("cond_graph"), self.subgraph("body_graph")]
        return []

    def __str__(self) -> str:
        name = f" '{self.outputs[0].name}'" if self.outputs and self.outputs[0].name else ""
        return f"{self.op.name}{name}" + (f" at {self.location}" if self.location else "")

    def __repr__(self) -> str:
        return f"<Operator {self}>"
