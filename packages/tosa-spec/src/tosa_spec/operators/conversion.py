"""Operators that change a tensor's type, scale or resolution."""

from collections.abc import Iterator
from itertools import permutations, product

from ..dtypes import UNKNOWN, Shape
from ..enums import Op, ResizeMode, RoundingMode
from ..errors import TosaError
from ..tensors import may_equal
from .attributes import BLOCK_SIZE, Attribute, Kind
from .definition import NOT_SCALAR, Definition, Operand, awaits_shapes, extents, length_of, parameter, scalar, scales_at
from .signatures import (
    BF16,
    BOOL,
    FLOATS,
    FP8S,
    FP16,
    FP32,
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
    signature,
    since_1_1,
    uniform,
    with_scales,
)
from .uses import Use

MAX_SCALE = 256
_MAX_IMAGE = 16383
_MAX_NUMERATOR = 2048


def resize_axes(operator: Use) -> list[tuple[int, int, int, int]]:
    """Numerator, denominator, offset and border, for height and then width."""
    scale, offset, border = extents(operator, 1, 4), extents(operator, 2, 2), extents(operator, 3, 2)
    return [(scale[2 * axis], scale[2 * axis + 1], offset[axis], border[axis]) for axis in range(2)]


def _resize_shape(operator: Use) -> Shape:
    batch, *sizes, channels = operator.inputs[0].shape
    if awaits_shapes(operator):
        for position, length in enumerate((4, 2, 2), 1):
            length_of(operator, position, length)
        return (batch, UNKNOWN, UNKNOWN, channels)
    result = [batch]
    for size, (numerator, denominator, offset, border) in zip(sizes, resize_axes(operator), strict=True):
        if min(numerator, denominator) < 1:
            raise TosaError(f"scale {numerator}/{denominator} must be positive")
        steps, remainder = divmod((size - 1) * numerator - offset + border, denominator)
        if size != UNKNOWN and (remainder or steps < 0):
            raise TosaError(f"scale {numerator}/{denominator}, offset {offset} and border {border} give no whole size")
        result.append(UNKNOWN if size == UNKNOWN else steps + 1)
    return (*result, channels)


def _resize_rules(operator: Use) -> Iterator[str]:
    x, result = operator.inputs[0], operator.outputs[0]
    if max(x.shape[1:3] + result.shape[1:3]) > _MAX_IMAGE:
        yield f"height and width must be at most {_MAX_IMAGE}"
    if not x.dtype.is_float and (result.dtype is x.dtype) != (operator.attrs["mode"] is ResizeMode.NEAREST):
        yield "NEAREST must keep an integer type, and BILINEAR must widen it"
    if x.dtype.is_block_scaled and operator.attrs["mode"] is not ResizeMode.NEAREST:
        yield "a block-scaled type needs NEAREST"
    for numerator, denominator, offset, border in resize_axes(operator):
        if numerator > _MAX_NUMERATOR or denominator >= 16 * numerator:
            yield f"scale {numerator}/{denominator} must exceed 1/16, with a numerator of at most {_MAX_NUMERATOR}"
        if not -numerator <= offset < 16 * numerator:
            yield f"offset {offset} must be from {-numerator} to {16 * numerator - 1}"
        if not -16 * numerator <= border < numerator:
            yield f"border {border} must be from {-16 * numerator} to {numerator - 1}"


def _resize_level(operator: Use) -> Iterator[str]:
    for numerator, denominator, _, _ in resize_axes(operator):
        if numerator // denominator > MAX_SCALE:
            yield f"scale {numerator}/{denominator} exceeds {MAX_SCALE}"


def _rescale_factors(operator: Use) -> Iterator[str]:
    x, multiplier, shift = operator.inputs[:3]
    scale32 = bool(operator.attrs["scale32"])
    if multiplier.dtype is not (INT32 if scale32 else INT16):
        yield f"scale32={scale32} does not go with a multiplier of {multiplier.dtype}"
    if scale32 and x.dtype is INT48:
        yield "an int48 input needs scale32=False"
    if not scale32 and operator.attrs["rounding_mode"] is RoundingMode.DOUBLE_ROUND:
        yield "DOUBLE_ROUND needs scale32=True"
    expected = x.shape[-1:] if operator.attrs["per_channel"] else (1,)
    if not expected:
        yield "per_channel needs an input of rank 1 or more"
    elif not (may_equal(multiplier.shape, expected) and may_equal(shift.shape, expected)):
        yield f"multiplier and shift must have shape {list(expected)}"
    if multiplier.data is not None and multiplier.data.min(initial=0) < 0:
        yield "multipliers must not be negative"
    if shift.data is not None and (shift.data.min(initial=2) < 2 or shift.data.max(initial=62) > 62):
        yield "shifts must be from 2 to 62"


def _rescale_signs(operator: Use) -> Iterator[str]:
    unsigned = [operator.attrs["input_unsigned"], operator.attrs["output_unsigned"]]
    if all(unsigned):
        yield "input and output must not both be unsigned"
    if any(unsigned) and max(operator.inputs[0].dtype.bits, operator.outputs[0].dtype.bits) > 16:
        yield "an unsigned input or output needs types of 8 or 16 bits on both sides"
    for point, is_unsigned in zip(operator.inputs[3:], unsigned, strict=True):
        if point.data is None or point.dtype is INT8:
            continue
        if is_unsigned and point.data[0] not in (0, INT16.bounds[0]):
            yield "the zero point of unsigned int16 must be 0 or 32768"
        elif not is_unsigned and point.data[0]:
            yield f"the zero point of {point.dtype} must be 0, not {point.data[0]}"


def _cast_sign(operator: Use) -> Iterator[str]:
    if operator.attrs.get("input_unsigned") and (dtype := operator.inputs[0].dtype) not in (*INTEGERS, INT64):
        yield f"input_unsigned needs an integer input, not {dtype}"


def _unsigned_cast(operator: Use) -> Iterator[str]:
    if operator.attrs.get("input_unsigned"):
        yield "input_unsigned"


_CASTS = [
    *permutations((BOOL, *INTEGERS), 2),
    *(pair for a, b in (*product(INTEGERS, FLOATS), *product(FP8S, FLOATS)) for pair in ((a, b), (b, a))),
    *(pair for narrow in (FP16, BF16) for pair in ((narrow, FP32), (FP32, narrow))),
]
_CASTS_OF_1_1 = [
    pair
    for a, b in ((BOOL, FP32), (BOOL, INT64), (INT32, INT64), *product(SCALED, (*FLOATS, *FP8S)))
    for pair in ((a, b), (b, a))
]
_RESIZES = [(INT8, INT8), (INT8, INT32), (INT16, INT16), (INT16, INT48), *((dtype, dtype) for dtype in FLOATS)]

DEFINITIONS = [
    Definition(
        Op.CAST,
        [Operand("input")],
        [
            *(signature([source], target) for source, target in _CASTS),
            *since_1_1(signature([source], target) for source, target in _CASTS_OF_1_1),
        ],
        [Attribute("input_unsigned", Kind.BOOL, False, is_optional=True)],
        rules=[_cast_sign],
        additions=[_unsigned_cast],
    ),
    Definition(
        Op.CAST_FROM_BLOCK_SCALED,
        [Operand("input_data", NOT_SCALAR), Operand("input_scale", NOT_SCALAR)],
        [with_scales([element, SCALE], wide) for wide in (FP32, BF16) for element in SCALED_ELEMENTS],
        [BLOCK_SIZE],
        rules=[scales_at(1)],
    ),
    Definition(
        Op.CAST_TO_BLOCK_SCALED,
        [Operand("input_data", NOT_SCALAR)],
        [with_scales([wide], element) for wide in (FP32, BF16) for element in SCALED_ELEMENTS],
        [BLOCK_SIZE],
        rules=[scales_at()],
        results=2,
        makes_scales=lambda _: True,
    ),
    Definition(
        Op.RESCALE,
        [Operand("input"), parameter("multiplier"), parameter("shift"), scalar("input_zp"), scalar("output_zp")],
        [
            signature([source, multiplier, INT8, source, target], target)
            for source, multiplier, target in product((*INTEGERS, INT48), (INT32, INT16), INTEGERS)
            if (source, multiplier) != (INT48, INT32)
        ],
        [
            Attribute("scale32", Kind.BOOL, True),
            Attribute("rounding_mode", Kind.ROUNDING_MODE, RoundingMode.SINGLE_ROUND),
            *(Attribute(name, Kind.BOOL, False) for name in ("per_channel", "input_unsigned", "output_unsigned")),
        ],
        rules=[_rescale_factors, _rescale_signs],
    ),
    Definition(
        Op.RESIZE,
        [Operand("input", 4), parameter("scale"), parameter("offset"), parameter("border")],
        [signature([x, SHAPE, SHAPE, SHAPE], out, needs="int16" if x is INT16 else None) for x, out in _RESIZES]
        + since_1_1(uniform(1, (*FP8S, *SCALED), SHAPE, SHAPE, SHAPE)),
        [Attribute("mode", Kind.RESIZE_MODE)],
        _resize_shape,
        [_resize_rules],
        [_resize_level],
    ),
]
