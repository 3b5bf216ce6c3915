"""Parses the text form of a graph."""

from base64 import b64decode
from math import prod

import numpy as np

from ..dtypes import UNKNOWN, Array, DType
from ..errors import TosaError
from ..files.packing import unpack
from ..ir import Graph, Value
from ..operators import DEFINITIONS
from ..operators.attributes import ENUMERATIONS, Kind
from ..tensors import TensorType, Variable
from .tokens import Tokens, unexpected

_DTYPES = {str(dtype): dtype for dtype in DType}
_DEFINITIONS = {op.name.lower(): definition for op, definition in DEFINITIONS.items()}


def parse_graph(text: str) -> Graph:
    """The last graph in `text`. Results whose types are left out are inferred; written types are taken as they are."""
    tokens = Tokens(text.removeprefix("\ufeff"))
    try:
        return _Parser(tokens).file()
    except TosaError as error:
        raise TosaError(f"line {tokens.line}: {error}") from None


class _Parser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._graphs: dict[str, Graph] = {}
        self._variables: dict[str, Variable] = {}
        self._values: dict[str, Value] = {}

    def file(self) -> Graph:
        while True:
            while self._tokens.accept("variable"):
                self._variable()
            graph = self._graph()
            if not self._tokens.next:
                graph.nested()
                return graph

    def _variable(self) -> None:
        name, declared = self._tokens.name("$"), self._type()
        if name in self._variables:
            raise TosaError(f"${name} is defined twice")
        self._variables[name] = Variable(name, *declared, self._data(declared) if self._tokens.accept("=") else None)

    def _graph(self) -> Graph:
        tokens, graph, self._values = self._tokens, Graph(), {}
        tokens.expect("graph")
        name = tokens.take().lower()
        if not name.isidentifier() or name in self._graphs:
            raise unexpected("a new name for the graph", name)
        graph.inputs = tokens.items("(", lambda: self._define(Value(tokens.name("%"), *self._type())), ")")
        tokens.expect("{")
        while tokens.next != "return":
            self._statement(graph)
        graph.outputs = tokens.items("return", self._use, "}")
        self._graphs[name] = graph
        return graph

    def _statement(self, graph: Graph) -> None:
        tokens = self._tokens
        results: list[tuple[str, TensorType | None]] = []
        while tokens.next.startswith("%"):
            results.append((tokens.name("%"), self._type() if tokens.next == ":" else None))
            if not tokens.accept(","):
                tokens.expect("=")
                break
        types = [declared for _, declared in results if declared is not None]
        if tokens.accept("const"):
            if len(results) != 1 or not types:
                raise TosaError("a constant has one name and a type, as in '%c: int8[2] = const [1, 2]'")
            self._define(Value(results[0][0], *types[0], self._data(types[0])))
            return
        if 0 < len(types) < len(results):
            raise TosaError("give the types of all the results, or of none")
        outputs = self._operator(graph, types or None)
        if len(outputs) != len(results):
            raise TosaError(f"the operator has {len(outputs)} results, but {len(results)} are named")
        for value, (name, _) in zip(outputs, results, strict=True):
            value.type.check_limits()
            value.name = name
            self._define(value)

    def _operator(self, graph: Graph, types: list[TensorType] | None) -> list[Value]:
        tokens = self._tokens
        definition = tokens.choice("an operator or 'return'", _DEFINITIONS)
        attributes = {attribute.name: attribute for attribute in definition.attributes}
        inputs: list[Value] = []
        attrs: dict[str, object] = {}

        def argument() -> None:
            if tokens.next.startswith("%"):
                inputs.append(self._use())
                return
            attribute = tokens.choice("an operand or an attribute", attributes)
            if attribute.name in attrs:
                raise TosaError(f"attribute {attribute.name} is given twice")
            tokens.expect("=")
            attrs[attribute.name] = self._attribute(attribute.kind)

        tokens.items("(", argument, ")")
        location = tokens.string() if tokens.accept("at") else ""
        return graph.add_multi(definition.op, *inputs, out=types, name="", location=location, **attrs)

    def _attribute(self, kind: Kind) -> object:
        tokens = self._tokens
        if kind in ENUMERATIONS:
            return tokens.choice("a name", {member.name.lower(): member for member in ENUMERATIONS[kind]})
        match kind:
            case Kind.INTS:
                return tokens.items("[", tokens.integer, "]")
            case Kind.STRING:
                return tokens.string()
            case Kind.BYTES:
                return self._bytes()
            case Kind.GRAPH:
                return tokens.choice("a graph from above", self._graphs)
            case Kind.VARIABLE:
                if (name := tokens.name("$")) not in self._variables:
                    raise TosaError(f"${name} is not defined")
                return self._variables[name]
        return tokens.number()

    def _type(self) -> TensorType:
        tokens = self._tokens
        tokens.expect(":")
        dtype = tokens.choice("an element type", _DTYPES)
        declared = TensorType(
            tuple(tokens.items("[", lambda: UNKNOWN if tokens.accept("?") else tokens.integer(), "]")), dtype
        )
        declared.check_limits()
        return declared

    def _data(self, declared: TensorType) -> Array:
        if self._tokens.next != "[":
            return unpack(np.frombuffer(self._bytes(), np.uint8), declared)
        numbers = self._tokens.items("[", self._tokens.number, "]")
        if UNKNOWN in declared.shape:
            raise TosaError(f"a constant must have a static shape, unlike {declared}")
        if len(numbers) != prod(declared.shape):
            raise TosaError(f"{declared} has {prod(declared.shape)} elements, but {len(numbers)} are listed")
        return declared.dtype.array(numbers).reshape(declared.shape)

    def _bytes(self) -> bytes:
        if self._tokens.accept("..."):
            raise TosaError("this constant's data was left out; print the graph without `elide`")
        try:
            return b64decode(self._tokens.string(), validate=True)
        except ValueError:
            raise TosaError("the string is not base64") from None

    def _define(self, value: Value) -> Value:
        if self._values.setdefault(value.name, value) is not value:
            raise TosaError(f"%{value.name} is defined twice")
        return value

    def _use(self) -> Value:
        name = self._tokens.name("%")
        if name not in self._values:
            raise TosaError(f"%{name} is not defined")
        return self._values[name]
