"""Squared distances as |x|² - 2 x·y + |y|².

The terms nearly cancel for near points. So all three are computed exactly, in 32 bits, from the same rounded points:
the result is then the true distance between those.
"""

import math

import numpy as np
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.distances import SquaredDistances
from arm_passes.ir.encoding import Array, Encoding, Floats
from arm_passes.ir.nodes import constant_of, shape_of, source_of
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.extended import PEAK
from arm_passes.lowering.fixed_point import encode, requantize, to_int32
from arm_passes.lowering.kernel import Window, as_image, convolve
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import lowers
from arm_passes.lowering.sums import sum_axis
from arm_passes.quantize.weights import Filter
from arm_passes.rules.matmul import accumulate
from tosa_spec import DType, Op, Value

_DEEPEST = 1 << 14  # beyond this, a bank's biases could overflow
# A bank gets a second byte if one would blur the shortest distances that calibration saw by more than this share.
_MOST_BLUR = 0.01


@lowers(*SquaredDistances.targets)
def distances(lowering: Lowering, node: Node) -> Operand:
    call = SquaredDistances.of(node)
    if not lowering.quantizing or shape_of(call.x)[2] > _DEEPEST:
        raise Refused(f"only quantized points of up to {_DEEPEST} coordinates have a rule for their distances")
    if (bank := constant_of(call.y)) is not None and len(bank) == 1:
        squares = _to_bank(lowering, node, bank[0].detach())
    else:
        is_wide = lowering.device.has_int16_matmul or lowering.plan.config.activation_bits(node) == 16
        x, y = (lowering.quantized(each, lowering.kernel_bits if is_wide else 8) for each in call.data)
        squares = _between(lowering.emit, x, y)
    return squares if lowering.extending else requantize(lowering.emit, squares, lowering.encoding(node))


def _to_bank(lowering: Lowering, node: Node, bank: Tensor) -> Quantized:
    """The constant points are the weights of a layer, and their squared lengths its biases."""
    emit, source, seen = lowering.emit, source_of(node), lowering.plan.seen_at_anchor(node)
    x, shortest = (
        lowering.quantized(source, lowering.kernel_bits),
        math.sqrt(seen.quantile(1 / len(bank)) if seen else 0),
    )
    if (reach := float(bank.abs().max())) > _reach(x.encoding):
        x = lowering.convert(source, Encoding.covering(-reach, reach, x.encoding.bits))
    unit, depth = x.encoding.scale, bank.shape[1]
    longest = (math.sqrt(depth) * _reach(x.encoding) + float(bank.norm(dim=1).max())) / unit
    out = Encoding(32, unit**2 * 2.0 ** math.ceil(math.log2(longest**2 / PEAK)))
    exact = bank.double().numpy() / unit
    parts = [_in_bytes(exact)]
    if float(np.median(parts[0][1])) * unit / math.sqrt(12) > _MOST_BLUR * shortest:
        parts.append(_in_bytes(exact - parts[0][0] * parts[0][1][:, None]))
    lengths = np.square(sum(weights * steps[:, None] for weights, steps in parts)).sum(1)
    total, image = _squared_lengths(emit, x, out), like(x, as_image(emit, x.value))
    for number, (weights, steps) in enumerate(parts):
        bias = np.zeros_like(lengths) if number else np.rint(lengths / (2 * steps))
        kernel = Filter(-weights[:, None, None, :], bias, 2 * steps * unit**2)
        products = stored(convolve(emit, image, kernel, Window((1, 1)), out))
        total = emit.op(Op.ADD, emit.reshape(products, products.shape[1:]), total)
    return Quantized(total, out)


def _in_bytes(points: Floats) -> tuple[Array, Floats]:
    """As int8, and each point's step. That has few digits, so that the NPU's short multiplier holds it exactly."""
    sizes = np.abs(points).max(1)
    fractions, exponents = np.frexp(np.maximum(sizes, max(sizes.max() / 64, 1e-3)) / 127)
    steps = np.ldexp(np.ceil(fractions * 256) / 256, exponents)
    return np.rint(points / steps[:, None]).astype(np.int8), steps


def _between(emit: TosaBuilder, x: Quantized, y: Quantized) -> Quantized:
    longest = math.sqrt(x.value.shape[2]) * (_reach(x.encoding) + _reach(y.encoding))
    out = Encoding(32, longest**2 / PEAK)
    sums, step = accumulate(emit, x, Quantized(emit.transpose(y.value, (0, 2, 1)), y.encoding), int32=False)
    rows, columns = (_squared_lengths(emit, each, out) for each in (x, y))
    total = emit.op(Op.SUB, rows, encode(emit, sums, 2 * step, out).value)
    return Quantized(emit.op(Op.ADD, total, emit.reshape(columns, (columns.shape[0], 1, -1))), out)


def _squared_lengths(emit: TosaBuilder, x: Quantized, out: Encoding) -> Value:
    largest = x.value.shape[2] * (_reach(x.encoding) / x.encoding.scale) ** 2
    shift = max(math.ceil(math.log2(largest / PEAK)), 0)
    sums = sum_axis(emit, emit.mul(to_int32(emit, x), to_int32(emit, x), shift), 2)
    factor = x.encoding.scale**2 * 2**shift / out.scale
    return sums if factor == 1 else emit.rescale(sums, factor, DType.INT32)


def _reach(encoding: Encoding) -> float:
    return max(-encoding.low, encoding.high)
