"""The part of TOSA that Vela compiles for Ethos-U55 and Ethos-U65."""

from collections.abc import Iterator

from .enums import Op
from .ir import Operator

_ABSENT = {
    *(Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.BITWISE_NOT, Op.INTDIV),
    *(Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_XOR, Op.LOGICAL_NOT, Op.LOGICAL_RIGHT_SHIFT),
    *(Op.EQUAL, Op.GREATER, Op.GREATER_EQUAL, Op.SELECT, Op.REDUCE_ALL, Op.REDUCE_ANY),
    *(Op.GATHER, Op.SCATTER, Op.COND_IF, Op.WHILE_LOOP),
}


def u55_rules(operator: Operator) -> Iterator[str]:
    if operator.op in _ABSENT:
        yield f"the NPU has no {operator.op.name}"
    if any(value.dtype.is_float for value in (*operator.inputs, *operator.outputs)):
        yield "the NPU has no floating point"
