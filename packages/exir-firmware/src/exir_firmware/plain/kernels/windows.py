"""Kernels whose every result comes from a few neighbouring pixels: convolutions, pools and resizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from exir_firmware.plain.kernels.kernel import Binding, Kernel, Unsupported
from exir_firmware.plain.numbers import limits
from exir_firmware.plain.views import View, counters

_Numbers: TypeAlias = Sequence[int]
"""One for each spatial axis, or one for all."""


class _Window(NamedTuple):
    """How a window slides along one axis, on which the input has `extent` pixels."""

    extent: int
    size: int
    stride: int
    padding: int
    dilation: int


def _windows(extents: Sequence[int], *numbers: _Numbers) -> list[_Window]:
    columns = (each if len(each) == len(extents) else [*each] * len(extents) for each in numbers)
    return [_Window(*row) for row in zip(extents, *columns, strict=True)]


def _convolve(
    x: View,
    weight: View,
    bias: View | None,
    stride: _Numbers,
    padding: _Numbers,
    dilation: _Numbers,
    is_transposed: bool,
    _output_padding: _Numbers,
    groups: int,
    out: View,
) -> list[Kernel]:
    def grouped(view: View, axis: int) -> View:
        return view.reshaped([*view.shape[:axis], groups, view.shape[axis] // groups, *view.shape[axis + 1 :]])

    kernel = Kernel(
        "convolution",
        x=grouped(x, 1),
        weight=grouped(weight, 0),
        bias=bias and grouped(bias, 0),
        windows=_windows(x.shape[2:], weight.shape[2:], stride, padding, dilation),
        is_transposed=is_transposed,
        pixel=counters("o", out.shape[2:]),
        out=grouped(out, 1),
    )
    return [kernel]


def _on_planes(template: str, x: View, out: View, **operands: object) -> list[Kernel]:
    return [Kernel(template, x=_planes(x), out=_planes(out), **operands)]


def _planes(x: View) -> View:
    return x.reshaped([math.prod(x.shape[:-2]), *x.shape[-2:]])


def _average_pool(
    x: View,
    size: _Numbers,
    stride: _Numbers,
    padding: _Numbers,
    _ceils: bool,
    counts_padding: bool,
    divisor: int | None,
    out: View,
) -> list[Kernel]:
    windows = _windows(x.shape[-2:], size, stride or size, padding, [1])
    return _on_planes("average_pool", x, out, windows=windows, counts_padding=counts_padding, divisor=divisor)


def _max_pool(
    x: View,
    size: _Numbers,
    stride: _Numbers,
    padding: _Numbers,
    dilation: _Numbers,
    _ceils: bool,
    out: View,
    indices: View,
) -> list[Kernel]:
    windows = _windows(x.shape[-2:], size, stride or size, padding, dilation)
    return _on_planes("max_pool", x, out, windows=windows, lowest=limits(x.dtype)[0], indices=_planes(indices))


def _steps(x: View, out: View, factors: Sequence[float] | None, aligns_corners: bool = False) -> list[float]:
    """How many of the input's pixels lie between two of the result's, down and across."""
    sizes = list(zip(x.shape[-2:], out.shape[-2:], strict=True))
    if aligns_corners:
        return [(old - 1) / (new - 1) if new > 1 else 0 for old, new in sizes]
    return [1 / factors[axis] if factors and old != new else old / new for axis, (old, new) in enumerate(sizes)]


def _nearest(x: View, _size: object, factors: Sequence[float] | None, out: View) -> list[Kernel]:
    return _on_planes("resize_nearest", x, out, steps=_steps(x, out, factors))


def _bilinear(x: View, _size: object, aligns_corners: bool, factors: Sequence[float] | None, out: View) -> list[Kernel]:
    steps = _steps(x, out, factors, aligns_corners)
    return _on_planes("resize_bilinear", x, out, steps=steps, centre=0 if aligns_corners else 0.5)


def _grid_sample(x: View, grid: View, mode: int, padding: int, aligns_corners: bool, out: View) -> list[Kernel]:
    if mode > 1:
        raise Unsupported("in bicubic mode")
    options = {"is_nearest": mode == 1, "padding": ("zeros", "border", "reflection")[padding]}
    return [Kernel("grid_sample", x=x, grid=grid, aligns_corners=aligns_corners, out=out, **options)]


KERNELS: dict[str, Binding] = {
    "convolution.out": _convolve,
    "avg_pool2d.out": _average_pool,
    "_adaptive_avg_pool2d.out": lambda x, _size, out: _on_planes("adaptive_pool", x, out),
    "max_pool2d_with_indices.out": _max_pool,
    "grid_sampler_2d.out": _grid_sample,
    "upsample_nearest2d.vec_out": _nearest,
    "upsample_bilinear2d.vec_out": _bilinear,
}
