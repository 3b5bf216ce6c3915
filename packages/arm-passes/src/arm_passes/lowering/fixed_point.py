"""Arithmetic on quantized values, in the patterns that Vela fuses into one NPU operation each."""

import numpy as np

from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.operands import Quantized
from tosa_spec import DType, Op, Value

# In an ADD or SUB with unequal operand factors, the U55 scales one operand freely and the other by one of these.
# Vela accepts other factors too, but the NPU then still applies the fixed one.
_FIXED_FACTOR_INT8, _FIXED_FACTOR_INT16 = 1 << 19, 1 << 14


def encode(emit: TosaBuilder, x: Value, scale: float | Floats, out: Encoding, zero_point: int = 0) -> Quantized:
    """Requantizes integers of that scale to `out`. Per-channel scales run along the last axis."""
    return Quantized(emit.rescale(x, scale / out.scales, out.dtype, zero_in=zero_point, zero_out=out.zero_point), out)


def requantize(emit: TosaBuilder, x: Quantized, out: Encoding) -> Quantized:
    """Changes one per-tensor encoding for another."""
    return x if x.encoding == out else encode(emit, x.value, x.encoding.scale, out, x.encoding.zero_point)


def to_int32(emit: TosaBuilder, x: Quantized, factor: float = 1.0) -> Value:
    """`(x - zero_point) * factor`, as int32."""
    if x.value.data is not None:
        return emit.const(np.rint((x.value.data.astype(np.int64) - x.encoding.zero_point) * factor), DType.INT32)
    return emit.rescale(x.value, factor, DType.INT32, zero_in=x.encoding.zero_point)


def align(emit: TosaBuilder, a: Quantized, b: Quantized) -> tuple[Value, Value, float]:
    """Both operands as int32 of one rank and one scale, and that scale."""
    finer, coarser = sorted((a.encoding.scale, b.encoding.scale))
    step = coarser / _FIXED_FACTOR_INT8
    # Equal factors must fit in 16 bits, or Vela does not fuse them.
    if 16 in (a.encoding.bits, b.encoding.bits) or round(finer / step) == _FIXED_FACTOR_INT8:
        step = coarser / _FIXED_FACTOR_INT16
    first, second = (
        emit.rescale(value, round(x.scale / step), DType.INT32, zero_in=x.zero_point)
        for value, x in zip(emit.ranked(a.value, b.value), (a.encoding, b.encoding), strict=True)
    )
    return first, second, step


def combine(emit: TosaBuilder, op: Op, a: Quantized, b: Quantized, out: Encoding) -> Quantized:
    """ADD, SUB, MAXIMUM or MINIMUM. 32-bit operands must have the result's encoding, and leave room for the sum."""
    if a.encoding.bits == 32:
        return Quantized(emit.binary(op, a.value, b.value), out)
    first, second, step = align(emit, a, b)
    return encode(emit, emit.op(op, first, second), step, out)


def multiply(emit: TosaBuilder, a: Quantized, b: Quantized, out: Encoding) -> Quantized:
    first, second = (
        emit.rescale(value, 1.0, DType.INT32, zero_in=x.zero_point)
        for value, x in zip(emit.ranked(a.value, b.value), (a.encoding, b.encoding), strict=True)
    )
    return encode(emit, emit.mul(first, second), a.encoding.scale * b.encoding.scale, out)
