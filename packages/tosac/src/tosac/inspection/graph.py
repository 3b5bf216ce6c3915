"""The inspection of a `.tosa` file, alone or as a delegate's payload."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tosa_spec import UNKNOWN, TosaSpecification, Value, format_graph, read_graph, read_version, verify
from tosac.inspection.result import Inspection, amounts, section, tensor_type


@dataclass(frozen=True)
class GraphPort:
    """An input or an output of a TOSA graph."""

    name: str
    dtype: str
    shape: list[int]  # An unknown axis is -1.

    def __str__(self) -> str:
        return f"{self.name}: {tensor_type(self.dtype, self.shape)}"


@dataclass(frozen=True)
class GraphInspection(Inspection):
    """What is inside a TOSA graph."""

    version: str
    inputs: list[GraphPort]
    outputs: list[GraphPort]
    operators: dict[str, int]
    largest_result: int  # Bytes. No plan for the graph's memory can take less unless it splits operators.
    disassembly: list[str]

    def details(self) -> Iterator[str]:
        yield from section("Version", [f"TOSA {self.version}"])
        yield from section("Inputs", map(str, self.inputs))
        yield from section("Outputs", map(str, self.outputs))
        yield from section("Operators", amounts(self.operators))
        unknown = ", where each unknown axis (-1) has size 1" * any(UNKNOWN in port.shape for port in self.inputs)
        yield from section("Memory", [f"largest result: {self.largest_result:,} bytes{unknown}"])
        yield from section("Disassembly", self.disassembly)


def inspect_graph(data: bytes | memoryview, spec: TosaSpecification | None = None) -> GraphInspection:
    """Describes a TOSA file. Without a specification, the findings are what no specification allows."""
    graph = read_graph(data)
    bodies = graph.nested()
    operators = [operator for body in bodies for operator in body.operators]
    operands = {value for operator in operators for value in operator.inputs}.union(*(body.outputs for body in bodies))
    constants = min(sum(_size(value) for value in operands if value.data is not None), len(data))  # They may share.
    return GraphInspection(
        kind=".tosa",
        size=len(data),
        spending={"constants": constants, "tables": len(data) - constants},
        findings=[str(violation) for violation in verify(graph, spec)],
        version="{}.{}".format(*read_version(data)),
        inputs=[_port(value) for value in graph.inputs],
        outputs=[_port(value) for value in graph.outputs],
        operators=dict(sorted(Counter(operator.op.name for operator in operators).items())),
        largest_result=max((_size(value) for operator in operators for value in operator.outputs), default=0),
        disassembly=format_graph(graph, elide=True).splitlines(),
    )


def _size(value: Value) -> int:
    elements = abs(math.prod(value.shape))
    return -(-elements * value.dtype.bits // 8) + elements // 32 * value.dtype.is_block_scaled


def _port(value: Value) -> GraphPort:
    return GraphPort(value.name, str(value.dtype), list(value.shape))
