"""Resizing, where RESIZE cannot do it."""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.ir.nodes import aten, shape_of, source_of
from arm_passes.ir.operators import Conv, Resize


class ResizeByProductsPass(FormPass):
    """Resizing is linear along each side, so any resizing is two linear layers."""

    target_ops = (aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        resize = Resize.of(node)
        if resize.factor in self.npu.resize_factors:
            return None
        x, (*modes, down, across) = resize.x, resize.rest
        for axis, scale in (3, across), (2, down):
            rows = torch.eye(shape_of(resize.x)[axis])[None, :, None]
            matrix = cast(Tensor, resize.target(rows, [1, shape_of(node)[axis]], *modes, None, scale))[0, :, 0].T
            x = make.permute(make.keep(aten.linear.default, x, make.constant(matrix), None), [0, 1, 3, 2])
        return x


class BilinearByBlurringPass(FormPass):
    """The U55 only repeats pixels. A box filter as wide as one old pixel then interpolates between them."""

    target_ops = (aten.upsample_bilinear2d.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        factor, x = Resize.of(node).factor, source_of(node)
        if factor is None or factor not in self.npu.resize_factors:
            return None
        x = make.keep(aten.upsample_nearest2d.default, x, list(shape_of(node)[2:]), None, None)
        for axis in 2, 3:
            extent, margin = shape_of(x)[axis], factor // 2
            edges = make.slice(x, axis, 0, margin), make.slice(x, axis, extent - margin, extent)
            x = make(aten.cat.default, [edges[0], x, edges[1]], axis)
        taps, channels = torch.tensor([1.0, *[2.0] * (factor - 1), 1.0]) / (2 * factor), shape_of(x)[1]
        weight = make.constant(torch.outer(taps, taps).expand(channels, 1, -1, -1))
        scales = np.full(channels, (2.0 * factor) ** -2)  # every tap is a whole multiple of this
        return make.keep_call(Conv(aten.convolution.default, x, weight, None, groups=channels, weight_scales=scales))
