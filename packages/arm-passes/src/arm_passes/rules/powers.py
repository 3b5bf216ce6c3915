"""The operators in a chain of powers, with 32-bit results. `quantize/powers.py` finds such chains."""

import math

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.ir.nodes import aten, constant_of, data_of, source_of
from arm_passes.ir.operators import AveragePool, Binary, ChannelAffine, Layer, Reduction
from arm_passes.ir.pointwise import Pointwise, pointwise
from arm_passes.lowering import extended
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.fixed_point import requantize
from arm_passes.lowering.operands import Quantized, stored
from arm_passes.lowering.rule import extends
from arm_passes.lowering.sums import sum_steps
from arm_passes.lowering.tables import tabulate_finely
from arm_passes.quantize.powers import is_square
from arm_passes.quantize.weights import quantize_filter
from arm_passes.rules.convolution import apply_filter, constants_of
from arm_passes.rules.pooling import average
from arm_passes.rules.reduction import halves
from tosa_spec import Op

# Sums saturate this far above the largest that calibration saw, which is twice the amplitude.
_HEADROOM = 4.0
_ROOT_TOLERANCE = 0.002


@extends(pointwise)
def function(lowering: Lowering, node: Node) -> Quantized:
    """Any positive function is the square of its own root, for which 16 bits are enough."""
    emit, plan, source, expression = lowering.emit, lowering.plan, source_of(node), Pointwise.of(node).expression
    x = lowering.finest(source) if source in plan.powers.values else lowering.quantized(source, 16)
    unit = float(expression(np.ones(1))[0])
    if x.encoding.bits == 32 and np.allclose(expression(points := np.geomspace(1e-9, 1e6, 16)), unit * points, atol=0):
        return extended.weigh(emit, x, np.array(unit))
    if x.encoding.bits == 16 and is_square(node):
        return extended.weigh(emit, extended.square(emit, x), np.array(unit))

    def root(values: Floats) -> Floats:
        return np.asarray(np.sqrt(np.maximum(expression(values), 0)))

    out, seen = Encoding.covering(0, math.sqrt(_reach(lowering, node)), 16), plan.seen_at_anchor(source)
    assert seen is not None
    if x.encoding.bits == 32:
        return extended.square(emit, extended.tabulate_power(emit, x, root, out, seen))
    return extended.square(emit, tabulate_finely(emit, x, root, out, seen, _ROOT_TOLERANCE))


@extends(aten.mul.Tensor)
def product(lowering: Lowering, node: Node) -> Quantized:
    call = Binary.of(node)
    if is_square(node):
        return extended.square(lowering.emit, lowering.quantized(call.x, 16))
    return extended.weigh(lowering.emit, lowering.finest(call.x), _numbers(call.y))


@extends(aten.add.Tensor)
def add(lowering: Lowering, node: Node) -> Quantized:
    return extended.add(lowering.emit, *(_summand(lowering, x) for x in Binary.of(node).data))


@extends(*ChannelAffine.targets)
def channel_affine(lowering: Lowering, node: Node) -> Quantized:
    affine = ChannelAffine.of(node)
    scaled = extended.weigh(lowering.emit, lowering.finest(affine.x), _numbers(affine.gains))
    offsets = _summand(lowering, affine.offsets) if data_of(affine.offsets).any() else None
    return scaled if offsets is None else extended.add(lowering.emit, scaled, offsets)


@extends(aten.amax.default, aten.amin.default)
def extreme(lowering: Lowering, node: Node) -> Quantized:
    """No pool takes 32 bits on every NPU, so halves are compared."""
    emit, call = lowering.emit, Reduction.of(node)
    x, op = lowering.finest(call.x), Op.MAXIMUM if node.target is aten.amax.default else Op.MINIMUM
    x = requantize(emit, x, extended.as_32_bits(x.encoding))
    value = x.value
    for axis in call.axes:
        while value.shape[axis] > 1:
            value = emit.op(op, *halves(emit, value, axis))
    return Quantized(value, x.encoding)


@extends(aten.sum.dim_IntList, aten.mean.dim)
def total(lowering: Lowering, node: Node) -> Quantized:
    call = Reduction.of(node)

    def apply(x: Quantized) -> Quantized:
        sums, step = sum_steps(lowering.emit, x, call.axes)
        return Quantized(sums, Encoding(32, step / (call.count if node.target is aten.mean.dim else 1)))

    return extended.weighted_sum(lowering.emit, lowering.finest(call.x), apply, _reach(lowering, node))


@extends(*AveragePool.targets)
def average_pool(lowering: Lowering, node: Node) -> Quantized:
    pool = AveragePool.of(node)

    def apply(x: Quantized) -> Quantized:
        out = _holding(x, gain=math.prod(pool.size) / (pool.divisor or math.prod(pool.size)))
        return Quantized(stored(average(lowering, node, x, out)), out)

    return extended.weighted_sum(lowering.emit, lowering.finest(pool.x), apply, _reach(lowering, node))


@extends(*Layer.targets)
def layer(lowering: Lowering, node: Node) -> Quantized:
    """Its weights are rounded to the nearest, since GPTQ would trade small results for large ones."""
    call = Layer.of(node)
    weight, bias = constants_of(call)

    def apply(x: Quantized) -> Quantized:
        kernel = quantize_filter(weight, None, x.encoding)
        out = _holding(x, gain=float(kernel.real_weights(x.encoding).abs().flatten(1).sum(1).max()))
        return Quantized(stored(apply_filter(lowering, node, x, kernel, out)), out)

    sums = extended.weighted_sum(lowering.emit, lowering.finest(call.x), apply, _reach(lowering, node))
    if bias is None or not bias.any():
        return sums
    along = [-1 if axis == call.axis else 1 for axis in range(len(sums.value.shape))]
    return extended.add(lowering.emit, sums, extended.constant(lowering.emit, bias.detach().numpy().reshape(along)))


def _holding(x: Quantized, gain: float) -> Encoding:
    """An encoding that holds any value of `x` times that gain."""
    return Encoding.covering(x.encoding.low * gain, x.encoding.high * gain, 32)


def _reach(lowering: Lowering, node: Node) -> float:
    seen = lowering.plan.seen_at_anchor(node)
    assert seen is not None
    return 1.0 if node in lowering.plan.rare else seen.reach * max(_HEADROOM, lowering.plan.scores.get(node, 0.0))


def _summand(lowering: Lowering, node: Node) -> Quantized:
    return lowering.finest(node) if constant_of(node) is None else extended.constant(lowering.emit, _numbers(node))


def _numbers(node: Node) -> Floats:
    return data_of(node).detach().double().numpy()
