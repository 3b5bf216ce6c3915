"""Layers with constant weights: convolutions, linear layers, and scales and shifts by channel."""

import math
from dataclasses import replace

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import aten, constant_of, shape_of
from arm_passes.ir.operators import ChannelAffine, Conv, Layer
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.kernel import Window, as_image, convolve, fit, pair, scale_channels
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import lowers
from arm_passes.quantize.gptq import covariance_key
from arm_passes.quantize.weights import Filter, channel_filter, float_filter, quantize_filter
from tosa_spec import Value


@lowers(aten.convolution.default)
def convolution(lowering: Lowering, node: Node) -> Operand:
    emit, conv = lowering.emit, Conv.of(node)
    if conv.transposed:
        raise Refused("a transposed convolution needs constant weights")
    x, kernel, out = _operands(lowering, node)
    window = Window.padded_evenly(kernel.weights.shape[1:3], conv.stride, conv.padding, conv.dilation)
    outputs = pair(shape_of(node)[2:])
    image = emit.transpose(stored(x), (0, 2, 3, 1))
    if out is not None and conv.groups == 1 and window.dilation == (1, 1):
        fill = x.encoding.zero_point if isinstance(x, Quantized) else 0
        image, kernel, window = _fold_strides(lowering, image, kernel, window, fill)
    image, window = fit(emit, image, window, outputs)
    result = convolve(emit, like(x, image), kernel, window, out)
    return like(result, emit.transpose(stored(result), (0, 3, 1, 2)))


@lowers(aten.linear.default)
def linear(lowering: Lowering, node: Node) -> Operand:
    emit = lowering.emit
    x, kernel, out = _operands(lowering, node)
    image = as_image(emit, stored(x))
    if lowering.setting.strategy.rows_as_height and image.shape[1] == 1:
        image = emit.reshape(image, (1, -1, math.gcd(image.shape[2], 4), image.shape[3]))
    result = convolve(emit, like(x, image), kernel, Window((1, 1)), out)
    return like(result, emit.reshape(stored(result), shape_of(node)))


@lowers(aten.addcmul.default)
def channel_affine(lowering: Lowering, node: Node) -> Operand:
    affine = ChannelAffine.of(node)
    offsets, gains = constant_of(affine.offsets), constant_of(affine.gains)
    if offsets is None or gains is None or not lowering.quantizing:
        raise Refused("only a quantized value can be scaled and shifted by channel")
    axis = gains.shape.index(gains.numel())
    x, out = lowering.quantized(affine.x), lowering.plan.encoding(node)
    kernel = channel_filter(gains.double().flatten().numpy(), offsets.double().flatten().numpy(), x.encoding)
    return scale_channels(lowering.emit, x, axis, kernel, out)


def _operands(lowering: Lowering, node: Node) -> tuple[Operand, Filter, Encoding | None]:
    layer = Layer.of(node)
    if layer.constants is None:
        raise Refused("the weights or the bias are not constant")
    source, (weight, bias) = layer.x, layer.constants
    weight = weight if weight.dim() == 4 else weight[:, :, None, None]
    if not lowering.quantizing:
        return lowering.plain(source), float_filter(weight, bias), None
    plan, produced = lowering.plan, lowering.produced(source)
    if not isinstance(produced, Quantized):
        produced = lowering.quantized(source)
    x = lowering.convert(source, plan.layer_operand(source, node, produced.encoding))
    given, covariance = layer.weight_scales, plan.calibration.covariances.get(covariance_key(layer))
    bits, means = plan.config.weight_bits_of(node) if given is None else 8, plan.channel_means(source, layer.axis)
    kernel = quantize_filter(weight, bias, x.encoding, bits, means, covariance, given)
    is_joined = weight.shape[1] not in (1, shape_of(source)[layer.axis])  # groups end in a CONCAT
    return x, kernel, plan.encoding(node, 8 if is_joined and lowering.kernel_bits == 8 else None)


def _fold_strides(
    lowering: Lowering, x: Value, kernel: Filter, window: Window, fill: int
) -> tuple[Value, Filter, Window]:
    """Space to depth: a stride's pixels become channels, if the NPU lacks the stride or the input is shallow."""
    npu = lowering.npu
    for side in 1, 0:
        stride, taps = window.stride[side], math.prod(window.size)
        shallow = lowering.setting.strategy.fold_strides and stride > 1 and x.shape[3] * stride <= npu.mac_depth
        is_free = side == 1 and x.shape[2] % stride == 0  # across, it is a mere reshape
        pays = len(kernel.weights) * (taps - taps / stride) >= npu.prices.taps_per_transpose
        if stride > npu.max_stride or (shallow and (is_free or pays)):
            x, kernel, window = _fold(lowering.emit, x, kernel, window, side, fill)
    return x, kernel, window


def _fold(
    emit: TosaBuilder, x: Value, kernel: Filter, window: Window, side: int, fill: int
) -> tuple[Value, Filter, Window]:
    axis, stride, before = side + 1, window.stride[side], window.padding[side][0]
    lead = -before % stride
    size = math.ceil((lead + window.size[side]) / stride)
    growth = [(lead, size * stride - lead - window.size[side]) if i == axis else (0, 0) for i in range(4)]
    weights = np.pad(kernel.weights, growth)
    x = emit.pad(x, {axis: (0, -x.shape[axis] % stride)}, fill)

    def split(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:axis], -1, stride, *shape[axis + 1 :])

    def merged(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*(extent // stride if i == axis else extent for i, extent in enumerate(shape[:3])), -1)

    x = emit.reshape(emit.move_axis(emit.reshape(x, split(x.shape)), axis + 1, 3), merged(x.shape))
    weights = np.moveaxis(weights.reshape(split(weights.shape)), axis + 1, 3).reshape(merged(weights.shape))
    padding = [((before + lead) // stride, 0) if i == side else window.padding[i] for i in range(2)]
    strides = [1 if i == side else window.stride[i] for i in range(2)]
    folded = Window(pair(weights.shape[1:3]), pair(strides), (padding[0], padding[1]))
    return x, replace(kernel, weights=weights), folded
