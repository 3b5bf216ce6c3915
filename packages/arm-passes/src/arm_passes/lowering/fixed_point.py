"""Arithmetic on quantized values, in the patterns that Vela fuses into one NPU operation each."""

import math
from collections.abc import Callable

import numpy as np

from arm_passes.lowering.builder import Builder
from arm_passes.lowering.rule import Quantized
from arm_passes.quantize.encoding import Encoding, Floats
from tosa_spec import DType, Op, Value

# The U55 scales the operands of ADD and SUB for free only by 16-bit whole numbers.
_LARGEST_OPERAND_SCALE = 1 << 14
_TABLE_STEP = 128


def encode(emit: Builder, x: Value, scale: float | Floats, out: Encoding, zero_point: int = 0) -> Quantized:
    """Brings integers whose step is `scale` into `out`. Per-channel scales run along the last axis."""
    return Quantized(emit.rescale(x, scale / out.scales, out.dtype, zero_in=zero_point, zero_out=out.zero_point), out)


def requantize(emit: Builder, x: Quantized, out: Encoding) -> Quantized:
    """Changes one per-tensor encoding for another."""
    return x if x.encoding == out else encode(emit, x.value, x.encoding.scale, out, x.encoding.zero_point)


def to_int32(emit: Builder, x: Quantized, factor: float = 1.0) -> Value:
    """The steps from zero, times `factor`."""
    if x.value.data is not None:
        return emit.const(np.rint((x.value.data.astype(np.int64) - x.encoding.zero_point) * factor), DType.INT32)
    return emit.rescale(x.value, factor, DType.INT32, zero_in=x.encoding.zero_point)


def align(emit: Builder, a: Quantized, b: Quantized) -> tuple[Value, Value, float]:
    """Both operands as int32 of one rank and one step, and that step."""
    step = max(a.encoding.scale, b.encoding.scale) / _LARGEST_OPERAND_SCALE
    first, second = (
        emit.rescale(value, round(x.scale / step), DType.INT32, zero_in=x.zero_point)
        for value, x in zip(emit.ranked(a.value, b.value), (a.encoding, b.encoding), strict=True)
    )
    return first, second, step


def combine(emit: Builder, op: Op, a: Quantized, b: Quantized, out: Encoding) -> Quantized:
    """ADD, SUB, MAXIMUM or MINIMUM."""
    first, second, step = align(emit, a, b)
    return encode(emit, emit.op(op, first, second), step, out)


def multiply(emit: Builder, a: Quantized, b: Quantized, out: Encoding) -> Quantized:
    first, second = (
        emit.rescale(value, 1.0, DType.INT32, zero_in=x.zero_point)
        for value, x in zip(emit.ranked(a.value, b.value), (a.encoding, b.encoding), strict=True)
    )
    return encode(emit, emit.mul(first, second), a.encoding.scale * b.encoding.scale, out)


def tabulate(emit: Builder, x: Quantized, function: Callable[[Floats], Floats], out: Encoding) -> Quantized:
    """Any function as one TABLE. Input and output are equally wide."""
    source = x.encoding
    steps = np.arange(-128, 128) if source.bits == 8 else np.arange(-32768, 32769, _TABLE_STEP)
    exact = _without_gaps(function((steps - source.zero_point) * source.scale))
    entries = out.quantize(exact)
    if source.bits == 8:
        return Quantized(emit.op(Op.TABLE, x.value, emit.const(entries, DType.INT8)), out)
    while np.abs(np.diff(entries.astype(np.int32))).max() > out.qmax:  # TOSA holds each slope in 16 bits
        out = out.scaled(2)
        entries = out.quantize(exact)
    return Quantized(emit.rescale(_interpolate(emit, x.value, entries), 1 / _TABLE_STEP, DType.INT16), out)


def _without_gaps(values: Floats) -> Floats:
    """Outside a function's domain, its value at the nearest point inside."""
    defined = np.flatnonzero(~np.isnan(values))
    if len(defined) in (0, len(values)):
        return values
    nearest = np.rint(np.interp(np.arange(len(values)), defined, np.arange(len(defined)))).astype(np.intp)
    return values[defined[nearest]]


def _interpolate(emit: Builder, x: Value, entries: np.ndarray) -> Value:
    """A 16-bit TABLE, or the same bits from the base profile's operators."""
    if emit.spec.support_extension("int16"):
        return emit.op(Op.TABLE, x, emit.const(entries, DType.INT16))
    position = emit.binary(Op.ADD, emit.cast(emit.reshape(x, (1, -1)), DType.INT32), 32768)
    index = emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, position, 7, round=False)
    wide = entries.astype(np.int32)
    base, slope = (
        emit.reshape(emit.op(Op.GATHER, emit.const(column.reshape(1, -1, 1), DType.INT32), index), (1, -1))
        for column in (wide[:-1] * _TABLE_STEP, np.diff(wide))
    )
    rise = emit.mul(slope, emit.binary(Op.BITWISE_AND, position, _TABLE_STEP - 1))
    return emit.reshape(emit.op(Op.ADD, base, rise), x.shape)


def inverse_root(
    emit: Builder,
    x: Value,
    degree: int,
    unit: float,
    span: tuple[int, int],
    offset: int = 0,
    out: Encoding | None = None,
) -> tuple[Value, int]:
    """`unit * (x + offset) ** (-1 / degree)` for int32 sums within `span`, as int32 and its fraction bits.

    As in floating point, the sum is split into an exponent and a mantissa, and only the mantissa is looked up. So one
    table serves every layer, to 14 bits. With `out`, the result is narrowed to it instead.
    """
    shape = x.shape
    x = emit.reshape(x, _packed(math.prod(shape)))
    if offset:
        x = emit.binary(Op.ADD, x, offset)
    most, least = ((31 - bound.bit_length()) // degree for bound in span)
    exponent = emit.binary(Op.SUB, emit.op(Op.CLZ, x), degree)
    if degree == 2:  # a rounding shift is the only kind on the U55
        exponent = emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, exponent, 1, round=True)
    shifted = emit.op(Op.LOGICAL_LEFT_SHIFT, x, emit.op(Op.ADD, exponent, exponent) if degree == 2 else exponent)
    mantissa = Quantized(emit.rescale(shifted, 2.0**-16, DType.INT16), Encoding(16, 2.0 ** (degree - 15)))
    root = tabulate(emit, mantissa, lambda m: np.maximum(m, 1.0) ** (-1 / degree), Encoding(16, 1 / 32767))

    # x = mantissa * 2 ** (31 - degree - degree * exponent)
    step = unit * root.encoding.scale * 2.0 ** (least - (31 - degree) / degree)
    gain, power = math.frexp(step)
    spare = 15 - (most - least)
    factor = emit.rescale(root.value, gain * 2.0**spare, DType.INT32)
    factor = emit.op(Op.LOGICAL_LEFT_SHIFT, factor, emit.binary(Op.SUB, exponent, least) if least else exponent)
    if out is not None:
        return emit.reshape(encode(emit, factor, 2.0 ** (power - spare), out).value, shape), 0
    return emit.reshape(factor, shape), spare - power


def scale_rows(emit: Builder, x: Value, factor: Value, fraction_bits: int, out: Encoding) -> Quantized:
    """The product of int32 `x` and a result of `inverse_root`, which already counts in `out`'s steps."""
    product = emit.mul(x, factor, shift=min(fraction_bits, 63))
    return encode(emit, product, out.scale, out)


def _packed(count: int) -> tuple[int, int]:
    """A shape with a long last axis: the NPU spends as long on one channel as on sixteen."""
    width = next(width for width in range(min(count, 4096), 0, -1) if count % width == 0)
    return count // width, width
