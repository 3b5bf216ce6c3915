"""What each TOSA operator needs of its operands' layout, and how to say it again with its axes moved."""

from collections.abc import Sequence

import numpy as np

from evt_layout import Frame
from tosa_spec import DType, Op, Operator, Value

__all__ = ["COPIES", "MAX_RANK", "REDUCTIONS", "Shape"]

Shape = tuple[int, ...]

MAX_RANK, MAX_CONCAT = 6, 64  # at TOSA's level 8K

VIEWS = {Op.RESHAPE, Op.TRANSPOSE}
ACTIVATIONS = {Op.RESCALE, Op.CLAMP, Op.TABLE}
REDUCTIONS = {
    *(Op.REDUCE_ALL, Op.REDUCE_ANY, Op.REDUCE_MAX, Op.REDUCE_MIN, Op.REDUCE_PRODUCT, Op.REDUCE_SUM, Op.ARGMAX),
}
COPIES = {Op.CONCAT, Op.PAD, Op.REVERSE, Op.SLICE, Op.TILE}
_UNARY = {
    *(Op.ABS, Op.BITWISE_NOT, Op.CAST, Op.CEIL, Op.CLAMP, Op.CLZ, Op.COS, Op.ERF, Op.EXP, Op.FLOOR, Op.IDENTITY),
    *(Op.LOG, Op.LOGICAL_NOT, Op.NEGATE, Op.RECIPROCAL, Op.RESCALE, Op.RSQRT, Op.SIGMOID, Op.SIN, Op.TABLE, Op.TANH),
}
BINARY = {
    *(Op.ADD, Op.ARITHMETIC_RIGHT_SHIFT, Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.EQUAL, Op.GREATER),
    *(Op.GREATER_EQUAL, Op.INTDIV, Op.LOGICAL_AND, Op.LOGICAL_LEFT_SHIFT, Op.LOGICAL_OR, Op.LOGICAL_RIGHT_SHIFT),
    *(Op.LOGICAL_XOR, Op.MAXIMUM, Op.MINIMUM, Op.MUL, Op.POW, Op.SUB),
}
_TENSOR_COUNTS = {
    **dict.fromkeys(_UNARY | REDUCTIONS | COPIES, 1),
    **dict.fromkeys({*BINARY, Op.MATMUL}, 2),
    Op.SELECT: 3,
}


def tensor_count(operator: Operator) -> int:
    """How many operands, from the first, can change layout. If any can, the rest are constant parameters."""
    if operator.op is Op.CONCAT:
        return len(operator.inputs)
    count = 1 if is_pixelwise(operator) else _TENSOR_COUNTS.get(operator.op, 0)
    return count if all(value.data is not None for value in operator.inputs[count:]) else 0


def is_bound_to_layout(operator: Operator) -> bool:
    """Whether this is a form of TOSA 1.1 whose needs the solver cannot be told."""
    if operator.op is Op.MATMUL:
        a, b = (value.shape for value in operator.inputs[:2])
        return len(a) != 3 or a[:-2] != b[:-2]
    return any(value.dtype.is_block_scaled for value in (*operator.inputs, *operator.outputs))


def is_pixelwise(operator: Operator) -> bool:
    """Whether this is a convolution that treats each pixel alone, and so takes them in any order."""
    if operator.op not in (Op.CONV2D, Op.DEPTHWISE_CONV2D):
        return False
    weights = operator.inputs[1].shape
    kernel = weights[1:3] if operator.op is Op.CONV2D else weights[:2]
    return kernel == operator.integers("stride") == (1, 1) and not any(operator.integers("pad"))


def is_per_channel(operator: Operator) -> bool:
    return operator.op is Op.RESCALE and bool(operator.attrs["per_channel"])


def axes_of(operator: Operator) -> Shape:
    """The axes along which the operator is not elementwise."""
    if "axis" in operator.attrs:
        return (operator.integer("axis"),)
    if operator.op in COPIES:
        extents = zip(operator.inputs[0].shape, operator.outputs[0].shape, strict=True)
        return tuple(axis for axis, (old, new) in enumerate(extents) if old != new)
    return ()


def shape_operand(extents: Sequence[int]) -> Value:
    return Value("", (len(extents),), DType.SHAPE, np.array(extents, DType.SHAPE.numpy))


def parameters_in(frame: Frame, axes: Shape, operator: Operator) -> list[Value]:
    """The operator's parameters once its `axes` have moved to `frame.axes`."""
    parameters = operator.inputs[len(frame.shapes) - 1 :]
    source, result = frame.shapes[0], frame.shapes[-1]
    if operator.op is Op.TILE:
        return [shape_operand([new // old for old, new in zip(source, result, strict=True)])]
    if operator.op not in (Op.SLICE, Op.PAD):
        return parameters
    given = np.asarray(parameters[0].data).reshape(len(operator.inputs[0].shape), -1)
    moved = np.zeros((len(source), given.shape[1]), given.dtype)
    moved[list(frame.axes)] = given[list(axes)]
    return [shape_operand(moved.ravel().tolist()), shape_operand(result) if operator.op is Op.SLICE else parameters[1]]
