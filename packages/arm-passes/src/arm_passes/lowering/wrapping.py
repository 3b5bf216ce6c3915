"""Integer sums that wrap around as PyTorch's do. In TOSA and on an NPU, a sum that overflows is unpredictable."""

from arm_passes.lowering.builder import TosaBuilder
from tosa_spec import Op, Value


def wrapping_sum(emit: TosaBuilder, op: Op, a: Value, b: Value) -> Value:
    """`op` is ADD or SUB. It is applied to the halves and to the lowest bits apart, which cannot overflow."""
    halves, lowest_bits = zip(_split(emit, a), _split(emit, b), strict=True)
    carry, lowest = _split(emit, emit.op(op, *lowest_bits))
    half = emit.op(Op.ADD, emit.op(op, *halves), carry)
    if not emit.spec.support_integer():
        return emit.op(Op.ADD, emit.mul(half, 2), lowest)  # TOSA's product wraps
    top = a.dtype.bits - 2
    laps = _shifted_down(emit, emit.binary(Op.ADD, _shifted_down(emit, half, top), 1), 1)
    excess = emit.binary(Op.LOGICAL_LEFT_SHIFT, laps, top)
    half = emit.op(Op.SUB, emit.op(Op.SUB, half, excess), excess)
    return emit.op(Op.ADD, emit.op(Op.ADD, half, half), lowest)


def _split(emit: TosaBuilder, x: Value) -> tuple[Value, Value]:
    """Half of it, rounded down, and its lowest bit."""
    if x.data is not None:
        return emit.const(x.data >> 1, x.dtype), emit.const(x.data & 1, x.dtype)

    def rest_after(half: Value) -> Value:
        return emit.op(Op.SUB, x, emit.op(Op.ADD, half, half))

    if emit.spec.support_integer():
        half = _shifted_down(emit, x, 1)
    else:  # The float profile has no shifts, and its quotient is rounded towards zero.
        half = emit.binary(Op.INTDIV, x, 2)
        half = emit.op(Op.ADD, half, emit.binary(Op.INTDIV, emit.binary(Op.SUB, rest_after(half), 1), 2))
    return half, rest_after(half)


def _shifted_down(emit: TosaBuilder, x: Value, bits: int) -> Value:
    return emit.binary(Op.ARITHMETIC_RIGHT_SHIFT, x, bits, round=False)
