"""Values, operators and graphs, which refer to each other. All compare and hash by identity."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from numpy import asarray
from numpy.typing import ArrayLike

from .dtypes import Array, DType, Shape
from .enums import Op
from .errors import TosaError
from .limits import MAX_NESTING
from .operators import definition_of
from .operators.attributes import PlainValue
from .tensors import TensorType, Variable

AttributeValue: TypeAlias = "PlainValue | Graph"
_HAVE_EFFECTS = (Op.VARIABLE_WRITE, Op.CUSTOM, Op.ASSERT_EQUAL_SHAPE)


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


@dataclass(eq=False, slots=True, repr=False)
class Operator:
    """One use of an operator. The methods read `attrs` with a static type."""

    op: Op
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, AttributeValue] = field(default_factory=dict)
    location: str = ""
    """A label, and then optionally " | " and a description of the source."""

    @property
    def label(self) -> str:
        """The part of the location by which a compiler knows the operator."""
        return self.location.partition(" | ")[0]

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


@dataclass(eq=False, repr=False)
class Graph:
    """Inputs, outputs, and operators in the order in which they run. Constants are only operands with data."""

    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)

    def input(self, name: str, shape: Iterable[int], dtype: DType) -> Value:
        """Append an input. An axis of -1 is unknown."""
        self.inputs.append(Value(name, tuple(map(int, shape)), dtype))
        return self.inputs[-1]

    def const(self, array: ArrayLike, dtype: DType | None = None, name: str = "") -> Value:
        """A constant. An array that already has the right storage is shared, whatever its strides."""
        dtype = dtype or DType.of(asarray(array).dtype)
        data = dtype.array(array)
        return Value(name, data.shape, dtype, data)

    def shape(self, extents: Iterable[int]) -> Value:
        """A constant shape operand."""
        data = asarray(tuple(extents), DType.SHAPE.numpy)
        return Value("", data.shape, DType.SHAPE, data)

    def add(
        self, op: Op, *inputs: Value, out: DType | None = None, name: str = "", location: str = "", **attrs: object
    ) -> Value:
        """Append an operator that has one result, and infer that result's type.

        `out` is the result's element type, where the operands leave a choice. This raises `TosaError` only if no
        result can be inferred; whether the operator is legal is for `verify` to say.
        """
        if definition_of(op).results != 1:
            raise TosaError(f"{op.name} does not have exactly one result; use add_multi")
        return self.add_multi(op, *inputs, out=out, name=name, location=location, **attrs)[0]

    def add_multi(
        self,
        op: Op,
        *inputs: Value,
        out: DType | Sequence[TensorType] | None = None,
        name: str = "",
        location: str = "",
        **attrs: object,
    ) -> list[Value]:
        """Like `add`, for any number of results. `out` may list their types, as it must for CUSTOM."""
        definition = definition_of(op)
        operator = Operator(op, list(inputs), [], location=location)
        try:
            operator.attrs = definition.complete(attrs, inputs, Graph)
            types = definition.infer(operator, out) if out is None or isinstance(out, DType) else out
        except TosaError as error:
            raise TosaError(f"{op.name}({', '.join(str(value.type) for value in inputs)}): {error}") from None
        for index, (shape, dtype) in enumerate(types):
            operator.outputs.append(Value(f"{name}_{index}" if name and index else name, shape, dtype, None, operator))
        self.operators.append(operator)
        return list(operator.outputs)

    def users(self) -> dict[Value, list[Operator]]:
        """For every value of this graph, the operators that read it, once for each operand."""
        users: dict[Value, list[Operator]] = {value: [] for value in (*self.inputs, *self.outputs)}
        for operator in self.operators:
            for value in operator.inputs:
                users.setdefault(value, []).append(operator)
            for value in operator.outputs:
                users.setdefault(value, [])
        return users

    def prune(self) -> None:
        """Remove the operators that no output, variable or assertion depends on. Inputs stay."""
        effects: set[Graph] = set()
        for graph in self.nested():
            live = set(graph.outputs)
            kept = []
            for operator in reversed(graph.operators):
                if operator.op in _HAVE_EFFECTS or not effects.isdisjoint(operator.subgraphs):
                    effects.add(graph)
                elif live.isdisjoint(operator.outputs):
                    continue
                live.update(operator.inputs)
                kept.append(operator)
            graph.operators[:] = reversed(kept)

    def nested(self) -> dict[Graph, int]:
        """This graph and those inside it, innermost first, each with the levels of control flow that it holds."""
        depths: dict[Graph, int] = {}

        def visit(graph: Graph, level: int) -> int:
            if level + depths.get(graph, 0) > MAX_NESTING:
                raise TosaError(f"control flow is recursive, or nested more than {MAX_NESTING} deep")
            if graph not in depths:
                bodies = [body for operator in graph.operators for body in operator.subgraphs]
                depths[graph] = max((1 + visit(body, level + 1) for body in bodies), default=0)
            return depths[graph]

        visit(self, 0)
        return depths

    def __repr__(self) -> str:
        return f"<Graph of {len(self.operators)} operators>"
