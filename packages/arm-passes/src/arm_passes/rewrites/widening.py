"""Keeps Vela from miscompiling a rescale that widens and magnifies.

Vela 5.2 fuses such a rescale into a producer that does not scale, but then clamps to the range of the narrow type.
"""

import numpy as np

from tosa_spec import DType, Graph, Op, Operator, Value

_VIEWS = (Op.RESHAPE, Op.IDENTITY, Op.TRANSPOSE)
_NEVER_FUSE = (Op.CLAMP, Op.TABLE, Op.SLICE, Op.CONCAT, Op.PAD, Op.TILE)
_SCALE_OPERANDS = (Op.ADD, Op.SUB, Op.MAXIMUM, Op.MINIMUM)


def shield_widenings(graph: Graph) -> None:
    """Puts a CLAMP that changes nothing before each endangered rescale. Vela fuses no rescale into a CLAMP."""
    users, operators = graph.users(), list(graph.operators)
    graph.operators.clear()
    for operator in operators:
        if _is_endangered(operator, users):
            x = operator.inputs[0]
            limit = 1 << (x.dtype.bits - 1)
            operator.inputs[0] = graph.add(Op.CLAMP, x, min_val=-limit, max_val=limit - 1, location=operator.location)
        graph.operators.append(operator)


def _is_endangered(rescale: Operator, users: dict[Value, list[Operator]]) -> bool:
    if rescale.op is not Op.RESCALE or rescale.outputs[0].dtype.bits <= rescale.inputs[0].dtype.bits:
        return False
    if _largest_scale(rescale) <= 1 or np.asarray(rescale.inputs[3].data).any():
        return False
    x = rescale.inputs[0]
    while x.producer is not None and x.producer.op in _VIEWS:
        x = x.producer.inputs[0]
    producer = x.producer
    if producer is None or producer.op in _NEVER_FUSE or (producer.op is Op.RESCALE and _largest_scale(producer) != 1):
        return False
    # Vela prefers to fuse it into an operator whose operands are both rescaled from one type.
    match users[rescale.outputs[0]]:
        case [user] if user.op in _SCALE_OPERANDS:
            return not all(_is_rescaled_from(operand, x.dtype) for operand in user.inputs)
    return True


def _is_rescaled_from(value: Value, dtype: DType) -> bool:
    return value.producer is not None and value.producer.op is Op.RESCALE and value.producer.inputs[0].dtype is dtype


def _largest_scale(rescale: Operator) -> float:
    multipliers, shifts = (np.asarray(operand.data, np.float64) for operand in rescale.inputs[1:3])
    return float((multipliers / 2**shifts).max())
