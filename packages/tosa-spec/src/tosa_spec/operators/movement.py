"""Operators that move elements and compute nothing."""

from math import prod

from ..dtypes import Shape
from ..enums import Op
from ..errors import TosaError
from .attributes import AXIS, Attribute, Kind
from .definition import NOT_SCALAR, Definition, Operand, axis_of, extents, parameter, scalar
from .signatures import (
    BOOL,
    EITHER_PROFILE,
    FLOATS,
    FP8S,
    INT4,
    INT8,
    INT16,
    INT32,
    INT48,
    INTEGERS,
    SHAPE,
    signature,
    uniform,
)
from .uses import Use


def _concat(operator: Use) -> Shape:
    first, axis = operator.inputs[0].shape, axis_of(operator)
    before, after = first[:axis], first[axis + 1 :]
    for value in operator.inputs:
        if len(value.shape) != len(first) or (value.shape[:axis], value.shape[axis + 1 :]) != (before, after):
            raise TosaError(f"the shapes {list(first)} and {list(value.shape)} may differ only on axis {axis}")
    return (*before, sum(value.shape[axis] for value in operator.inputs), *after)


def _pad(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    padding = extents(operator, 1, 2 * len(shape))
    if min(padding) < 0:
        raise TosaError(f"padding {list(padding)} must not be negative")
    return tuple(size + padding[2 * axis] + padding[2 * axis + 1] for axis, size in enumerate(shape))


def _reshape(operator: Use) -> Shape:
    old, new = operator.inputs[0].shape, extents(operator, 1)
    if len(new) > NOT_SCALAR[-1] or min(new, default=1) < 0 or prod(old) != prod(new):
        raise TosaError(f"{list(new)!s:.80} is not a shape with the {prod(old)} elements of {list(old)}")
    return new


def _reverse(operator: Use) -> Shape:
    axis_of(operator)
    return operator.inputs[0].shape


def _slice(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    starts, sizes = extents(operator, 1, len(shape)), extents(operator, 2, len(shape))
    if not all(0 <= start < start + size <= whole for start, size, whole in zip(starts, sizes, shape, strict=True)):
        raise TosaError(f"start {list(starts)} and size {list(sizes)} must select a part of {list(shape)}")
    return sizes


def _tile(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    multiples = extents(operator, 1, len(shape))
    if min(multiples) < 1:
        raise TosaError(f"multiples {list(multiples)} must be positive")
    return tuple(size * times for size, times in zip(shape, multiples, strict=True))


def _transpose(operator: Use) -> Shape:
    shape, perms = operator.inputs[0].shape, operator.integers("perms")
    if sorted(perms) != list(range(len(shape))):
        raise TosaError(f"perms {list(perms)} must name each of the {len(shape)} axes once")
    return tuple(shape[axis] for axis in perms)


def _gather(operator: Use) -> Shape:
    (batch, _, channels), indices = operator.inputs[0].shape, operator.inputs[1].shape
    if indices[0] != batch:
        raise TosaError(f"the values have batch {batch}, but the indices {indices[0]}")
    return (*indices, channels)


def _scatter(operator: Use) -> Shape:
    values, updates = operator.inputs[0].shape, operator.inputs[2].shape
    if updates != _gather(operator):
        raise TosaError(f"input must have shape {list(_gather(operator))}, not {list(updates)}")
    if updates[1] > values[1]:
        raise TosaError(f"{updates[1]} indices into {values[1]} rows must repeat one")
    return values


_NUMBERS = (*INTEGERS, *FLOATS, *FP8S)
_ANY = (BOOL, *_NUMBERS)
_INPUT = Operand("input1", NOT_SCALAR)

DEFINITIONS = [
    Definition(
        Op.CONCAT,
        [Operand("input1", NOT_SCALAR, repeated=True)],
        uniform(1, [BOOL, INT8, INT32, *FLOATS, *FP8S]) + uniform(1, [INT16], needs="int16"),
        [AXIS],
        _concat,
    ),
    Definition(
        Op.PAD,
        [_INPUT, parameter("padding"), scalar("pad_const")],
        [signature([dtype, SHAPE, dtype], dtype) for dtype in _ANY],
        shape=_pad,
    ),
    Definition(Op.RESHAPE, [Operand("input1"), parameter("shape")], uniform(1, _ANY, SHAPE), shape=_reshape),
    Definition(Op.REVERSE, [_INPUT], uniform(1, _ANY), [AXIS], _reverse),
    Definition(Op.SLICE, [_INPUT, parameter("start"), parameter("size")], uniform(1, _ANY, SHAPE, SHAPE), shape=_slice),
    Definition(Op.TILE, [_INPUT, parameter("multiples")], uniform(1, _ANY, SHAPE), shape=_tile),
    Definition(Op.TRANSPOSE, [_INPUT], uniform(1, _ANY), [Attribute("perms", Kind.INTS)], _transpose),
    Definition(Op.GATHER, [Operand("values", 3), Operand("indices", 2)], uniform(1, _NUMBERS, INT32), shape=_gather),
    Definition(
        Op.SCATTER,
        [Operand("values_in", 3), Operand("indices", 2), Operand("input", 3)],
        [signature([dtype, INT32, dtype], dtype) for dtype in _NUMBERS],
        shape=_scatter,
    ),
    Definition(
        Op.IDENTITY,
        [Operand("input1")],
        uniform(1, [BOOL, *INTEGERS], needs=EITHER_PROFILE) + uniform(1, [INT4, INT48, *FLOATS, *FP8S]),
    ),
]
