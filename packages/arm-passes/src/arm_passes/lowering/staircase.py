"""Rounding to whole numbers, exactly. A 16-bit table would blur each jump between two of its knots."""

import math

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.staircase import Staircase
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.fixed_point import encode, to_int32
from arm_passes.lowering.operands import Quantized, Refused
from tosa_spec import Op, Value

# A value this many steps from a whole number is taken for it. That is the precision of float32.
_SNAP = 32
_LEAST_FRACTION_BITS = 8


def climb(emit: TosaBuilder, x: Quantized, stairs: Staircase, out: Encoding) -> Quantized:
    """The operand of the rounding is made in fixed point, with as many fraction bits as 30 bits leave."""
    reach = abs(stairs.gain) * max(-x.encoding.low, x.encoding.high) + abs(stairs.offset) + 1
    bits = 29 - math.ceil(math.log2(reach))
    if bits < _LEAST_FRACTION_BITS:
        raise Refused("it rounds values that are too large for the NPU to do so exactly")
    one = 1 << bits
    position = to_int32(emit, x, abs(stairs.gain) * x.encoding.scale * one)
    offset = emit.scalar(round(stairs.offset * one), position)
    position = emit.op(Op.ADD, position, offset) if stairs.gain > 0 else emit.op(Op.SUB, offset, position)

    def floor(value: Value, nudge: int) -> Value:
        """The U55 has only a shift that rounds to the nearest."""
        return emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, emit.binary(Op.ADD, value, nudge - one // 2), bits, round=True)

    match stairs.rounding:
        case "floor":
            whole = floor(position, _SNAP)
        case "ceil":
            whole = floor(position, one - 1 - _SNAP)
        case "trunc":
            above, below = (emit.binary(op, position, 0) for op in (Op.MAXIMUM, Op.MINIMUM))
            whole = emit.op(Op.ADD, floor(above, _SNAP), floor(below, one - 1 - _SNAP))
        case "round":  # the two differ only at a tie, where the even one wins
            down, up = floor(position, one // 2 - 1 - _SNAP), floor(position, one // 2 + _SNAP)
            half = emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, down, 1, round=True)
            is_odd = emit.op(Op.SUB, emit.op(Op.ADD, half, half), down)
            whole = emit.op(Op.ADD, down, emit.mul(emit.op(Op.SUB, up, down), is_odd))
    if stairs.modulus is None:
        return encode(emit, whole, 1.0, out)
    multiple = emit.mul(whole, one)
    rest = emit.op(Op.SUB, position, multiple) if stairs.modulus > 0 else emit.op(Op.SUB, multiple, position)
    return encode(emit, rest, abs(stairs.modulus) / one, out)
