"""Operators that work on each element by itself."""

from collections.abc import Iterator, Sequence

from ..dtypes import UNKNOWN, Shape
from ..enums import Op
from ..errors import TosaError
from .attributes import NAN_MODE, Attribute, Kind
from .definition import Definition, Operand, parameter, scalar, zero_points
from .signatures import BOOL, EITHER_PROFILE, FLOATS, INT8, INT16, INT32, INT64, INTEGERS, Signature, signature, uniform
from .uses import Use


def _broadcast(operator: Use) -> Shape:
    return broadcast([value.shape for value in operator.inputs[: 3 if operator.op is Op.SELECT else 2]])


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape to which all stretch, where each has the whole size of an axis or 1."""
    if len(set(shapes)) == 1:
        return shapes[0]
    if len(set(map(len, shapes))) > 1:
        raise TosaError(f"operands must have one rank, not the shapes {[list(shape) for shape in shapes]}")
    result = []
    for sizes in zip(*shapes, strict=True):
        wide = set(sizes) - {1, UNKNOWN}
        if len(wide) > 1:
            raise TosaError(f"the shapes {[list(shape) for shape in shapes]} do not broadcast")
        result.append(max(wide, default=min(sizes)))
    return tuple(result)


def _clamp_bounds(operator: Use) -> Iterator[str]:
    low, high = operator.number("min_val"), operator.number("max_val")
    if not low <= high:
        yield f"min_val {low} must be at most max_val {high}, and neither may be NaN"


def _mul_shift(operator: Use) -> Iterator[str]:
    left, _, shift = operator.inputs
    most = 63 if left.dtype is INT32 else 0
    if shift.data is not None and not 0 <= shift.data[0] <= most:
        yield f"the shift of {left.dtype} must be {'0 to 63' if most else '0'}, not {shift.data[0]}"


def _table_length(operator: Use) -> Iterator[str]:
    x, table = operator.inputs
    length = 256 if x.dtype is INT8 else 513
    if table.shape not in ((length,), (UNKNOWN,)):
        yield f"the table of {x.dtype} must have {length} entries, not {table.shape[0]}"


_ONE = [Operand("input1")]
_TWO = [Operand("input1"), Operand("input2")]


def _unary(ops: Sequence[Op], signatures: list[Signature]) -> list[Definition]:
    return [Definition(op, _ONE, signatures) for op in ops]


def _binary(ops: Sequence[Op], signatures: list[Signature], *attributes: Attribute) -> list[Definition]:
    return [Definition(op, _TWO, signatures, attributes, _broadcast) for op in ops]


_ALL_INTEGERS = (*INTEGERS, INT64)
_WIDE_ANYWHERE = uniform(2, [INT32, INT64], needs=EITHER_PROFILE)
_COMPARISON = [signature([dtype] * 2, BOOL) for dtype in (INT32, *FLOATS, INT64)]

DEFINITIONS = [
    *_unary([Op.ERF, Op.SIGMOID, Op.TANH, Op.COS, Op.SIN, Op.EXP, Op.LOG], uniform(1, FLOATS)),
    *_unary([Op.CEIL, Op.FLOOR, Op.RECIPROCAL, Op.RSQRT], uniform(1, FLOATS)),
    *_unary([Op.ABS], uniform(1, [INT32, *FLOATS, INT64])),
    *_unary([Op.BITWISE_NOT], uniform(1, _ALL_INTEGERS)),
    *_unary([Op.CLZ], uniform(1, [INT32, INT64])),
    *_unary([Op.LOGICAL_NOT], uniform(1, [BOOL])),
    *_binary([Op.ADD, Op.SUB], _WIDE_ANYWHERE + uniform(2, FLOATS)),
    *_binary([Op.INTDIV], _WIDE_ANYWHERE),
    *_binary([Op.POW], uniform(2, FLOATS)),
    *_binary([Op.MAXIMUM, Op.MINIMUM], uniform(2, [INT32, *FLOATS, INT64]), NAN_MODE),
    *_binary([Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR], uniform(2, _ALL_INTEGERS)),
    *_binary([Op.ARITHMETIC_RIGHT_SHIFT], uniform(2, _ALL_INTEGERS), Attribute("round", Kind.BOOL, False)),
    *_binary([Op.LOGICAL_LEFT_SHIFT, Op.LOGICAL_RIGHT_SHIFT], uniform(2, _ALL_INTEGERS, needs=EITHER_PROFILE)),
    *_binary([Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_XOR], uniform(2, [BOOL])),
    *_binary([Op.EQUAL, Op.GREATER, Op.GREATER_EQUAL], _COMPARISON),
    Definition(
        Op.CLAMP,
        [Operand("input")],
        uniform(1, [INT8, *FLOATS]) + uniform(1, [INT16], needs="int16"),
        [Attribute("min_val", Kind.ELEMENT), Attribute("max_val", Kind.ELEMENT), NAN_MODE],
        rules=[_clamp_bounds],
    ),
    Definition(
        Op.MUL,
        [*_TWO, scalar("shift")],
        [
            *(signature([dtype, dtype, INT8], INT32) for dtype in (INT8, INT16)),
            *uniform(2, [INT32, INT64], INT8, needs=EITHER_PROFILE),
            *uniform(2, FLOATS, INT8),
        ],
        shape=_broadcast,
        rules=[_mul_shift],
    ),
    Definition(
        Op.NEGATE,
        [*_ONE, scalar("input1_zp"), scalar("output_zp")],
        uniform(3, _ALL_INTEGERS + FLOATS),
        rules=[zero_points(1, 2)],
    ),
    Definition(
        Op.TABLE,
        [*_ONE, parameter("table")],
        [signature([INT8, INT8], INT8), signature([INT16, INT16], INT32, needs="int16")],
        rules=[_table_length],
    ),
    Definition(
        Op.SELECT,
        [*_TWO, Operand("input3")],
        [signature([BOOL, dtype, dtype], dtype) for dtype in (BOOL, *_ALL_INTEGERS, *FLOATS)],
        shape=_broadcast,
    ),
]
