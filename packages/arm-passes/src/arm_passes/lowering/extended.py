"""Arithmetic on positive 32-bit values, which keeps the relative precision of small ones beside large ones."""

import math
from collections.abc import Callable

import numpy as np

from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.fixed_point import combine, requantize, to_int32
from arm_passes.lowering.inverse import packed
from arm_passes.lowering.operands import Quantized
from arm_passes.lowering.tables import RealFunction, tabulate
from arm_passes.quantize.statistics import Statistics
from tosa_spec import DType, Op

PEAK = 1 << 30
_HALF = 1 << 16
_OCTAVE = 1 << 11
"""The positions in a table for each doubling of its operand. Sixteen knots fall on whole octaves."""
_LOGARITHMS = Encoding(16, math.log(2) / 1024)


def as_32_bits(encoding: Encoding) -> Encoding:
    """One that holds all of that encoding's values."""
    return encoding if encoding.bits == 32 else Encoding.covering(encoding.low, encoding.high, 32)


def square(emit: TosaBuilder, x: Quantized) -> Quantized:
    product = emit.mul(to_int32(emit, x), to_int32(emit, x))
    return Quantized(product, Encoding(32, x.encoding.scale**2))


def add(emit: TosaBuilder, a: Quantized, b: Quantized) -> Quantized:
    out = Encoding(32, 2 * max(as_32_bits(x.encoding).scale for x in (a, b)))
    return Quantized(emit.binary(Op.ADD, *(requantize(emit, x, out).value for x in (a, b))), out)


def constant(emit: TosaBuilder, data: Floats) -> Quantized:
    encoding = Encoding.covering(0, float(data.max()), 32)
    return Quantized(emit.const(encoding.quantize(data), DType.INT32), encoding)


def weigh(emit: TosaBuilder, x: Quantized, gains: Floats) -> Quantized:
    """The product with positive constants."""
    x, largest = requantize(emit, x, as_32_bits(x.encoding)), max(float(gains.max()), 1e-30)
    if gains.shape:
        x = Quantized(emit.mul(x.value, emit.const(np.rint(gains / largest * PEAK), DType.INT32), 30), x.encoding)
    return Quantized(x.value, x.encoding.scaled(largest))


def weighted_sum(emit: TosaBuilder, x: Quantized, apply: Callable[[Quantized], Quantized], reach: float) -> Quantized:
    """A linear map that the NPU has only for 16 bits, applied to the upper and the lower half of each value.

    `apply` gives a 32-bit result whose scale no sum can exceed. That wastes bits, so results saturate at `reach`.
    """
    if x.encoding.bits < 32:
        return apply(x)
    upper = requantize(emit, x, Encoding(16, x.encoding.scale * _HALF))
    rest = Quantized(emit.op(Op.SUB, x.value, emit.mul(to_int32(emit, upper), _HALF)), x.encoding)
    high, low = apply(upper), apply(requantize(emit, rest, Encoding(16, x.encoding.scale)))
    finer = 2 ** int(np.clip(math.log2(high.encoding.scale * PEAK / 2 / max(reach, 1e-30)), 0, 16))
    out = high.encoding.scaled(1 / finer)
    limited = emit.mul(emit.binary(Op.MINIMUM, high.value, PEAK // 2 // finer), finer) if finer > 1 else high.value
    return Quantized(emit.op(Op.ADD, limited, requantize(emit, low, out).value), out)


def tabulate_power(
    emit: TosaBuilder, x: Quantized, function: RealFunction, out: Encoding, seen: Statistics | None = None
) -> Quantized:
    """Any function, to 11 bits of its operand however small that is.

    As in floating point, the exponent and the mantissa are put side by side. That is nearly a logarithm, and the
    table undoes the difference.
    """
    shape, scale = x.value.shape, x.encoding.scale
    value = emit.binary(Op.MAXIMUM, emit.reshape(x.value, packed(math.prod(shape))), 1)
    spare = emit.binary(Op.SUB, emit.op(Op.CLZ, value), 1)
    mantissa = emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, emit.op(Op.LOGICAL_LEFT_SHIFT, value, spare), 19, round=True)
    position = emit.op(Op.SUB, mantissa, emit.mul(emit.binary(Op.SUB, spare, 13), _OCTAVE))

    def at_position(positions: Floats) -> Floats:
        exponents, fractions = np.divmod(positions / _OCTAVE + 16, 1)
        results = function(np.exp2(exponents) * (1 + fractions) * scale)
        results[0] = _at_the_least_step(function, scale, seen)
        return results

    result = tabulate(emit, Quantized(emit.rescale(position, 1.0, DType.INT16), Encoding(16, 1.0)), at_position, out)
    return Quantized(emit.reshape(result.value, shape), result.encoding)


def _at_the_least_step(function: RealFunction, scale: float, seen: Statistics | None) -> float:
    """Zero and one step look alike. They get the mean result of those that calibration saw, as in digital silence."""
    values, shares = seen.histogram() if seen is not None else (np.zeros(0), np.zeros(0))
    small = (values < 1.5 * scale) & np.isfinite(results := function(values))
    if not small.any():
        return float(function(np.array([scale / 2]))[0])
    return float(np.average(results[small], weights=shares[small]))


def tabulate_ratio(emit: TosaBuilder, a: Quantized, b: Quantized, function: RealFunction, out: Encoding) -> Quantized:
    """Any function of `a / b`. It subtracts logarithms, so the quotient itself needs no range."""
    top, bottom = (
        tabulate_power(emit, Quantized(x.value, Encoding(32, 1.0)), np.log, _LOGARITHMS)
        for x in (requantize(emit, each, as_32_bits(each.encoding)) for each in (a, b))
    )
    ratio = as_32_bits(a.encoding).scale / as_32_bits(b.encoding).scale
    return tabulate(emit, combine(emit, Op.SUB, top, bottom, _LOGARITHMS), lambda x: function(np.exp(x) * ratio), out)


def gated(emit: TosaBuilder, x: Quantized, gate: Quantized, is_limited: bool) -> Quantized:
    """A signed 32-bit value times a fraction. Unless it `is_limited`, it is first cut to its range."""
    value = x.value if is_limited else emit.binary(Op.MAXIMUM, emit.binary(Op.MINIMUM, x.value, PEAK), -PEAK)
    return Quantized(emit.mul(value, to_int32(emit, gate, gate.encoding.scale * _HALF), 16), x.encoding)
