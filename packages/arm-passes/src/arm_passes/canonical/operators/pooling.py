"""Reduces every pooling to two-dimensional pooling of a rank-4 tensor, or to a reduction."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument
from torch.nn import functional

from arm_passes.canonical.builder import CoreBuilder, decomposition, reducer
from arm_passes.canonical.resampling import Taps, resampled
from arm_passes.ir.nodes import Operator, aten, is_float, rank_of, shape_of
from arm_passes.ir.operators import AveragePool, Pool

Sides: TypeAlias = list[int]

_FEW_MEANS, _FEW_MAXIMA = 16, 128  # so many windows are each a reduction of their own


@reducer(*Pool.targets, with_operator=True)
def _pool(op: Operator, b: CoreBuilder, *args: Argument) -> Node:
    pool = Pool.bind(op, args)
    x, has_divisor = pool.x, isinstance(pool, AveragePool) and pool.divisor is not None
    is_global = tuple(pool.size) == shape_of(x)[-2:] and not any(pool.padding)
    if isinstance(pool, AveragePool) and is_global and not has_divisor:
        return b(aten.mean.dim, x, [-2, -1], True)
    if max(*pool.size, *pool.stride) == 1 and not has_divisor:
        return x
    image = x if rank_of(x) == 4 else b.reshape(x, [1, *shape_of(x)])
    y = b.keep_call(replace(pool, x=image, stride=pool.stride or pool.size))
    return b.reshape(y, shape_of(y)[-rank_of(x) :])


@decomposition(aten.avg_pool1d.default)
def _average_1d(x: Tensor, kernel: Sides, stride: Sides, padding: Sides, *flags: bool) -> Tensor:
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding]
    return functional.avg_pool2d(x.unsqueeze(-2), *window, *flags).squeeze(-2)


@decomposition(aten.max_pool1d.default)
def _maximum_1d(x: Tensor, kernel: Sides, stride: Sides, padding: Sides, dilation: Sides, ceil_mode: bool) -> Tensor:
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def _planes_then_depth(x: Tensor, planes: Callable[[Tensor], Tensor], depth: Callable[[Tensor], Tensor]) -> Tensor:
    y = planes(x.reshape(1, -1, *x.shape[-2:]))
    return depth(y.reshape(1, -1, x.shape[-3], y.shape[2] * y.shape[3])).reshape(*x.shape[:-3], -1, *y.shape[2:])


@decomposition(aten.avg_pool3d.default)
def _average_3d(
    x: Tensor, kernel: Sides, stride: Sides, padding: Sides, ceil_mode: bool, count_padding: bool, divisor: int | None
) -> Tensor:
    if not x.is_floating_point():  # two steps would round twice
        return cast(Tensor, NotImplemented)
    stride, flags = stride or kernel, (ceil_mode, count_padding)
    return _planes_then_depth(
        x,
        lambda y: functional.avg_pool2d(y, kernel[1:], stride[1:], padding[1:], *flags, divisor),
        lambda y: functional.avg_pool2d(y, [kernel[0], 1], [stride[0], 1], [padding[0], 0], *flags, divisor and 1),
    )


@decomposition(aten.max_pool3d.default)
def _maximum_3d(x: Tensor, kernel: Sides, stride: Sides, padding: Sides, dilation: Sides, ceil_mode: bool) -> Tensor:
    stride = stride or kernel
    return _planes_then_depth(
        x,
        lambda y: torch.max_pool2d(y, kernel[1:], stride[1:], padding[1:], dilation[1:], ceil_mode),
        lambda y: torch.max_pool2d(y, [kernel[0], 1], [stride[0], 1], [padding[0], 0], [dilation[0], 1], ceil_mode),
    )


def _windows(size: int, count: int) -> list[range]:
    return [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]


def _regular(windows: Sequence[range]) -> tuple[int, int] | None:
    """The kernel and the stride that give these windows, if any do."""
    kernel, stride = len(windows[0]), windows[1].start if len(windows) > 1 else 1
    same = stride > 0 and all(window == range(i * stride, i * stride + kernel) for i, window in enumerate(windows))
    return (kernel, stride) if same else None


def _adaptive(average: bool, b: CoreBuilder, x: Node, sizes: Sides) -> Node:
    reduction = aten.mean.dim if average else aten.amax.default
    axes = list(range(rank_of(x) - len(sizes), rank_of(x)))
    if max(sizes) == 1:
        return b(reduction, x, axes, True)
    windows = [_windows(shape_of(x)[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    shapes = [shape for shape in map(_regular, windows) if shape is not None]
    if len(shapes) == len(sizes):
        pool = getattr(aten, f"{'avg' if average else 'max'}_pool{len(sizes)}d").default
        return b(pool, x, *map(list, zip(*shapes, strict=True)))
    # Linear layers need transposes. If the last axis can do without, the others are worth more slices.
    few = _FEW_MEANS * (2 if _repeats(windows[-1]) > 1 else 1)
    for axis, spans in zip(axes, windows, strict=True):
        if len(spans) == shape_of(x)[axis]:
            continue
        if average and axis == axes[-1] and (repeats := _repeats(spans)) > 1:
            *outer, length = shape_of(x)
            rows = b.reshape(x, [*outer[:2], -1, length // repeats])
            means = _along(average, b, rows, rank_of(rows) - 1, spans[: len(spans) // repeats], few)
            x = b.reshape(means, [*outer, len(spans)])
        else:
            x = _along(average, b, x, axis, spans, few if average else _FEW_MAXIMA)
    return x


def _repeats(spans: Sequence[range]) -> int:
    """If many windows are a few that repeat, how often they do. Otherwise 1."""
    repeats = math.gcd(len(spans), spans[-1].stop)
    return repeats if 2 * len(spans) // repeats <= _FEW_MEANS < len(spans) else 1


def _along(average: bool, b: CoreBuilder, x: Node, axis: int, spans: Sequence[range], few: int) -> Node:
    shape, (starts, lengths) = shape_of(x), torch.tensor([(span.start, len(span)) for span in spans]).T
    if len(spans) <= max(few, int(lengths.max())) or not is_float(x):
        reduction = aten.mean.dim if average else aten.amax.default
        parts = [b(reduction, b.slice(x, axis, span.start, span.stop), [axis], True) for span in spans]
        return b(aten.cat.default, parts, axis)
    if average:
        return resampled(b, x, axis, _means(starts, lengths, shape[axis]))
    return _maxima(b, x, axis, starts, lengths)


def _means(starts: Tensor, lengths: Tensor, extent: int) -> Taps:
    width = int(lengths.max())
    firsts = starts.clamp(max=extent - width)
    offsets = (firsts - starts)[:, None] + torch.arange(width)
    return Taps(firsts, ((offsets >= 0) & (offsets < lengths[:, None])) / lengths[:, None].double())


def _maxima(b: CoreBuilder, x: Node, axis: int, starts: Tensor, lengths: Tensor) -> Node:
    """Each window is covered by a few of one length, whose maxima at every position come from doubling the length."""
    covered = 1
    while 2 * covered < lengths.max():
        shift, extent = min(covered, int(lengths.min()) - covered), shape_of(x)[axis]
        if not shift:
            break
        x = b(aten.maximum.default, b.slice(x, axis, 0, extent - shift), b.slice(x, axis, shift, extent))
        covered += shift
    offsets = range(0, int(lengths.max()), covered)
    positions = (starts + (lengths - covered).clamp(max=offset) for offset in offsets)
    taps = [b(aten.index_select.default, x, axis, b.constant(each)) for each in positions]
    return functools.reduce(functools.partial(b, aten.maximum.default), taps)


_ADAPTIVE = [getattr(aten, f"adaptive_avg_pool{rank}d").default for rank in (1, 2, 3)]
_ADAPTIVE += [aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default]
reducer(*_ADAPTIVE)(functools.partial(_adaptive, True))


@reducer(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default, with_operator=True)
def _adaptive_maximum(op: Operator, b: CoreBuilder, x: Node, sizes: Sides) -> list[Node]:
    return [_adaptive(False, b, x, sizes), _indices(b, op, x, sizes)]


_VALUES: dict[Operator, Operator] = {
    aten.max_pool2d_with_indices.default: aten.max_pool2d.default,
    aten.max_pool3d_with_indices.default: aten.max_pool3d.default,
}


@reducer(*_VALUES, with_operator=True)
def _with_indices(op: Operator, b: CoreBuilder, *args: Argument) -> list[Node]:
    return [b.trace(_VALUES[op], *args), _indices(b, op, *args)]


def _indices(b: CoreBuilder, op: Operator, *args: Argument) -> Node:
    """The values come from other operators, so this call of the host's goes if the indices are not used."""
    return b.keep(operator.getitem, b.keep(op, *args), 1)
