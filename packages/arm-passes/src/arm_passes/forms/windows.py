"""Convolutions and pools in terms of those that the target has."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass, with_weight_scales
from arm_passes.ir.arguments import int_arg, ints_arg, node_arg
from arm_passes.ir.nodes import aten, constant_of, shape_of, source_of
from arm_passes.rules.pooling import window_counts


class TransposedConvolutionPass(FormPass):
    """One plain convolution makes each phase of the stride as channels, which are then interleaved.

    No product is spent on inserted zeros, and any stride, dilation or grouping is legal.
    """

    target_ops = (aten.convolution.default,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        weight, bias = constant_of(node.args[1]), constant_of(node.args[2])
        if not node.args[6] or weight is None or (bias is None and node.args[2] is not None):
            return None
        strides, paddings, groups = ints_arg(node, 3), ints_arg(node, 4), int_arg(node, 8)
        batch, outputs, *extents = shape_of(node)
        phases = _phase_weights(weight, strides, ints_arg(node, 5), groups)
        channels = torch.arange(outputs).reshape(groups, 1, -1).expand(-1, math.prod(strides), -1).flatten()

        # Output pixel p comes from step (p + padding) // stride, which reads that input pixel and those before it.
        x, margins, starts = source_of(node), [], []
        for side in range(2):
            taps, first = phases.shape[2 + side], paddings[side] // strides[side]
            last = (extents[side] + paddings[side] - 1) // strides[side]
            margins.append(max(taps - 1 - first, last + 1 - shape_of(x)[2 + side], 0))
            starts.append(paddings[side] + (margins[-1] - taps + 1) * strides[side])
        offsets = None if bias is None else make.constant(bias[channels])
        y = make.keep(
            aten.convolution.default, x, make.constant(phases), offsets, [1, 1], margins, [1, 1], False, [0, 0], groups
        )
        height, width = shape_of(with_weight_scales(y, node, channels.numpy()))[2:]
        y = make.reshape(y, [batch * groups, *strides, outputs // groups, height, width])
        y = make.reshape(make.permute(y, [0, 3, 4, 1, 5, 2]), [batch, outputs, height * strides[0], width * strides[1]])
        for side in range(2):
            y = make.slice(y, 2 + side, starts[side], starts[side] + extents[side])
        return y


def _phase_weights(weight: Tensor, strides: list[int], dilations: list[int], groups: int) -> Tensor:
    """(group, phase down, phase across, output) by (input, taps down, taps across)."""
    inputs, outputs = len(weight) // groups, weight.shape[1]
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]
    taps = [math.ceil(extent / stride) for extent, stride in zip(reach, strides, strict=True)]
    spread = weight.new_zeros(len(weight), outputs, taps[0] * strides[0], taps[1] * strides[1])
    spread[:, :, : reach[0] : dilations[0], : reach[1] : dilations[1]] = weight
    split = spread.reshape(groups, inputs, outputs, taps[0], strides[0], taps[1], strides[1])
    return split.permute(0, 4, 6, 2, 1, 3, 5).flip(5, 6).reshape(-1, inputs, *taps)


class RunTimeWeightsPass(FormPass):
    """A convolution whose weights are not constant is a matrix product with the image's windows."""

    target_ops = (aten.convolution.default,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        x, weight, bias = source_of(node), node_arg(node, 1), node.args[2]
        if node.args[6] or (constant_of(weight) is not None and (bias is None or constant_of(bias) is not None)):
            return None
        (batch, outputs, *extents), groups, (rows, columns) = shape_of(node), int_arg(node, 8), ints_arg(node, 4)
        x = make(aten.constant_pad_nd.default, x, [columns, columns, rows, rows], 0.0)
        for side, axis in (0, 2), (1, 4):  # each side's taps become an axis after the channels
            stride, dilation = ints_arg(node, 3)[side], ints_arg(node, 5)[side]
            starts = range(0, shape_of(weight)[2 + side] * dilation, dilation)
            taps = [make.slice(x, axis, start, start + (extents[side] - 1) * stride + 1, stride) for start in starts]
            x = make(aten.stack.default, taps, 2 + side)
        windows = make.reshape(x, [batch, groups, -1, math.prod(extents)])
        y = make(aten.matmul.default, make.reshape(weight, [groups, outputs // groups, -1]), windows)
        y = make.reshape(y, shape_of(node))
        return y if bias is None else make(aten.add.Tensor, y, make.reshape(node_arg(node, 2), [outputs, 1, 1]))


class UnevenPoolsPass(FormPass):
    """An average with varying divisors is a sum times a map. A dilated maximum is the maximum of slices."""

    target_ops = (aten.avg_pool2d.default, aten.max_pool2d.default)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        if node.target is aten.max_pool2d.default:
            return None if ints_arg(node, 4) == [1, 1] else _maximum_of_slices(make, node)
        counts = window_counts(node)
        if counts.min() == counts.max():
            return None
        even = make.keep(aten.avg_pool2d.default, *node.args[:6], int(counts.max()))
        return make.keep(aten.mul.Tensor, even, make.constant(torch.from_numpy(counts.max() / counts).float()))


def _maximum_of_slices(make: CoreBuilder, node: Node) -> Node:
    x = source_of(node)
    for side in range(2):
        size, stride, padding, dilation = (ints_arg(node, index)[side] for index in range(1, 5))
        axis = 2 + side
        starts = np.arange(shape_of(node)[axis]) * stride - padding
        positions = starts[None] + np.arange(size)[:, None] * dilation
        inside = (positions >= 0) & (positions < shape_of(x)[axis])
        # A tap in the padding reads one of its window's real pixels again.
        positions = np.where(inside, positions, positions[inside.argmax(0), np.arange(len(starts))])
        taps = [make(aten.index_select.default, x, axis, make.constant(torch.from_numpy(row))) for row in positions]
        x = taps[0]
        for tap in taps[1:]:
            x = make(aten.maximum.default, x, tap)
    return x


class LongStridesPass(FormPass):
    """Strides that the NPU lacks. The rule for dense convolutions folds those into channels; this covers the rest."""

    target_ops = (aten.convolution.default, aten.avg_pool2d.default, aten.max_pool2d.default)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        assert callable(node.target)
        is_pool, outputs = node.target is not aten.convolution.default, shape_of(node)[2:]
        position = 2 if is_pool else 3
        strides = [step if count > 1 else 1 for step, count in zip(ints_arg(node, position), outputs, strict=True)]
        if max(strides) <= self.npu.max_stride:
            return None
        if not is_pool and (node.args[6] or (node.args[8] == 1 and ints_arg(node, 5) == [1, 1])):
            return None
        if is_pool and (tiled := _reduce_tiles(make, node)) is not None:
            return tiled
        short = [next(step for step in range(self.npu.max_stride, 0, -1) if stride % step == 0) for stride in strides]
        x, args = source_of(node), list(node.args[1:])
        args[position - 1] = short
        dense = with_weight_scales(make.keep(node.target, x, *args), node, slice(None))
        for side, (stride, step) in enumerate(zip(strides, short, strict=True)):
            if (outputs[side] - 1) * (stride // step) >= shape_of(dense)[2 + side]:
                return None  # ceil_mode's last window is not among those of the shorter stride
            dense = make.slice(dense, 2 + side, 0, (outputs[side] - 1) * (stride // step) + 1, stride // step)
        return dense


def _reduce_tiles(make: CoreBuilder, node: Node) -> Node | None:
    """Windows that lie side by side are axes to reduce."""
    x, size, (batch, channels, rows, columns) = source_of(node), ints_arg(node, 1), shape_of(node)
    fits = rows * size[0] <= shape_of(x)[2] and columns * size[1] <= shape_of(x)[3]
    is_mean = node.target is aten.avg_pool2d.default
    if not fits or size != ints_arg(node, 2) or any(ints_arg(node, 3)) or (is_mean and node.args[6] is not None):
        return None
    x = make.slice(make.slice(x, 2, 0, rows * size[0]), 3, 0, columns * size[1])
    tiles = make.reshape(x, [batch, channels, rows, size[0], columns, size[1]])
    return make.reshape(make(aten.mean.dim if is_mean else aten.amax.default, tiles, [3, 5], True), shape_of(node))
