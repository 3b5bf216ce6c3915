"""Arithmetic on two operands."""

import math
from collections.abc import Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.ir.nodes import Operator, aten, constant_of, is_float, scalar_of, target_of
from arm_passes.ir.operators import Binary
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.extended import gated, tabulate_ratio
from arm_passes.lowering.fixed_point import combine, multiply, to_int32
from arm_passes.lowering.inverse import inverse_root, scale_rows
from arm_passes.lowering.operands import Operand, Quantized, Refused
from arm_passes.lowering.rule import lowers
from arm_passes.lowering.tables import tabulate, tabulate_finely
from arm_passes.lowering.wrapping import wrapping_sum
from tosa_spec import Op, Value

_SUMS: dict[Operator, Op] = {aten.add.Tensor: Op.ADD, aten.sub.Tensor: Op.SUB}
_EXTREMES: dict[Operator, Op] = {aten.maximum.default: Op.MAXIMUM, aten.minimum.default: Op.MINIMUM}


def plain_pair(lowering: Lowering, node: Node) -> tuple[Value, Value]:
    a, b = lowering.emit.ranked(*map(lowering.plain, Binary.of(node).data))
    return a, b


def _pair_bits(lowering: Lowering, node: Node) -> int:
    """The NPU wants both operands equally wide. Widening gains nothing, so it is done only to match the other."""
    widths = [lowering.quantized(source).encoding.bits for source in node.all_input_nodes if source.op != "get_attr"]
    return max(widths, default=16) if lowering.plan.widths.operand_bits(node) == 16 else min(widths, default=8)


@lowers(*_SUMS)
def add(lowering: Lowering, node: Node) -> Operand:
    op = _SUMS[target_of(node)]
    if node in lowering.setting.may_wrap:
        return wrapping_sum(lowering.emit, op, *plain_pair(lowering, node))
    if not lowering.quantizing:
        return lowering.emit.op(op, *plain_pair(lowering, node))
    out, sources = lowering.encoding(node), Binary.of(node).data
    if stream := lowering.plan.in_32_bits.get(node):
        a, b = (lowering.convert(source, stream) for source in sources)
        return combine(lowering.emit, op, a, b, stream)
    bits = max(_pair_bits(lowering, node), out.bits if any(s.op == "get_attr" for s in sources) else 8)
    a, b = (_summand(lowering, source, other, bits, out) for source, other in (sources, sources[::-1]))
    return combine(lowering.emit, op, a, b, out)


def _summand(lowering: Lowering, node: Node, other: Node, bits: int, out: Encoding) -> Quantized:
    """A constant is cut to where it saturates the sum, so that a mask's huge value takes no range."""
    constant = constant_of(node)
    if constant is None:
        return lowering.quantized(node, bits)
    reach = sum(max(-e.low, e.high) for e in (lowering.quantized(other, bits).encoding, out))
    low, high = (float(end.clamp(-reach, reach)) for end in constant.aminmax())
    return lowering.convert(node, Encoding.covering(low, high, bits))


@lowers(aten.mul.Tensor)
def mul(lowering: Lowering, node: Node) -> Operand:
    if not lowering.quantizing:
        return lowering.emit.cast(lowering.emit.mul(*plain_pair(lowering, node)), lowering.setting.dtype_of(node))
    sources = Binary.of(node).data
    for source, other in sources, sources[::-1]:
        if node in lowering.plan.cells and (cell := lowering.finest(source)).encoding == lowering.plan.cells[node]:
            return gated(lowering.emit, cell, lowering.quantized(other), is_limited=source in lowering.results)
        factor = scalar_of(other)
        if factor is not None and factor > 0:
            x = lowering.quantized(source)
            value = lowering.emit.ranked(x.value, lowering.quantized(other).value)[0]
            return Quantized(value, x.encoding.scaled(factor))
    if (out := lowering.plan.encoding(node)).factors:
        return _gated(lowering, sources, out)
    bits = _pair_bits(lowering, node)
    a, b = (lowering.quantized(source, bits) for source in sources)
    return multiply(lowering.emit, a, b, lowering.plan.in_32_bits.get(node) or lowering.encoding(node))


def _gated(lowering: Lowering, sources: Sequence[Node], out: Encoding) -> Quantized:
    """One operand has the result's factors by channel, so the product needs only one scale."""
    gate, x = sorted(
        sources, key=lambda source: source.op != "get_attr" and bool(lowering.plan.encoding(source).factors)
    )
    scaled = lowering.convert(x, lowering.plan.encoding(x))
    operands = lowering.quantized(gate, 16), Quantized(scaled.value, scaled.encoding.per_tensor())
    return Quantized(multiply(lowering.emit, *operands, out.per_tensor()).value, out)


@lowers(*_EXTREMES)
def extreme_of_two(lowering: Lowering, node: Node) -> Operand:
    op = _EXTREMES[target_of(node)]
    if not lowering.quantizing:
        return lowering.emit.op(op, *plain_pair(lowering, node))
    out = lowering.encoding(node)
    a, b = (lowering.convert(source, out) for source in Binary.of(node).data)
    return combine(lowering.emit, op, a, b, out)


@lowers(aten.div.Tensor)
def divide(lowering: Lowering, node: Node) -> Operand:
    emit, call = lowering.emit, Binary.of(node)
    if not lowering.quantizing:
        dividend, divisor = plain_pair(lowering, node)
        return emit.mul(dividend, emit.op(Op.RECIPROCAL, divisor))
    if node in lowering.plan.powers.ends:
        top, bottom = map(lowering.finest, call.data)
        return tabulate_ratio(emit, top, bottom, np.positive, lowering.encoding(node, 16))
    a, b, out = lowering.quantized(call.x), lowering.quantized(call.y, 16), lowering.encoding(node)
    unit, steps = a.encoding.scale / b.encoding.scale / out.scale, to_int32(emit, b)
    least = min(math.ceil(unit / 2**13), 2**15)  # a smaller divisor would overflow, and saturates anyway
    magnitudes = emit.binary(Op.MAXIMUM, emit.op(Op.ABS, steps), least)
    factors, fraction_bits = inverse_root(emit, magnitudes, 1, unit, (least, 2**15))
    signs = emit.binary(Op.MAXIMUM, emit.binary(Op.MINIMUM, emit.binary(Op.ADD, emit.mul(steps, 2), 1), 1), -1)
    return scale_rows(emit, to_int32(emit, a), emit.mul(factors, signs), fraction_bits, out)


@lowers(aten.pow.Tensor_Tensor)
def power(lowering: Lowering, node: Node) -> Operand:
    emit, call = lowering.emit, Binary.of(node)
    if not lowering.quantizing:
        return emit.op(Op.POW, *plain_pair(lowering, node))
    seen, constant = lowering.plan.seen(call.x), constant_of(call.x)
    if (seen.low if seen is not None else -1 if constant is None else constant.min()) < 0:
        raise Refused("a quantized power needs a base that is not negative")
    base, exponent = lowering.quantized(call.x, 16), lowering.quantized(call.y, 16)
    out, logs = lowering.encoding(node, 16), Encoding.covering(0, abs(math.log(base.encoding.scale)) + 12, 16)

    def logarithm(x: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(x, base.encoding.scale / 2)))

    if seen is None:
        logarithms = tabulate(emit, base, logarithm, logs)
    else:
        logarithms = tabulate_finely(emit, base, logarithm, logs, seen, tolerance=0.0)
    useful = Encoding.covering(math.log(out.scale / 2), math.log(out.high), 16)
    return tabulate(emit, multiply(emit, logarithms, exponent, useful), np.exp, out)


@lowers(aten.div.Tensor_mode, aten.remainder.Tensor)
def integer_division(lowering: Lowering, node: Node) -> Operand:
    if is_float(node):
        raise Refused("rounded division of floats is not exact on the NPU")
    emit, (a, b) = lowering.emit, plain_pair(lowering, node)
    if b.data is not None and not b.data.all():
        raise Refused("it divides by zero")
    if b.data is None and lowering.require(Binary.of(node).data[1], None):  # until the check, any other divisor does
        b = emit.op(Op.SELECT, emit.binary(Op.EQUAL, b, 0), emit.scalar(1, b), b)
    quotient = emit.op(Op.INTDIV, a, b)
    if node.kwargs.get("rounding_mode") == "trunc":
        return quotient
    # INTDIV rounds toward zero: one less where something remains and its sign is not the divisor's.
    rest = emit.op(Op.SUB, a, emit.mul(quotient, b))
    signs_differ = emit.op(Op.GREATER, emit.scalar(0, rest), emit.op(Op.BITWISE_XOR, rest, b))
    inexact = emit.op(Op.LOGICAL_NOT, emit.binary(Op.EQUAL, rest, 0))
    below = emit.cast(emit.op(Op.LOGICAL_AND, signs_differ, inexact), a.dtype)
    if node.target is aten.remainder.Tensor:
        return emit.op(Op.ADD, rest, emit.mul(below, b))
    return emit.op(Op.SUB, quotient, below)
