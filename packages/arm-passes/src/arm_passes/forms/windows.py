"""Convolutions and pools in terms of those that the target has."""

import functools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.channel_order import FoldShufflesPass, SplitProductsPass
from arm_passes.ir.cycles import short_stride
from arm_passes.ir.nodes import aten, shape_of
from arm_passes.ir.operators import AveragePool, Conv, Ints, MaxPool, Pool

_LEAST_POOL = 4  # a smaller window takes the NPU as long as one of this many pixels


class TransposedConvolutionPass(FormPass):
    """Sub-pixel convolution: a plain one makes each phase of the stride as channels, which are then interleaved.

    No multiplication is spent on inserted zeros, and any stride, dilation or grouping is legal.
    """

    _passes_ordered_after = frozenset({SplitProductsPass, FoldShufflesPass})
    target_ops = (aten.convolution.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        conv = Conv.of(node)
        if not conv.transposed or conv.constants is None:
            return None
        (weight, bias), strides, paddings, groups = conv.constants, conv.stride, conv.padding, conv.groups
        batch, outputs, *extents = shape_of(node)
        phases = _phase_weights(weight, strides, conv.dilation, groups)
        channels = torch.arange(outputs).reshape(groups, 1, -1).expand(-1, math.prod(strides), -1).flatten()

        # Output pixel p comes from step (p + padding) // stride, which reads that input pixel and those before it.
        x, margins, starts = conv.x, [], []
        for side in range(2):
            taps, first = phases.shape[2 + side], paddings[side] // strides[side]
            last = (extents[side] + paddings[side] - 1) // strides[side]
            margins.append(max(taps - 1 - first, last + 1 - shape_of(x)[2 + side], 0))
            starts.append(paddings[side] + (margins[-1] - taps + 1) * strides[side])
        offsets = None if bias is None else make.constant(bias[channels])
        scales = None if conv.weight_scales is None else conv.weight_scales[channels.numpy()]
        plain = Conv(conv.target, x, make.constant(phases), offsets, padding=margins, groups=groups)
        y = make.keep_call(replace(plain, weight_scales=scales))
        height, width = shape_of(y)[2:]
        y = make.reshape(y, [batch * groups, *strides, outputs // groups, height, width])
        y = make.reshape(make.permute(y, [0, 3, 4, 1, 5, 2]), [batch, outputs, height * strides[0], width * strides[1]])
        for side in range(2):
            y = make.slice(y, 2 + side, starts[side], starts[side] + extents[side])
        return y


def _phase_weights(weight: Tensor, strides: Ints, dilations: Ints, groups: int) -> Tensor:
    """(group, phase down, phase across, output) by (input, taps down, taps across)."""
    inputs, outputs = len(weight) // groups, weight.shape[1]
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]
    taps = [math.ceil(extent / stride) for extent, stride in zip(reach, strides, strict=True)]
    spread = weight.new_zeros(len(weight), outputs, taps[0] * strides[0], taps[1] * strides[1])
    spread[:, :, : reach[0] : dilations[0], : reach[1] : dilations[1]] = weight
    split = spread.reshape(groups, inputs, outputs, taps[0], strides[0], taps[1], strides[1])
    return split.permute(0, 4, 6, 2, 1, 3, 5).flip(5, 6).reshape(-1, inputs, *taps)


class RunTimeWeightsPass(FormPass):
    """A convolution whose weights are not constant is a matmul with the image's windows (im2col)."""

    _passes_ordered_after = frozenset({SplitProductsPass, FoldShufflesPass})
    target_ops = (aten.convolution.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        conv = Conv.of(node)
        if conv.transposed or conv.constants is not None:
            return None
        (batch, outputs, *extents), weight, groups = shape_of(node), conv.weight, conv.groups
        x = make(aten.constant_pad_nd.default, conv.x, [conv.padding[1]] * 2 + [conv.padding[0]] * 2, 0.0)
        for side, axis in (0, 2), (1, 4):  # each side's taps become an axis after the channels
            stride, dilation = conv.stride[side], conv.dilation[side]
            starts = range(0, shape_of(weight)[2 + side] * dilation, dilation)
            taps = [make.slice(x, axis, start, start + (extents[side] - 1) * stride + 1, stride) for start in starts]
            x = make(aten.stack.default, taps, 2 + side)
        windows = make.reshape(x, [batch, groups, -1, math.prod(extents)])
        y = make(aten.matmul.default, make.reshape(weight, [groups, outputs // groups, -1]), windows)
        y = make.reshape(y, shape_of(node))
        return y if conv.bias is None else make(aten.add.Tensor, y, make.reshape(conv.bias, [outputs, 1, 1]))


class TiledPoolsPass(FormPass):
    """Windows that lie side by side, at a stride that the NPU lacks, are axes to reduce."""

    target_ops = (aten.avg_pool2d.default, aten.max_pool2d.default)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        pool, outputs = Pool.of(node), shape_of(node)[2:]
        strides = [step if count > 1 else 1 for step, count in zip(pool.stride, outputs, strict=True)]
        return _reduce_tiles(make, pool, shape_of(node)) if max(strides) > self.device.max_stride else None


class ShorterWindowsPass(FormPass):
    """A large maximum is taken down and then across. A stride that divides the dilation only skips pixels."""

    _passes_ordered_after = frozenset({TiledPoolsPass})
    target_ops = (aten.convolution.default, aten.max_pool2d.default)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        if conv := Conv.match(node):
            return None if conv.transposed else _without_skipped_pixels(make, conv, self.device.max_dilation)
        pool = MaxPool.of(node)
        (height, width), (down, across), (above, beside) = pool.size, pool.stride, pool.padding
        # The first pool has a result for every column.
        apart = max(height, _LEAST_POOL) * short_stride(self.device, across) + max(width, _LEAST_POOL)
        are_tiles = list(pool.size) == list(pool.stride) and not any(pool.padding)
        if are_tiles or apart >= height * width:
            return None
        tall = make.keep_call(replace(pool, size=[height, 1], stride=[down, 1], padding=[above, 0]))
        return make.keep_call(replace(pool, x=tall, size=[1, width], stride=[1, across], padding=[0, beside]))


def _without_skipped_pixels(make: CoreBuilder, conv: Conv, widest: int) -> Node | None:
    sides = zip(conv.stride, conv.dilation, conv.padding, strict=True)
    steps = [math.gcd(*side) if side[1] > widest else 1 for side in sides]
    if max(steps) == 1:
        return None
    x = conv.x
    for axis, step in enumerate(steps, 2):
        x = make.slice(x, axis, 0, shape_of(x)[axis], step)
    stride, dilation, padding = (
        [size // step for size, step in zip(sizes, steps, strict=True)]
        for sizes in (conv.stride, conv.dilation, conv.padding)
    )
    return make.keep_call(replace(conv, x=x, stride=stride, dilation=dilation, padding=padding))


def _reduce_tiles(make: CoreBuilder, pool: Pool, shape: Ints) -> Node | None:
    x, size, (batch, channels, rows, columns) = pool.x, pool.size, shape
    fits = rows * size[0] <= shape_of(x)[2] and columns * size[1] <= shape_of(x)[3]
    has_divisor = isinstance(pool, AveragePool) and pool.divisor is not None
    if not fits or list(size) != list(pool.stride) or any(pool.padding) or has_divisor:
        return None
    x = make.slice(make.slice(x, 2, 0, rows * size[0]), 3, 0, columns * size[1])
    tiles = make.reshape(x, [batch, channels, rows, size[0], columns, size[1]])
    reduction = aten.mean.dim if isinstance(pool, AveragePool) else aten.amax.default
    return make.reshape(make(reduction, tiles, [3, 5], True), shape)


class UnevenPoolsPass(FormPass):
    """An average with varying divisors is a sum times a constant. A dilated maximum is the maximum of slices."""

    _passes_ordered_after = frozenset({TiledPoolsPass})
    target_ops = (aten.avg_pool2d.default, aten.max_pool2d.default)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        pool = MaxPool.match(node) or AveragePool.of(node)
        if isinstance(pool, MaxPool):
            return None if max(pool.dilation) == 1 else _maximum_of_slices(make, pool, shape_of(node)[2:])
        counts = pool.divisors(shape_of(node)[2:])
        if counts.min() == counts.max():
            return None
        even = make.keep_call(replace(pool, divisor=int(counts.max())))
        return make.keep(aten.mul.Tensor, even, make.constant(torch.from_numpy(counts.max() / counts).float()))


def _maximum_of_slices(make: CoreBuilder, pool: MaxPool, outputs: Ints) -> Node:
    x = pool.x
    for side, axis in enumerate((2, 3)):
        starts = np.arange(outputs[side]) * pool.stride[side] - pool.padding[side]
        positions = starts[None] + np.arange(pool.size[side])[:, None] * pool.dilation[side]
        inside = (positions >= 0) & (positions < shape_of(x)[axis])
        # A tap in the padding reads one of its window's real pixels again.
        positions = np.where(inside, positions, positions[inside.argmax(0), np.arange(len(starts))])
        taps = [make(aten.index_select.default, x, axis, make.constant(torch.from_numpy(row))) for row in positions]
        x = functools.reduce(lambda a, b: make(aten.maximum.default, a, b), taps)
    return x
