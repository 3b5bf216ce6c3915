"""Functions as look-up tables."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from arm_passes.ir.encoding import Array, Encoding, Floats
from arm_passes.ir.quantiles import weighted_quantile
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.operands import Quantized
from arm_passes.quantize.ranges import EVERYTHING, Span
from arm_passes.quantize.statistics import Statistics
from tosa_spec import DType, Op, Value

RealFunction: TypeAlias = Callable[[Floats], Floats]

_STEP = 128
_KNOTS = np.arange(-32768, 32769, _STEP, dtype=np.float64)


def _logarithmic() -> Floats:
    spread = np.sign(_KNOTS) * np.log1p(np.abs(_KNOTS) / 4) / np.log1p(32768 / 4) * 32767
    return np.where(np.abs(_KNOTS) <= 8 * _STEP, np.rint(spread / _STEP) * _STEP, np.rint(spread))  # bend at knots


_SPREAD = _logarithmic()


def tabulate(emit: TosaBuilder, x: Quantized, function: RealFunction, out: Encoding) -> Quantized:
    """Any function as one TABLE. Input and output are equally wide."""
    source = x.encoding
    if source.bits == 8:
        exact = _without_gaps(function((np.arange(-128.0, 128.0) - source.zero_point) * source.scale))
        return Quantized(emit.op(Op.TABLE, x.value, emit.const(out.quantize(exact), DType.INT8)), out)
    exact = knot_entries(function, source, (out.low, out.high))
    if np.abs(np.diff(exact)).max() >= out.high - out.scale:  # TOSA holds each slope in 16 bits
        out = out.scaled(2.001)
    return Quantized(_interpolate(emit, x.value, out.quantize(exact)), out)


def tabulate_finely(
    emit: TosaBuilder, x: Quantized, function: RealFunction, out: Encoding, seen: Statistics, tolerance: float
) -> Quantized:
    """A 16-bit table's even steps can be too coarse near zero. A logarithmic table before it spreads them out.

    That is added if, on the values seen and their shares, the error exceeds `tolerance` times the median result.
    """
    (values, shares), scale = seen.histogram(), x.encoding.scale

    def on_spread(position: Floats) -> Floats:
        return function(np.interp(position, _SPREAD, _KNOTS) * scale)

    def error(entries: Floats, positions: Floats) -> float:
        found = np.interp(positions, _KNOTS, np.clip(_without_gaps(entries), out.low, out.high))
        return float(np.nan_to_num(np.square(found - np.clip(function(values), out.low, out.high))) @ shares)

    sizes = np.abs(np.nan_to_num(function(values)))
    typical = weighted_quantile(sizes, shares, 0.5)
    direct, spread = error(function(_KNOTS * scale), values / scale), on_spread(_KNOTS)
    if direct <= max(
        4 * error(spread, np.interp(values / scale, _KNOTS, _SPREAD)), (tolerance * typical) ** 2, out.scale**2
    ):
        return tabulate(emit, x, function, out)
    return tabulate(emit, Quantized(_interpolate(emit, x.value, _SPREAD), Encoding(16, 1.0)), on_spread, out)


def knot_entries(function: RealFunction, operand: Encoding, span: Span = EVERYTHING) -> Floats:
    """The real numbers between which a 16-bit table interpolates, cut to `span`."""
    knots = _KNOTS * operand.scale
    middles = function(knots[:-1] + operand.scale * _STEP / 2)
    return _fitted(np.clip(_without_gaps(function(knots)), *span), np.clip(middles, *span))


def _fitted(entries: Floats, middles: Floats) -> Floats:
    """The chords of a curve all lie on one side of it. Moving their ends cancels that bias, which is most of the error.

    Zero, and a knot beside a straight piece, stay exact.
    """
    with np.errstate(invalid="ignore"):
        sags = np.pad(np.nan_to_num(middles - (entries[:-1] + entries[1:]) / 2, posinf=0, neginf=0), 1)
    left, right = sags[:-1], sags[1:]
    shifts = np.where((left * right > 0) & (_KNOTS != 0), np.sign(left) * np.minimum(abs(left), abs(right)), 0.0)
    return np.asarray(np.clip(entries + shifts * 2 / 3, entries.min(), entries.max()))


def _without_gaps(values: Floats) -> Floats:
    """Outside a function's domain, its value at the nearest point inside."""
    defined = np.flatnonzero(~np.isnan(values))
    if len(defined) in (0, len(values)):
        return np.nan_to_num(values)
    nearest = np.rint(np.interp(np.arange(len(values)), defined, np.arange(len(defined)))).astype(np.intp)
    return values.take(defined[nearest])


def _interpolate(emit: TosaBuilder, x: Value, entries: Array) -> Value:
    """A 16-bit TABLE, or the same bits from the base profile's operators."""
    if emit.spec.support_extension("int16"):
        return emit.rescale(emit.op(Op.TABLE, x, emit.const(entries, DType.INT16)), 1 / _STEP, DType.INT16)
    position = emit.binary(Op.ADD, emit.cast(emit.reshape(x, (1, -1)), DType.INT32), 32768)
    index = emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, position, 7, round=False)
    wide = entries.astype(np.int32)
    base, slope = (
        emit.reshape(emit.op(Op.GATHER, emit.const(column.reshape(1, -1, 1), DType.INT32), index), (1, -1))
        for column in (wide[:-1] * _STEP, np.diff(wide))
    )
    rise = emit.mul(slope, emit.binary(Op.BITWISE_AND, position, _STEP - 1))
    return emit.reshape(emit.rescale(emit.op(Op.ADD, base, rise), 1 / _STEP, DType.INT16), x.shape)
