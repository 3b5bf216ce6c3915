"""What sets a graph of TOSA 1.1 apart from one of 1.0."""

from collections.abc import Iterable, Iterator

from .dtypes import TYPES_OF_1_1, UNKNOWN
from .enums import OPS_OF_1_1
from .ir import Graph, Value
from .operators import definition_of
from .operators.signatures import VERSION_1_1


def uses_of_1_1(graph: Graph) -> Iterator[str]:
    """Names each value and operator that TOSA 1.0 does not have in that form."""
    for body in graph.nested():
        yield from _values((*body.inputs, *body.outputs))
        for operator in body.operators:
            yield from _values((*operator.inputs, *operator.outputs))
            definition = definition_of(operator.op)
            signature = definition.signature_of(operator)
            if operator.op in OPS_OF_1_1 or (signature and VERSION_1_1 in signature.needs):
                yield str(operator)
            elif signature:
                yield from (f"{what} in {operator}" for rule in definition.additions for what in rule(operator))


def _values(values: Iterable[Value]) -> list[str]:
    return [str(value.type) for value in values if value.dtype in TYPES_OF_1_1 or UNKNOWN in value.shape]
