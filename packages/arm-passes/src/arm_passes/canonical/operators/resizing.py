"""Interpolation. Nearest and linear resizing of one or two axes are core; the rest is linear layers and gathers."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder, decomposition, float_expansion, reducer
from arm_passes.ir.nodes import Operator, aten, constant_of, dtype_of, shape_of
from arm_passes.ir.operators import Resize

_NEAREST, _BILINEAR = aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default
_GATHERED = [aten.upsample_nearest3d, *(getattr(aten, f"_upsample_nearest_exact{rank}d") for rank in (1, 2, 3))]
_FILTERED = [aten.upsample_bicubic2d, aten.upsample_trilinear3d]
_FILTERED += [aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa]
_NATIVE = [aten.upsample_nearest1d, aten.upsample_linear1d, aten.upsample_nearest2d, aten.upsample_bilinear2d]


@reducer(*Resize.targets, with_operator=True)
def _resize(op: Operator, b: CoreBuilder, x: Node, sizes: Sequence[int], *args: float | None) -> Node:
    flags, scales = args[:-2], args[-2:]
    old = shape_of(x)[2:]
    # A scale matters only if it differs from the ratio of the sizes, and the corners are not aligned.
    kept = [
        None if scale is None or any(flags) or scale * a == c else scale
        for scale, a, c in zip(scales, old, sizes, strict=True)
    ]
    if tuple(sizes) == old and not any(kept):
        return x
    return b.keep(op, x, list(sizes), *flags, *kept)


@decomposition(aten.upsample_nearest1d.default)
def _nearest_1d(x: Tensor, sizes: Sequence[int], scale: float | None) -> Tensor:
    y: Tensor = _NEAREST(x.unsqueeze(2), [1, *sizes], None, scale)
    return y.squeeze(2)


@decomposition(aten.upsample_linear1d.default)
def _linear_1d(x: Tensor, sizes: Sequence[int], align_corners: bool, scale: float | None) -> Tensor:
    y: Tensor = _BILINEAR(x.unsqueeze(2), [1, *sizes], align_corners, None, scale)
    return y.squeeze(2)


@reducer(*(packet.default for packet in _GATHERED + _FILTERED), with_operator=True)
def _by_axis(op: OpOverload, b: CoreBuilder, x: Node, sizes: Sequence[int], *args: float | None) -> Node | None:
    """These filters are separable and linear, so resizing an identity matrix shows each axis's weights."""
    has_corners = op.overloadpacket in _FILTERED
    if has_corners and not dtype_of(x).is_floating_point:
        return None
    flags, scales = args[: int(has_corners)], args[int(has_corners) :]
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True)):
        dim, count = axis + 2, shape_of(x)[axis + 2]
        only = [i == axis for i in range(len(sizes))]
        probe = torch.eye(count).reshape(1, count, *(count if own else 1 for own in only))
        probe = probe.expand(1, count, *(count if own else 2 for own in only))
        resized = op(probe, [size if own else 2 for own in only], *flags, *(scale if own else None for own in only))
        assert isinstance(resized, Tensor)
        weights = resized[0].movedim(axis + 1, 0).reshape(size, count, -1)[:, :, 0]
        if not has_corners:
            x = b(aten.index_select.default, x, dim, b.constant(weights.argmax(1)))
        elif size != count or not weights.equal(torch.eye(count)):
            filtered = b(aten.linear.default, b(aten.transpose.int, x, dim, -1), b.constant(weights.contiguous()))
            x = b(aten.transpose.int, filtered, dim, -1)
    return x


@reducer(*(packet.vec for packet in _GATHERED + _FILTERED + _NATIVE), with_operator=True)
def _from_scales(op: OpOverload, b: CoreBuilder, x: Node, sizes: Argument, *args: Argument) -> Node:
    """The `.vec` spelling gives either sizes or scales."""
    *flags, scales = args
    if factors := cast(Sequence[float], scales or ()):
        sizes = [math.floor(extent * factor) for extent, factor in zip(shape_of(x)[2:], factors, strict=True)]
    return b(op.overloadpacket.default, x, sizes, *flags, *factors)


@reducer(aten.grid_sampler_2d.default)
def _grid_sample(b: CoreBuilder, x: Node, grid: Node, *options: int) -> Node | None:
    """Positions that are known only at run time need floats, so a quantized program leaves it whole to the CPU."""
    is_fixed = constant_of(grid) is not None
    return cast(Node, b.decompose(aten.grid_sampler_2d.default, None, (x, grid, *options), {})) if is_fixed else None


float_expansion(aten.grid_sampler_2d.default)(decomposition_table[aten.grid_sampler_2d.default])
