"""Functions of one operand."""

import math

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.ir.nodes import Operator, aten, source_of, target_of
from arm_passes.ir.operators import Clamp, FakeQuantize
from arm_passes.ir.pointwise import Pointwise, pointwise
from arm_passes.ir.staircase import Staircase
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.extended import tabulate_power
from arm_passes.lowering.fixed_point import encode, multiply, to_int32
from arm_passes.lowering.operands import Operand, Quantized, Refused
from arm_passes.lowering.rule import lowers
from arm_passes.lowering.staircase import climb
from arm_passes.lowering.tables import tabulate, tabulate_finely
from arm_passes.quantize.demands import Need
from arm_passes.quantize.ranges import active_span
from tosa_spec import DType, Op, Value

# The error of one table, as a share of a typical result, beyond which a second table is worth its time.
_STEEP_TOLERANCE, _GENTLE_TOLERANCE = 0.002, 0.1
_GATE_TOLERANCE = 1e-4

_PRIMITIVES: dict[Operator, Op] = {
    aten.abs.default: Op.ABS,
    aten.ceil.default: Op.CEIL,
    aten.cos.default: Op.COS,
    aten.erf.default: Op.ERF,
    aten.exp.default: Op.EXP,
    aten.floor.default: Op.FLOOR,
    aten.log.default: Op.LOG,
    aten.neg.default: Op.NEGATE,
    aten.reciprocal.default: Op.RECIPROCAL,
    aten.rsqrt.default: Op.RSQRT,
    aten.sigmoid.default: Op.SIGMOID,
    aten.sin.default: Op.SIN,
    aten.tanh.default: Op.TANH,
}


@lowers(*_PRIMITIVES)
def primitive(lowering: Lowering, node: Node) -> Operand:
    emit, x, op = lowering.emit, lowering.plain(source_of(node)), _PRIMITIVES[target_of(node)]
    return emit.op(op, x, *[emit.const([0], x.dtype)] * (2 * (op is Op.NEGATE)))


@lowers(pointwise)
def table(lowering: Lowering, node: Node) -> Operand:
    if not lowering.quantizing:
        raise Refused("a table needs a quantized operand")
    source, function = source_of(node), Pointwise.of(node).expression
    if (stairs := Staircase.of(function)) is not None:
        return climb(lowering.emit, lowering.quantized(source, 16), stairs, lowering.encoding(node, 16))
    if [op for op, _, _ in function.steps] == [aten.sign.default]:
        signs = _clamp(lowering.emit, to_int32(lowering.emit, lowering.quantized(source)), -1, 1)
        return encode(lowering.emit, signs, 1.0, lowering.encoding(node, 16))
    if (power := lowering.finest(source)).encoding.bits == 32 and source in lowering.plan.powers.values:
        return tabulate_power(lowering.emit, power, function, lowering.encoding(node, 16), lowering.plan.seen(source))
    if (out := lowering.plan.encoding(node)).factors:
        return _as_gate(lowering, node, out)
    widest = max(lowering.quantized(source).encoding.bits, lowering.encoding(node).bits)
    bits = min(widest, lowering.plan.widths.operand_bits(node))
    out, seen = lowering.encoding(node, bits), lowering.plan.seen(source)
    x = lowering.narrowed_for(function, source, out)
    if bits == 16 and seen is not None:
        tolerance = _STEEP_TOLERANCE if function.is_steep else _GENTLE_TOLERANCE
        is_fine = node in lowering.plan.demands.needing(Need.FINE_TABLE)
        return tabulate_finely(lowering.emit, x, function, out, seen, 0.0 if is_fine else tolerance)
    return tabulate(lowering.emit, x, function, out)


def _as_gate(lowering: Lowering, node: Node, out: Encoding) -> Quantized:
    """The operand, in the result's scales by channel, times a table of f(x) / x that has one scale."""
    emit, call, seen = lowering.emit, Pointwise.of(node), lowering.plan.seen(source_of(node))
    assert seen is not None

    def gate(x: Floats) -> Floats:
        nonzero = np.where(x == 0, 1e-4, x)
        return np.asarray(call.expression(nonzero) / nonzero)

    x, (low, high) = lowering.convert(call.x, out), active_span(gate, seen, _GATE_TOLERANCE)
    reach = 2.0 ** math.ceil(math.log2(min(max(-low, high), out.high)))
    gates = tabulate(emit, lowering.recode(x, Encoding(16, reach / 2**15)), gate, Encoding(16, 2.0**-14))
    return Quantized(multiply(emit, Quantized(x.value, out.per_tensor()), gates, out.per_tensor()).value, out)


@lowers(aten.clamp.default)
def clamp(lowering: Lowering, node: Node) -> Operand:
    source, (low, high) = source_of(node), Clamp.of(node).bounds
    low = min(low, high)
    if not lowering.quantizing:
        return _clamp(lowering.emit, lowering.plain(source), low, high)
    out = lowering.plan.encoding(node)
    return _clamp_quantized(lowering.emit, lowering.convert(source, out), low, high)


@lowers(*FakeQuantize.targets)
def given_quantization(lowering: Lowering, node: Node) -> Operand:
    if not lowering.quantizing:
        raise Refused("the target has no integers to quantize to")
    grid = FakeQuantize.of(node)
    return _clamp_quantized(lowering.emit, lowering.convert(grid.x, lowering.encoding(node)), *grid.span)


def _clamp_quantized(emit: TosaBuilder, x: Quantized, low: float, high: float) -> Quantized:
    """Most often the encoding's own saturation has done it."""
    encoding = x.encoding
    least, most = (int(bound) for bound in encoding.quantize([low, high]))
    if (least, most) == (encoding.qmin, encoding.qmax):
        return x
    if encoding.bits == 16 and not emit.spec.support_extension("int16"):
        return Quantized(emit.cast(_clamp(emit, emit.cast(x.value, DType.INT32), least, most), DType.INT16), encoding)
    return Quantized(_clamp(emit, x.value, least, most), encoding)


def _clamp(emit: TosaBuilder, x: Value, low: float, high: float) -> Value:
    if x.dtype in (DType.INT8, DType.INT16):
        limit = 1 << (x.dtype.bits - 1)
        return emit.op(Op.CLAMP, x, min_val=int(max(low, -limit)), max_val=int(min(high, limit - 1)))
    if x.dtype is not DType.INT32:
        return emit.op(Op.CLAMP, x, min_val=low, max_val=high)
    x = emit.binary(Op.MAXIMUM, x, low) if low > -(2**31) else x
    return emit.binary(Op.MINIMUM, x, high) if high < 2**31 else x
