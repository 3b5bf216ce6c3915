"""Operators that compute shapes. They have no kernels: resolving a graph turns their results into constants."""

from collections.abc import Callable, Iterator, Sequence

from ..dtypes import DType, Shape
from ..enums import Op
from ..errors import TosaError
from ..limits import MAX_SHAPE_LENGTH
from ..tensors import TensorType
from .attributes import AXIS, Attribute, Kind
from .definition import NOT_SCALAR, Definition, Operand, axis_of, extents, length_of, scalar
from .signatures import EITHER_PROFILE, INT4, INT32, INT48, SHAPE, signature, uniform
from .uses import Use

_LONGEST_SHIFT = 62


def _within(number: int, least: int, greatest: int | None = None) -> int:
    if number < least or (greatest is not None and number > greatest):
        limit = f"at least {least}" if greatest is None else f"from {least} to {greatest}"
        raise TosaError(f"an operand must be {limit}, not {number}")
    return number


_UNARY: dict[Op, Callable[..., int]] = {
    Op.EXP2_SHAPE: lambda x: 1 << _within(x, 0, _LONGEST_SHIFT),
    Op.LOG2_CEIL_SHAPE: lambda x: (_within(x, 1) - 1).bit_length(),
    Op.LOG2_FLOOR_SHAPE: lambda x: _within(x, 1).bit_length() - 1,
}
_BINARY: dict[Op, Callable[..., int]] = {
    Op.ADD_SHAPE: lambda a, b: a + b,
    Op.SUB_SHAPE: lambda a, b: a - b,
    Op.MUL_SHAPE: lambda a, b: a * b,
    Op.MAX_SHAPE: max,
    Op.MIN_SHAPE: min,
    Op.MOD_SHAPE: lambda a, b: _within(a, 0) % _within(b, 1),
    Op.DIV_FLOOR_SHAPE: lambda a, b: _within(a, 0) // _within(b, 1),
    Op.DIV_CEIL_SHAPE: lambda a, b: -(-_within(a, 0) // _within(b, 1)),
}


def evaluate(operator: Use) -> Shape:
    """The result of a valid shape operator whose operands are known. A failed assertion raises `TosaError`."""
    op = operator.op
    if op is Op.DIM:
        return (operator.inputs[0].shape[axis_of(operator)],)
    if op is Op.SLICE_SHAPE:
        start, size = _part(operator)
        return extents(operator, 0)[start : start + size]
    operands = [extents(operator, position) for position in range(len(operator.inputs))]
    if op is Op.CONCAT_SHAPE:
        return tuple(number for operand in operands for number in operand)
    if op is Op.ASSERT_EQUAL_SHAPE:
        stretches = operator.attrs["allow_broadcast"]
        if any(a != b and not (stretches and 1 in (a, b)) for a, b in zip(*operands, strict=True)):
            raise TosaError(
                f"{list(operands[0])} and {list(operands[1])} must {'broadcast' if stretches else 'be equal'}"
            )
        return ()
    return tuple(_within(number, *SHAPE.bounds) for number in map(_UNARY.get(op) or _BINARY[op], *operands))


def _computable(operator: Use) -> Iterator[str]:
    """The verifier applies rules only to operators whose shape operands are constants."""
    try:
        evaluate(operator)
    except TosaError as error:
        yield str(error)


def _one_size(operator: Use) -> Shape:
    axis_of(operator)
    return (1,)


def _same_length(operator: Use) -> Shape:
    return (length_of(operator, len(operator.inputs) - 1, length_of(operator, 0)),)


def _joined(operator: Use) -> Shape:
    lengths = [length_of(operator, position) for position in range(len(operator.inputs))]
    if 0 in lengths:
        raise TosaError("no operand may be empty")
    if sum(lengths) > MAX_SHAPE_LENGTH:
        raise TosaError(f"a shape of {sum(lengths)} numbers exceeds the limit of {MAX_SHAPE_LENGTH}")
    return (sum(lengths),)


def _part(operator: Use) -> tuple[int, int]:
    length, (start, size) = length_of(operator, 0), operator.inputs[1:]
    if start.data is None or size.data is None or start.dtype is not INT32 or size.dtype is not INT32:
        raise TosaError("start and size must be constants of int32")
    first, count = int(start.data[0]), int(size.data[0])
    if not 0 <= first < first + count <= length:
        raise TosaError(f"start {first} and size {count} must select a part of {length} numbers")
    return first, count


def _no_result(operator: Use) -> list[TensorType]:
    _same_length(operator)
    return []


def _on_shapes(op: Op, operands: Sequence[Operand], shape: Callable[[Use], Shape], *rest: DType) -> Definition:
    types = uniform(len(operands) - len(rest), [SHAPE], *rest, needs=EITHER_PROFILE)
    return Definition(op, operands, types, shape=shape, rules=[_computable], extension="shape")


_TWO = [Operand("input1", 1), Operand("input2", 1)]

DEFINITIONS = [
    Definition(
        Op.DIM,
        [Operand("input1", NOT_SCALAR)],
        [signature([dtype], SHAPE) for dtype in DType if dtype not in (INT4, INT48, SHAPE)],
        [AXIS],
        _one_size,
        extension="shape",
    ),
    *(_on_shapes(op, _TWO[:1], _same_length) for op in _UNARY),
    *(_on_shapes(op, _TWO, _same_length) for op in _BINARY),
    _on_shapes(Op.CONCAT_SHAPE, [Operand("input", 1, repeated=True)], _joined),
    _on_shapes(
        Op.SLICE_SHAPE, [Operand("input", 1), scalar("start"), scalar("size")], lambda use: _part(use)[1:], INT32, INT32
    ),
    Definition(
        Op.ASSERT_EQUAL_SHAPE,
        _TWO,
        attributes=[Attribute("allow_broadcast", Kind.BOOL, False)],
        rules=[_computable],
        results=0,
        types=_no_result,
        extension="shape",
    ),
]
SHAPE_OPS = frozenset(definition.op for definition in DEFINITIONS)
