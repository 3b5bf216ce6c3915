"""Reads a graph from a `.tosa` file."""

from __future__ import annotations

from enum import Enum
from heapq import heappop, heappush
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..dtypes import BLOCK, BLOCK_SCALED, TYPES_OF_1_1, Array, DType
from ..enums import OPS_OF_1_1, NanMode, Op
from ..errors import TosaError
from ..ir import Graph, Operator, Value
from ..limits import MAX_NESTING
from ..operators import definition_of
from ..operators.attributes import ENUMERATIONS, Attribute, Kind
from ..tensors import TensorType, Variable
from .decoder import Fields, decode
from .packing import unpack, unpack_scaled
from .schema import DRAFT, DRAFT_NAME, ROOT, SCALED_TYPES, UNSIGNED_CAST, VERSION

E = TypeVar("E", bound=Enum)


def read_graph(source: bytes | bytearray | memoryview | str | PathLike[str]) -> Graph:
    """Read a file of TOSA 1.0 or 1.1. Constants are read-only views of its bytes.

    A malformed file raises `TosaError`. A well-formed but illegal graph opens, so that `verify` can explain it.
    """
    data = Path(source).read_bytes() if isinstance(source, str | PathLike) else bytes(source)
    graph = _File(data).graph("main", 0)
    graph.nested()
    return graph


def read_version(data: bytes | bytearray | memoryview) -> tuple[int, int]:
    """The major and minor version of TOSA that a file's bytes say they are for."""
    version = decode(bytes(data), VERSION, is_whole=False).table("version")
    return version.number("major"), version.number("minor")


def _check_compatibility(table: Fields) -> None:
    reader = table.table("min_reader_version")
    year, month = reader.number("major"), reader.number("minor")
    if (year, month) > DRAFT:
        raise TosaError(f"the file needs a reader of tosa-tools {year}.{month}; this one reads {DRAFT_NAME}")
    if features := table.number("features") & ~(SCALED_TYPES | UNSIGNED_CAST):
        raise TosaError(f"the file needs features that {DRAFT_NAME} lacks: the bits {features:#x}")


def _member(enumeration: type[E], number: int) -> E:
    try:
        return enumeration(number)
    except ValueError:
        raise TosaError(f"number {number} is no {enumeration.__name__} of TOSA 1.0, or of {DRAFT_NAME}") from None


class _File:
    def __init__(self, data: bytes) -> None:
        self.data, self._version = data, read_version(data)
        if self._version not in ((1, 0), (1, 1)):
            major, minor = self._version
            raise TosaError(f"the file is for TOSA {major}.{minor}; only 1.0 and 1.1 can be read")
        self.variables: dict[str, Variable] = {}
        self._graphs: dict[str, Graph] = {}
        self._blocks: dict[str, Fields] = {}
        root = decode(data, ROOT)
        _check_compatibility(root.table("compatibility"))
        regions = root.tables("regions")
        # Control flow names a region or, in older files, a block.
        for region in regions:
            for block in region.tables("blocks"):
                self._blocks.setdefault(region.text("name"), block)
        for region in regions:
            for block in region.tables("blocks"):
                self._blocks.setdefault(block.text("name"), block)

    def admit(self, member: Op | DType) -> None:
        if self._version < (1, 1) and (member in OPS_OF_1_1 or member in TYPES_OF_1_1):
            raise TosaError(f"{member.name} is of TOSA 1.1, but the file says that it is for 1.0")

    def graph(self, name: str, depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise TosaError(f"control flow is recursive, or nested more than {MAX_NESTING} deep")
        if name not in self._blocks:
            raise TosaError(f"the file has no graph named '{name}'")
        if name not in self._graphs:
            self._graphs[name] = _Block(self, self._blocks[name], depth).graph
        return self._graphs[name]


class _Block:
    def __init__(self, file: _File, block: Fields, depth: int) -> None:
        self._file, self._depth = file, depth
        self._declared: dict[str, tuple[TensorType, Array]] = {}
        self._scales: dict[str, Array] = {}
        self._variables: dict[str, Variable] = {}
        self._values: dict[str, Value] = {}
        self.graph = Graph()
        for tensor in block.tables("tensors"):
            self._declare_tensor(tensor)
        for shape in block.tables("shapes"):
            declared = TensorType((shape.number("rank"),), DType.SHAPE)
            declared.check_limits()
            self._declared[shape.text("name")] = declared, shape.array("data")
        self.graph.inputs = [self._define(name) for name in block.texts("inputs")]
        for record in _in_order(block.tables("operators"), self._variables):
            self._operator(record)
        self.graph.outputs = [self._use(name) for name in block.texts("outputs")]

    def _declare_tensor(self, tensor: Fields) -> None:
        name, data = tensor.text("name"), self._bytes(tensor, "")
        if tensor.number("is_unranked"):
            raise TosaError(f"tensor '{name}' has no rank; only the sizes of its axes may be unknown")
        declared = TensorType(tuple(tensor.array("shape").tolist()), _dtype(tensor))
        self._file.admit(declared.dtype)
        declared.check_limits()
        self._declared[name] = declared, data
        if declared.dtype.is_block_scaled:
            self._scales[name] = self._bytes(tensor, "scale_")
        if tensor.number("variable"):
            key = tensor.text("variable_name") or name
            variable = self._variables[name] = self._file.variables.setdefault(key, Variable(key, *declared))
            if variable.type != declared:
                raise TosaError(f"variable '{key}' is declared as both {variable.type} and {declared}")
            if data.size:
                variable.initial = self._data(name)

    def _bytes(self, tensor: Fields, prefix: str) -> Array:
        """Data is in the tensor's table, or after the tables."""
        if (offset := tensor.number(f"{prefix}offset")) > 1:
            end = offset + tensor.number(f"{prefix}size")
            return np.frombuffer(memoryview(self._file.data)[offset:end], np.uint8)
        return tensor.array(f"{prefix}data")

    def _data(self, name: str) -> Array:
        declared, raw = self._declared[name]
        return unpack_scaled(raw, self._scales[name], declared) if name in self._scales else unpack(raw, declared)

    def _define(self, name: str) -> Value:
        if name not in self._declared:
            raise TosaError(f"tensor '{name}' is not declared")
        value = Value(name, *self._declared[name][0])
        if name not in self._variables and self._values.setdefault(name, value) is not value:
            raise TosaError(f"tensor '{name}' is defined twice")
        return value

    def _constant(self, name: str) -> Value:
        value = self._define(name)
        value.data = self._data(name)
        return value

    def _use(self, name: str) -> Value:
        if name in self._variables:
            return self.graph.add(Op.VARIABLE_READ, variable=self._variables[name])
        if name in self._values:
            return self._values[name]
        if name in self._declared and self._declared[name][1].size:
            return self._constant(name)
        raise TosaError(f"tensor '{name}' is used, but nothing defines it")

    def _operator(self, record: Fields) -> None:
        op, inputs, outputs = _member(Op, record.number("op")), record.texts("inputs"), record.texts("outputs")
        location = record.table("location").text("text")
        self._file.admit(op)
        if op in (Op.CONST, Op.CONST_SHAPE):
            if inputs or len(outputs) != 1:
                raise TosaError(f"{op.name} must have no operand and one result")
            self._constant(outputs[0])
        elif op is not Op.VARIABLE:
            operator = self._access(op, inputs, outputs) or self._computation(op, inputs, record)
            operator.location = location
            self.graph.operators.append(operator)
            # ExecuTorch gives an assertion a result, which nothing reads.
            if operator.op not in (Op.VARIABLE_WRITE, Op.ASSERT_EQUAL_SHAPE):
                self._results(operator, outputs)

    def _access(self, op: Op, inputs: list[str], outputs: list[str]) -> Operator | None:
        """A read or write of a variable. Files may spell either as IDENTITY."""
        if op in (Op.IDENTITY, Op.VARIABLE_READ, Op.VARIABLE_WRITE) and len(inputs) == len(outputs) == 1:
            if outputs[0] in self._variables:
                return Operator(
                    Op.VARIABLE_WRITE, [self._use(inputs[0])], [], {"variable": self._variables[outputs[0]]}
                )
            if inputs[0] in self._variables:
                return Operator(Op.VARIABLE_READ, [], [], {"variable": self._variables[inputs[0]]})
        return None

    def _computation(self, op: Op, inputs: list[str], record: Fields) -> Operator:
        definition, values = definition_of(op), [self._use(name) for name in inputs]
        try:
            fields, tag = record.table("attribute"), record.number("attribute_type")
            if tag > len(Op):
                raise TosaError(f"its attributes are of a kind that {DRAFT_NAME} lacks")
            if tag != op.value and not all(each.is_optional for each in definition.attributes):
                raise TosaError("its attributes are missing")
            present = definition.attributes if tag == op.value else ()
            given = {each.name: self._attribute(each, fields, values) for each in present}
            return Operator(op, values, [], definition.complete(given, values, Graph))
        except TosaError as error:
            raise TosaError(f"{op.name}: {error}") from None

    def _results(self, operator: Operator, names: list[str]) -> None:
        for name in names:
            value = self._define(name)
            value.producer = operator
            operator.outputs.append(value)
            if name in self._variables:
                self.graph.add_multi(Op.VARIABLE_WRITE, value, variable=self._variables[name])

    def _attribute(self, attribute: Attribute, fields: Fields, inputs: list[Value]) -> object:
        name = attribute.name
        match attribute.kind:
            case Kind.NAN_MODE if not fields.number(name) and inputs and not inputs[0].dtype.is_float:
                return NanMode.PROPAGATE
            case kind if kind in ENUMERATIONS:
                return _member(ENUMERATIONS[kind], fields.number(name))
            case Kind.BOOL:
                return bool(fields.number(name))
            case Kind.INT:
                return fields.number(name)
            case Kind.INTS:
                return fields.array(name).tolist()
            case Kind.ELEMENT if inputs:
                return unpack(fields.array(name), TensorType((), inputs[0].dtype))
            case Kind.BYTES:
                return fields.array(name).tobytes()
            case Kind.GRAPH:
                return self._file.graph(fields.text(name), self._depth + 1)
            case Kind.STRING:
                return fields.text(name)
        raise TosaError(f"its operands give no {name}")


def _dtype(tensor: Fields) -> DType:
    number, scale, block = tensor.number("type"), tensor.number("scale_type"), tensor.number("block_shape")
    dtype = _member(DType, number)
    if not (scale or block or dtype.is_block_scaled or tensor.array("scale_data").size or tensor.number("scale_size")):
        return dtype
    if dtype not in BLOCK_SCALED or (scale, block) != (DType.FP8UE8M0.value, BLOCK):
        raise TosaError(
            f"tensor '{tensor.text('name')}' has values of type {number} with scales of type {scale} for blocks of "
            f"{block}, which is no block-scaled type in {DRAFT_NAME}"
        )
    return BLOCK_SCALED[dtype]


def _in_order(records: list[Fields], variables: dict[str, Variable]) -> list[Fields]:
    """The file's order, except that an operator waits for those that make its operands."""
    producers = {name: index for index, record in enumerate(records) for name in record.texts("outputs")}
    waiting = [
        {producers[name] for name in record.texts("inputs") if name in producers and name not in variables}
        for record in records
    ]
    followers: list[list[int]] = [[] for _ in records]
    for index, earlier in enumerate(waiting):
        for producer in earlier:
            followers[producer].append(index)
    ready = [index for index, earlier in enumerate(waiting) if not earlier]
    ordered = []
    while ready:
        index = heappop(ready)
        ordered.append(records[index])
        for follower in followers[index]:
            waiting[follower].remove(index)
            if not waiting[follower]:
                heappush(ready, follower)
    if len(ordered) < len(records):
        raise TosaError("the operators form a cycle")
    return ordered
