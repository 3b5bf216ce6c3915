"""Operators that collapse one axis."""

from ..dtypes import DType, Shape
from ..enums import Op
from .attributes import AXIS, NAN_MODE, Attribute
from .definition import NOT_SCALAR, Definition, Operand, axis_of
from .signatures import BOOL, FLOATS, FP8S, INT8, INT16, INT32, INT64, INTEGERS, signature, uniform
from .uses import Use


def _collapsed(operator: Use) -> Shape:
    shape, axis = operator.inputs[0].shape, axis_of(operator)
    kept = () if operator.op in (Op.ARGMAX, Op.ARGMIN) else (1,)
    return shape[:axis] + kept + shape[axis + 1 :]


def _reduction(op: Op, dtypes: tuple[DType, ...], *attributes: Attribute) -> Definition:
    return Definition(op, [Operand("input", NOT_SCALAR)], uniform(1, dtypes), [AXIS, *attributes], _collapsed)


_POSITIONS = [
    *(signature([dtype], index) for index in (INT32, INT64) for dtype in (INT8, *FLOATS, *FP8S)),
    *(signature([INT16], index, needs="int16") for index in (INT32, INT64)),
    *(signature([dtype], INT64) for dtype in (INT32, INT64)),
]

DEFINITIONS = [
    _reduction(Op.REDUCE_ALL, (BOOL,)),
    _reduction(Op.REDUCE_ANY, (BOOL,)),
    _reduction(Op.REDUCE_MAX, (*INTEGERS, *FLOATS, INT64), NAN_MODE),
    _reduction(Op.REDUCE_MIN, (*INTEGERS, *FLOATS, INT64), NAN_MODE),
    _reduction(Op.REDUCE_PRODUCT, FLOATS),
    _reduction(Op.REDUCE_SUM, (INT32, *FLOATS, INT64)),
    *(
        Definition(op, [Operand("input", NOT_SCALAR)], _POSITIONS, [AXIS, NAN_MODE], _collapsed)
        for op in (Op.ARGMAX, Op.ARGMIN)
    ),
]
