"""Interpolation. Nearest and linear resizing of one or two axes are core; the rest is products and gathers."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, decomposition, reducer
from arm_passes.ir.nodes import Operator, aten, dtype_of, shape_of

_NEAREST, _BILINEAR = aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default


def _resize(
    b: CoreBuilder, op: Operator, x: Node, sizes: Sequence[int], flags: list[bool], *scales: float | None
) -> Node:
    old = shape_of(x)[2:]
    # A scale matters only if it differs from the ratio of the sizes, and the corners are not aligned.
    kept = [
        None if scale is None or any(flags) or scale * a == c else scale
        for scale, a, c in zip(scales, old, sizes, strict=True)
    ]
    if tuple(sizes) == old and not any(kept):
        return x
    return b.keep(op, x, list(sizes), *flags, *kept)


reducer(_NEAREST)(lambda b, x, sizes, *scales: _resize(b, _NEAREST, x, sizes, [], *scales))
reducer(_BILINEAR)(lambda b, x, sizes, align, *scales: _resize(b, _BILINEAR, x, sizes, [align], *scales))


@decomposition(aten.upsample_nearest1d.default)
def _nearest_1d(x: Tensor, sizes: Sequence[int], scale: float | None) -> Tensor:
    y: Tensor = _NEAREST(x.unsqueeze(2), [1, *sizes], None, scale)
    return y.squeeze(2)


@decomposition(aten.upsample_linear1d.default)
def _linear_1d(x: Tensor, sizes: Sequence[int], align_corners: bool, scale: float | None) -> Tensor:
    y: Tensor = _BILINEAR(x.unsqueeze(2), [1, *sizes], align_corners, None, scale)
    return y.squeeze(2)


def _by_axis(
    op: Operator, has_corners: bool, b: CoreBuilder, x: Node, sizes: Sequence[int], *args: float | None
) -> Node | None:
    """These filters are separable and linear, so resizing an identity matrix shows each axis's weights."""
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


def _from_scales(
    op: Operator, b: CoreBuilder, x: Node, sizes: Sequence[int] | None, *args: bool | Sequence[float] | None
) -> Node:
    """The `.vec` spelling gives either sizes or scales."""
    *flags, scales = args
    if isinstance(scales, list | tuple):
        return b(
            op, x, [math.floor(a * scale) for a, scale in zip(shape_of(x)[2:], scales, strict=True)], *flags, *scales
        )
    return b(op, x, sizes, *flags)


_GATHERED = [aten.upsample_nearest3d, *(getattr(aten, f"_upsample_nearest_exact{rank}d") for rank in (1, 2, 3))]
_FILTERED = [
    aten.upsample_bicubic2d,
    aten.upsample_trilinear3d,
    aten._upsample_bilinear2d_aa,
    aten._upsample_bicubic2d_aa,
]
for _packet in (*_GATHERED, *_FILTERED):
    reducer(_packet.default)(functools.partial(_by_axis, _packet.default, _packet in _FILTERED))
for _packet in (
    *_GATHERED,
    *_FILTERED,
    aten.upsample_nearest1d,
    aten.upsample_linear1d,
    aten.upsample_nearest2d,
    aten.upsample_bilinear2d,
):
    reducer(_packet.vec)(functools.partial(_from_scales, _packet.default))
