"""Writes a graph as a `.tosa` file."""

from enum import Enum
from hashlib import sha256
from math import prod

import numpy as np

from ..dtypes import BLOCK, Array, DType
from ..enums import Op
from ..errors import TosaError
from ..ir import AttributeValue, Graph, Operator, Value
from ..naming import Names
from ..operators import definition_of
from ..operators.attributes import Kind
from ..specification import TosaSpecification
from ..tensors import Variable
from ..versions import uses_of_1_1
from .encoder import encode
from .packing import pack
from .schema import DRAFT, SCALED_TYPES, UNSIGNED_CAST, Field, Record


def write_graph(graph: Graph, spec: TosaSpecification | None = None) -> bytes:
    """A file for the version of `spec`, or else for the oldest version that has all that the graph uses.

    The same graph always gives the same bytes. Equal constants are stored once, and names are made unique.
    """
    file = _File(graph)
    regions: list[Record] = [
        {"name": name, "blocks": [_Block(file, body, name).record]} for body, name in file.graphs.items()
    ]
    major, minor = _version(graph, spec)
    root: dict[str, Field] = {
        "version": {"major": major, "minor": minor, "patch": 0, "draft": minor},
        "regions": regions,
    }
    if file.features:
        release: Record = {"major": DRAFT[0], "minor": DRAFT[1], "micro": 0, "modifier": ""}
        compatibility: Record = {"min_reader_version": release, "features": file.features}
        root |= {"software_version": release, "compatibility": compatibility}
    return encode(root)


def _version(graph: Graph, spec: TosaSpecification | None) -> tuple[int, int]:
    if spec and spec.release > (1, 0):
        return spec.release
    newer = next(uses_of_1_1(graph), None)
    if spec and newer:
        raise TosaError(f"{newer} needs TOSA 1.1, so the graph cannot be written for {spec}")
    return (1, 1) if newer else (1, 0)


class _File:
    """What the blocks of one file share."""

    def __init__(self, main: Graph) -> None:
        bodies = list(reversed(main.nested()))
        self.graphs = {graph: f"graph_{index}" if index else "main" for index, graph in enumerate(bodies)}
        self.names: Names[Value | Variable] = Names(value.name for graph in bodies for value in graph.users())
        self.features = 0


class _Block:
    def __init__(self, file: _File, graph: Graph, name: str) -> None:
        self._file = file
        self._names: dict[Value | Variable, str] = {}
        self._constants: dict[tuple[object, ...], str] = {}
        self._operators: list[Record] = []
        self._tensors: list[Record] = []
        self._shapes: list[Record] = []
        inputs = [self._define(value, "input") for value in graph.inputs]
        for operator in graph.operators:
            self._operator(operator)
        outputs = [self._use(value) for value in graph.outputs]
        self.record: Record = {
            "name": name,
            "operators": self._operators,
            "tensors": self._tensors,
            "inputs": inputs,
            "outputs": outputs,
            "shapes": self._shapes,
        }

    def _declare(self, value: Value | Variable, name: str, data: Array | None) -> None:
        value.type.check_limits()
        record: dict[str, Field] = {"name": name}
        if data is not None:
            record["data"] = data
        if value.dtype.is_block_scaled:
            self._file.features |= SCALED_TYPES
            record |= {"scale_type": DType.FP8UE8M0.value, "block_shape": BLOCK}
            if data is not None:
                record["data"], record["scale_data"] = np.split(data, [data.size - prod(value.shape) // BLOCK])
        if isinstance(value, Variable):
            record |= {"variable": 1, "variable_name": name}
        if value.dtype is DType.SHAPE:
            self._shapes.append(record | {"rank": value.shape[0]})
        else:
            self._tensors.append(record | {"shape": np.array(value.shape, "<i4"), "type": value.dtype.element.value})

    def _define(self, value: Value, fallback: str) -> str:
        name = self._names[value] = self._file.names.fresh(value.name, fallback)
        self._declare(value, name, None)
        return name

    def _use(self, value: Value) -> str:
        if value in self._names:
            return self._names[value]
        if value.data is None:
            raise TosaError(f"{value!r} is used before any operator or input of its graph defines it")
        data = pack(value.data, value.dtype)
        key = (value.shape, value.dtype, sha256(data.data).digest())
        if key not in self._constants:
            name = self._constants[key] = self._file.names.fresh(value.name, "const")
            self._declare(value, name, data)
            self._emit(Op.CONST_SHAPE if value.dtype is DType.SHAPE else Op.CONST, {}, [], [name])
        self._names[value] = self._constants[key]
        return self._names[value]

    def _variable(self, variable: Variable) -> str:
        if variable not in self._names:
            name = self._names[variable] = self._file.names.of(variable, variable.name, "variable")
            initial = None if variable.initial is None else pack(variable.initial, variable.dtype)
            self._declare(variable, name, initial)
        return self._names[variable]

    def _operator(self, operator: Operator) -> None:
        op, definition = operator.op, definition_of(operator.op)
        inputs = [self._use(value) for value in operator.inputs]
        outputs = [self._define(value, op.name.lower()) for value in operator.outputs]
        attrs = definition.complete(operator.attrs, operator.inputs, Graph)
        fields: dict[str, Field] = {}
        if op is Op.CAST and attrs.get("input_unsigned"):
            self._file.features |= UNSIGNED_CAST
        for attribute in definition.attributes:
            if attribute.name not in attrs:
                continue
            value = attrs[attribute.name]
            if isinstance(value, Variable):
                # Arm's tools know a read or a write only as an IDENTITY from or to the variable's tensor.
                (inputs if op is Op.VARIABLE_READ else outputs).append(self._variable(value))
                op = Op.IDENTITY
            elif attribute.kind is Kind.ELEMENT:
                dtype = operator.inputs[0].dtype
                fields[attribute.name] = pack(np.array(value, dtype.numpy), dtype)
            else:
                fields[attribute.name] = self._field(value)
        self._emit(op, fields, inputs, outputs, operator.location)

    def _field(self, value: AttributeValue) -> Field:
        if isinstance(value, tuple):
            return np.array(value, "<i4")
        if isinstance(value, bytes):
            return np.frombuffer(value, np.uint8)
        if isinstance(value, Graph):
            return self._file.graphs[value]
        if isinstance(value, Enum):
            return int(value._value_)
        assert isinstance(value, int | str)
        return value

    def _emit(self, op: Op, fields: Record, inputs: list[str], outputs: list[str], location: str = "") -> None:
        record: dict[str, Field] = {"op": op.value, "attribute_type": op.value, "attribute": fields}
        record |= {"inputs": inputs, "outputs": outputs}
        if location:
            record["location"] = {"text": location}
        self._operators.append(record)
