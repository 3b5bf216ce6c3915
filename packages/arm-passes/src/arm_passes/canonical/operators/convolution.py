"""Reduces every convolution to a two-dimensional one."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.canonical.operators.quantized import with_given_scales
from arm_passes.canonical.operators.rearranging import sliced
from arm_passes.ir.nodes import aten, rank_of, shape_of
from arm_passes.ir.operators import Conv, Ints


@reducer(aten.convolution.default, aten._convolution.default)
def _without_cudnn_flags(b: CoreBuilder, *args: Argument) -> Node:
    return _convolution(b, replace(Conv.bind(aten.convolution.default, args), rest=()))


def _convolution(b: CoreBuilder, conv: Conv) -> Node:
    axes = rank_of(conv.weight) - 2
    if rank_of(conv.x) == axes + 1:
        y = _convolution(b, replace(conv, x=b.reshape(conv.x, [1, *shape_of(conv.x)])))
        return b.reshape(y, shape_of(y)[1:])

    def per_axis(values: Ints, neutral: int) -> list[int]:
        return [neutral] * (axes == 1) + list(values) * (axes // len(values))

    conv = replace(conv, stride=per_axis(conv.stride, 1), dilation=per_axis(conv.dilation, 1))
    conv = replace(conv, padding=per_axis(conv.padding, 0), output_padding=per_axis(conv.output_padding, 0))
    if axes == 1:
        x, weight = (b(aten.unsqueeze.default, operand, 2) for operand in (conv.x, conv.weight))
        return b(aten.squeeze.dim, _convolution(b, replace(conv, x=x, weight=weight)), 2)
    return b.trace(_by_depth_slices, *conv.args) if axes == 3 else b.keep_call(with_given_scales(conv))


def _by_depth_slices(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    """Output depths go on the batch axis, and the kernel's depth on the channels."""
    batch, channels, depth, height, width = x.shape
    taps, step, pads = weight.shape[2], stride[0], [padding[0]] * 2
    reach = (taps - 1) * dilation[0]
    x = x.flatten(3)
    if transposed:  # along the depth it is a plain convolution of the input, spread out, with the kernel reversed
        spread = torch.constant_pad_nd(x, [0, (step - 1) * height * width])
        x = spread.reshape(batch, channels, depth * step, -1)[:, :, : (depth - 1) * step + 1]
        step, pads = 1, [reach - padding[0], reach - padding[0] + output_padding[0]]
        weight = weight.flip(2).transpose(1, 2).flatten(0, 1)
    else:
        weight = weight.flatten(1, 2)
    x = torch.constant_pad_nd(x, [0, 0, *pads])
    starts = range(0, reach + 1, dilation[0])
    slices = torch.cat([sliced(x, 2, start, x.shape[2] - reach + start, step) for start in starts], 3)
    planes = slices.transpose(1, 2).reshape(-1, channels * taps, height, width)
    y = torch.convolution(
        planes, weight, bias, stride[1:], padding[1:], dilation[1:], transposed, output_padding[1:], groups
    )
    return torch.unflatten(y, 0, (batch, -1)).transpose(1, 2)


@reducer(aten.conv1d, aten.conv2d, aten.conv3d)
def _conv(b: CoreBuilder, x: Node, weight: Node, bias: Node | None, *geometry: Argument) -> Node:
    stride, padding, dilation, groups = cast(tuple[Ints, Ints | str, Ints, int], geometry)
    if isinstance(padding, str):
        kernel = shape_of(weight)[2:]
        totals = [(size - 1) * gap if padding == "same" else 0 for size, gap in zip(kernel, dilation, strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            pads = [pad for total in reversed(totals) for pad in (total // 2, total - total // 2)]
            x, padding = b(aten.constant_pad_nd.default, x, pads), [0]
    return b(aten.convolution.default, x, weight, bias, stride, padding, dilation, False, [0], groups)


@reducer(aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.conv_transpose3d.input)
def _conv_transpose(b: CoreBuilder, *args: Argument) -> Node:
    *operands, stride, padding, output_padding, groups, dilation = args
    return b(aten.convolution.default, *operands, stride, padding, dilation, True, output_padding, groups)
