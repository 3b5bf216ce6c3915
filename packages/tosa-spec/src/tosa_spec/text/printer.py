"""Prints a graph as text that `parse_graph` reads back."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from enum import Enum

import numpy as np

from ..dtypes import Array, DType
from ..files.packing import pack
from ..ir import AttributeValue, Graph, Operator, Value
from ..naming import Names
from ..operators import definition_of
from ..tensors import Variable

PLAIN_NAME = re.compile(r"[A-Za-z0-9_.]+")
_MOST_LISTED = 64


def format_graph(graph: Graph, *, elide: bool = False) -> str:
    """The graph as text. `elide` leaves out the data of large constants; such text is for reading only."""
    return "".join(f"{line}\n" for line in _Printer(graph, elide).lines())


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _symbol(sigil: str, name: str) -> str:
    return sigil + (name if PLAIN_NAME.fullmatch(name) else _quote(name))


class _Printer:
    def __init__(self, main: Graph, elide: bool) -> None:
        self._elide = elide
        self._graphs = {graph: "main" if graph is main else f"graph_{i}" for i, graph in enumerate(main.nested(), 1)}
        self._variables: Names[Variable] = Names(())
        self._values: Names[Value] = Names(())

    def lines(self) -> Iterator[str]:
        graphs = [line for graph in self._graphs for line in self._graph(graph)]
        for variable, name in self._variables.given.items():
            initial = "" if variable.initial is None else f" = {self._data(variable.initial, variable.dtype)}"
            yield f"variable {_symbol('$', name)}: {variable.type}{initial}"
        yield from graphs

    def _graph(self, graph: Graph) -> Iterator[str]:
        self._values = Names(value.name for value in graph.users())
        yield f"graph {self._graphs[graph]}({self._typed(graph.inputs)}) {{"
        for operator in graph.operators:
            yield from self._constants(operator.inputs)
            yield f"  {self._operator(operator)}"
        yield from self._constants(graph.outputs)
        yield f"  return {', '.join(map(self._name, graph.outputs))}".rstrip()
        yield "}"

    def _name(self, value: Value) -> str:
        return _symbol("%", self._values.of(value, value.name, "v" if value.data is None else "c"))

    def _typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {value.type}" for value in values)

    def _constants(self, values: Iterable[Value]) -> Iterator[str]:
        for value in values:
            if value.data is not None and value not in self._values.given:
                yield f"  {self._typed([value])} = const {self._data(value.data, value.dtype)}"

    def _data(self, data: Array, dtype: DType) -> str:
        if data.size <= _MOST_LISTED and not dtype.is_block_scaled:
            numbers = data.astype(np.float32) if dtype.is_float else data
            # A NaN's payload would not survive as a word.
            if not np.isnan(numbers).any():
                return f"[{', '.join(str(number).lower() for number in numbers.flat)}]"
        return "..." if self._elide else f'"{b64encode(pack(data, dtype).data).decode()}"'

    def _operator(self, operator: Operator) -> str:
        defaults = {attribute.name: attribute.default for attribute in definition_of(operator.op).attributes}
        arguments = [self._name(value) for value in operator.inputs]
        arguments += [f"{k}={self._attribute(v)}" for k, v in operator.attrs.items() if v != defaults.get(k)]
        results = f"{self._typed(operator.outputs)} = " if operator.outputs else ""
        location = f" at {_quote(operator.location)}" if operator.location else ""
        return f"{results}{operator.op.name.lower()}({', '.join(arguments)}){location}"

    def _attribute(self, value: AttributeValue) -> str:
        if isinstance(value, Graph):
            return self._graphs[value]
        if isinstance(value, Variable):
            return _symbol("$", self._variables.of(value, value.name, "variable"))
        if isinstance(value, Enum):
            return value.name.lower()
        if isinstance(value, bytes):
            return _quote(b64encode(value).decode())
        if isinstance(value, str):
            return _quote(value)
        return str(list(value) if isinstance(value, tuple) else value).lower()
