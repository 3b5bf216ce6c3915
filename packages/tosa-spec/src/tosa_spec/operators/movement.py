"""Operators that move elements and compute nothing."""

from collections.abc import Iterator
from math import prod

from ..dtypes import BLOCK, UNKNOWN, Shape
from ..enums import Op
from ..errors import TosaError
from ..tensors import may_equal
from .attributes import AXIS, BLOCK_SIZE, Attribute, Kind
from .definition import (
    NOT_SCALAR,
    Definition,
    Operand,
    awaits_shapes,
    axis_of,
    differ,
    extents,
    length_of,
    parameter,
    scalar,
    scales_at,
    times,
)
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
    INT64,
    INTEGERS,
    SCALE,
    SCALED,
    SCALED_ELEMENTS,
    SHAPE,
    Signature,
    signature,
    since_1_1,
    uniform,
    with_scales,
)
from .uses import Use


def _concat(operator: Use) -> Shape:
    first, axis = operator.inputs[0].shape, axis_of(operator)
    others = first[:axis] + first[axis + 1 :]
    for value in operator.inputs:
        own = value.shape[:axis] + value.shape[axis + 1 :]
        if len(value.shape) != len(first) or not may_equal(own, others):
            raise TosaError(f"the shapes {list(first)} and {list(value.shape)} may differ only on axis {axis}")
        others = tuple(map(max, own, others))
    sizes = [value.shape[axis] for value in operator.inputs]
    return (*others[:axis], UNKNOWN if UNKNOWN in sizes else sum(sizes), *others[axis:])


def _pad(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    if awaits_shapes(operator):
        return (UNKNOWN,) * (length_of(operator, 1, 2 * len(shape)) // 2)
    padding = extents(operator, 1, 2 * len(shape))
    if min(padding) < 0:
        raise TosaError(f"padding {list(padding)} must not be negative")
    return tuple(
        UNKNOWN if size == UNKNOWN else size + padding[2 * axis] + padding[2 * axis + 1]
        for axis, size in enumerate(shape)
    )


def _reshape(operator: Use) -> Shape:
    old, last = operator.inputs[0].shape, len(operator.inputs) - 1
    if (rank := length_of(operator, last)) > NOT_SCALAR[-1]:
        raise TosaError(f"rank {rank} exceeds the limit of {NOT_SCALAR[-1]}")
    if awaits_shapes(operator):
        return (UNKNOWN,) * rank
    new = extents(operator, last)
    if UNKNOWN in old:
        if min(new, default=1) < UNKNOWN or new.count(UNKNOWN) > 1:
            raise TosaError(f"{list(new)} may have one axis of -1, and no other that is negative")
    elif min(new, default=1) < 0 or prod(old) != prod(new):
        raise TosaError(f"{list(new)!s:.80} is not a shape with the {prod(old)} elements of {list(old)}")
    return new


def _reverse(operator: Use) -> Shape:
    axis_of(operator)
    return operator.inputs[0].shape


def _slice(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    if awaits_shapes(operator):
        length_of(operator, 1, len(shape))
        return (UNKNOWN,) * length_of(operator, 2, len(shape))
    starts, sizes = extents(operator, 1, len(shape)), extents(operator, 2, len(shape))
    for start, size, whole in zip(starts, sizes, shape, strict=True):
        if start < 0 or size < 1 or (start + size > whole and whole != UNKNOWN):
            raise TosaError(f"start {list(starts)} and size {list(sizes)} must select a part of {list(shape)}")
    return sizes


def _tile(operator: Use) -> Shape:
    shape = operator.inputs[0].shape
    if awaits_shapes(operator):
        return (UNKNOWN,) * length_of(operator, 1, len(shape))
    multiples = extents(operator, 1, len(shape))
    if min(multiples) < 1:
        raise TosaError(f"multiples {list(multiples)} must be positive")
    return tuple(map(times, shape, multiples))


def _transpose(operator: Use) -> Shape:
    shape, perms = operator.inputs[0].shape, operator.integers("perms")
    if sorted(perms) != list(range(len(shape))):
        raise TosaError(f"perms {list(perms)} must name each of the {len(shape)} axes once")
    return tuple(shape[axis] for axis in perms)


def _gather(operator: Use, position: int = 1) -> Shape:
    (batch, _, channels), indices = operator.inputs[0].shape, operator.inputs[position].shape
    if differ(indices[0], batch):
        raise TosaError(f"the values have batch {batch}, but the indices {indices[0]}")
    return (max(batch, indices[0]), indices[1], channels)


def _row_gather(operator: Use) -> Shape:
    (batch, indices, channels), count = _gather(operator, -2), operator.inputs[-1]
    if count.data is None or count.dtype is not INT32:
        return (batch, UNKNOWN, channels)
    if count.data[0] < 1:
        raise TosaError(f"row_count must be positive, not {count.data[0]}")
    return (batch, times(indices, int(count.data[0])), channels)


def _scatter(operator: Use) -> Shape:
    values, updates = operator.inputs[0].shape, operator.inputs[2].shape
    if not may_equal(updates, _gather(operator)):
        raise TosaError(f"input must have shape {list(_gather(operator))}, not {list(updates)}")
    if updates[1] > values[1] != UNKNOWN:
        raise TosaError(f"{updates[1]} indices into {values[1]} rows must repeat one")
    return values


def _slice_keeps_blocks(operator: Use) -> Iterator[str]:
    if operator.inputs[0].dtype.is_block_scaled and extents(operator, 1)[-1] % BLOCK:
        yield f"a slice of a block-scaled type must start at a multiple of {BLOCK} on the last axis"


def _transpose_keeps_blocks(operator: Use) -> Iterator[str]:
    x = operator.inputs[0]
    if x.dtype.is_block_scaled and operator.integers("perms")[-1] != len(x.shape) - 1:
        yield "the last axis of a block-scaled type must stay in place"


def _has_scales(operator: Use) -> bool:
    return len(operator.inputs) == (3 if operator.op is Op.RESHAPE_BLOCK_SCALED else 4)


def _optional_scales(operator: Use) -> Iterator[str]:
    if _has_scales(operator):
        yield from scales_at(1)(operator)
    elif operator.integer("block_size") != 1:
        yield "block_size must be 1 where there are no scales"


def _indexing(op: Op) -> list[Signature]:
    """Values of any type by indices of either width, except that int64 values take only int64 indices."""
    forms = []
    for index in (INT32, INT64):
        for dtype in (*_NUMBERS, BOOL, *SCALED * (op is not Op.ROW_GATHER_BLOCK_SCALED), *[INT64] * (index is INT64)):
            rest = [] if op is Op.GATHER else [dtype] if op is Op.SCATTER else [INT32]
            form = signature([dtype, index, *rest], dtype, needs=EITHER_PROFILE if dtype in (BOOL, INT64) else None)
            forms += since_1_1([form]) if dtype is BOOL else [form]
    return forms


_NUMBERS = (*INTEGERS, *FLOATS, *FP8S)
_PLAIN = (BOOL, *_NUMBERS, INT64)
_ANY = (*_PLAIN, *SCALED)
_VALUES, _INDICES = Operand("values", 3), Operand("indices", 2)
_INPUT = Operand("input1", NOT_SCALAR)

DEFINITIONS = [
    Definition(
        Op.CONCAT,
        [Operand("input1", NOT_SCALAR, repeated=True)],
        uniform(1, [BOOL, INT8, INT32, *FLOATS, *FP8S, INT64, *SCALED]) + uniform(1, [INT16], needs="int16"),
        [AXIS],
        _concat,
    ),
    Definition(
        Op.PAD,
        [_INPUT, parameter("padding"), scalar("pad_const")],
        [signature([dtype, SHAPE, dtype], dtype) for dtype in _PLAIN],
        shape=_pad,
    ),
    Definition(Op.RESHAPE, [Operand("input1"), parameter("shape")], uniform(1, _ANY, SHAPE), shape=_reshape),
    Definition(Op.REVERSE, [_INPUT], uniform(1, _ANY), [AXIS], _reverse),
    Definition(
        Op.SLICE,
        [_INPUT, parameter("start"), parameter("size")],
        uniform(1, _ANY, SHAPE, SHAPE),
        shape=_slice,
        rules=[_slice_keeps_blocks],
    ),
    Definition(Op.TILE, [_INPUT, parameter("multiples")], uniform(1, _ANY, SHAPE), shape=_tile),
    Definition(
        Op.TRANSPOSE, [_INPUT], uniform(1, _ANY), [Attribute("perms", Kind.INTS)], _transpose, [_transpose_keeps_blocks]
    ),
    Definition(Op.GATHER, [_VALUES, _INDICES], _indexing(Op.GATHER), shape=_gather),
    Definition(Op.ROW_GATHER, [_VALUES, _INDICES, scalar("row_count")], _indexing(Op.ROW_GATHER), shape=_row_gather),
    Definition(
        Op.ROW_GATHER_BLOCK_SCALED,
        [_VALUES, Operand("scales", 3, optional=True), _INDICES, scalar("row_count")],
        _indexing(Op.ROW_GATHER_BLOCK_SCALED)
        + [with_scales([each, SCALE, index, INT32], each) for each in SCALED_ELEMENTS for index in (INT32, INT64)],
        [BLOCK_SIZE],
        _row_gather,
        [_optional_scales],
        results=None,
        makes_scales=_has_scales,
    ),
    Definition(
        Op.RESHAPE_BLOCK_SCALED,
        [Operand("values"), Operand("scales", optional=True), parameter("shape")],
        uniform(1, _PLAIN, SHAPE) + [with_scales([each, SCALE, SHAPE], each) for each in SCALED_ELEMENTS],
        [BLOCK_SIZE],
        _reshape,
        [_optional_scales],
        results=None,
        makes_scales=_has_scales,
    ),
    Definition(
        Op.SCATTER,
        [Operand("values_in", 3), _INDICES, Operand("input", 3)],
        _indexing(Op.SCATTER),
        shape=_scatter,
    ),
    Definition(
        Op.IDENTITY,
        [Operand("input1")],
        uniform(1, [BOOL, *INTEGERS], needs=EITHER_PROFILE) + uniform(1, [INT4, INT48, *FLOATS, *FP8S, INT64, *SCALED]),
    ),
]
