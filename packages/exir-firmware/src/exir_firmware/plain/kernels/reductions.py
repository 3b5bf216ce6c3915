"""Kernels that go along axes: reductions, running results, softmax and layer norm."""

import math
from collections.abc import Sequence
from functools import partial

from exir_firmware.plain.kernels.formula import MAXIMUM, MINIMUM, PRODUCT, SUM, Formula, copy
from exir_firmware.plain.kernels.kernel import Binding, Kernel
from exir_firmware.plain.numbers import limits
from exir_firmware.plain.views import View
from exir_schema import ScalarType


def _spread(out: View, x: View, axes: Sequence[int] | None) -> View:
    """The result of reducing those axes of `x`, or all, repeated along them."""
    reduced = range(len(x.shape)) if axes is None else [axis % max(len(x.shape), 1) for axis in axes]
    return out.reshaped([1 if axis in reduced else extent for axis, extent in enumerate(x.shape)]).broadcast(x.shape)


def _reduce(step: Formula, first: float, x: View, axes: Sequence[int] | None, out: View) -> list[Kernel]:
    spread = _spread(out, x, axes or None)
    return [copy(first, out), step.into(spread, a=spread, b=x)]


def _any(x: View, axes: Sequence[int] | None, _keeps: bool, out: View) -> list[Kernel]:
    spread = _spread(out, x, axes)
    return [copy(0, out), Formula("a || b").into(spread, ScalarType.BOOL, a=spread, b=x)]


def _mean(x: View, axes: Sequence[int] | None, out: View) -> list[Kernel]:
    return [*_reduce(SUM, 0, x, axes, out), Formula("a / count").into(out, a=out, count=x.count // out.count)]


def _layer_norm(
    x: View, shape: Sequence[int], weight: View | None, bias: View | None, eps: float, out: View, mean: View, rstd: View
) -> list[Kernel]:
    """Its results `mean` and `rstd`, which is one over the deviation, also hold its sums."""
    axes, count = range(-len(shape), 0), math.prod(shape)
    squares = _spread(rstd, x, axes)
    return [
        *_mean(x, axes, mean),
        copy(0, rstd),
        Formula("a + (b - c) * (b - c)").into(squares, a=squares, b=x, c=mean),
        Formula("1 / sqrt{f}(a / count + eps)").into(rstd, a=rstd, count=count, eps=eps),
        Formula("(a - b) * c * weight + bias").into(out, a=x, b=mean, c=rstd, weight=weight or 1, bias=bias or 0),
    ]


def _lines(x: View, axis: int) -> View:
    """The whole tensor with three axes, of which that one is the second."""
    shape = x.with_an_axis().shape
    axis %= len(shape)
    return x.reshaped([math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])


def _extreme(beats: str, x: View, axis: int | None, _keeps: bool, *outs: View) -> list[Kernel]:
    """Finds the first of the greatest or least elements. `outs` are its index, perhaps after its value."""
    lines = x.reshaped([1, x.count, 1]) if axis is None else _lines(x, axis)
    *values, indices = (out.reshaped(lines.shape[::2]) for out in outs)
    return [Kernel("extreme", x=lines, beats=beats, values=next(iter(values), None), indices=indices)]


def _cumsum(x: View, axis: int, _dtype: int | None, out: View) -> list[Kernel]:
    """Adds to each element the one before it, which by then is a sum itself."""
    lines = _lines(out, axis)
    earlier, later = (lines.narrowed(1, first, lines.shape[1] - 1) for first in (0, 1))
    return [copy(x, out), SUM.into(later, a=earlier, b=later)]


def _cummin(x: View, axis: int, values: View, indices: View) -> list[Kernel]:
    return [Kernel("cummin", x=_lines(x, axis), values=_lines(values, axis), indices=_lines(indices, axis))]


def _softmax(is_log: bool, x: View, axis: int, _widens: bool, out: View) -> list[Kernel]:
    return [Kernel("softmax", x=_lines(x, axis), is_log=is_log, out=_lines(out, axis))]


KERNELS: dict[str, Binding] = {
    "sum.IntList_out": lambda x, axes, _keeps, _dtype, out: _reduce(SUM, 0, x, axes, out),
    "mean.out": lambda x, axes, _keeps, _dtype, out: _mean(x, axes, out),
    "prod.out": lambda x, _dtype, out: _reduce(PRODUCT, 1, x, None, out),
    "prod.int_out": lambda x, axis, _keeps, _dtype, out: _reduce(PRODUCT, 1, x, [axis], out),
    "amax.out": lambda x, axes, _keeps, out: _reduce(MAXIMUM, limits(out.dtype)[0], x, axes, out),
    "amin.out": lambda x, axes, _keeps, out: _reduce(MINIMUM, limits(out.dtype)[1], x, axes, out),
    "any.dims_out": _any,
    "argmax.out": partial(_extreme, ">"),
    "argmin.out": partial(_extreme, "<"),
    "max.dim_max": partial(_extreme, ">"),
    "min.dim_min": partial(_extreme, "<"),
    "cumsum.out": _cumsum,
    "cummin.out": _cummin,
    "_softmax.out": partial(_softmax, False),
    "_log_softmax.out": partial(_softmax, True),
    "native_layer_norm.out": _layer_norm,
}
