"""Kernels that copy elements to places that are known when the firmware is written."""

from collections.abc import Sequence
from dataclasses import replace

from exir_firmware.plain.kernels.formula import copy
from exir_firmware.plain.kernels.kernel import Binding, Kernel
from exir_firmware.plain.views import View


def _window(x: View, axis: int, start: int | None, end: int | None, step: int) -> View:
    taken = range(x.shape[axis])[start:end:step]
    return x.narrowed(axis, taken.start, len(taken), step)


def _slice_scatter(
    x: View, part: View, axis: int, start: int | None, end: int | None, step: int, out: View
) -> list[Kernel]:
    return [copy(x, out), copy(part, _window(out, axis, start, end, step))]


def _cat(parts: Sequence[View], axis: int, out: View) -> list[Kernel]:
    copies, start = [], 0
    for part in (part for part in parts if part.count):
        copies.append(copy(part, out.narrowed(axis, start, part.shape[axis])))
        start += part.shape[axis]
    return copies


def _pad(x: View, amounts: Sequence[int], value: float, out: View) -> list[Kernel]:
    """The amounts are pairs, from the last axis back. A negative one cuts."""
    inner = out
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        count = max(x.shape[-back] + min(before, 0) + min(after, 0), 0)
        x, inner = x.narrowed(-back, max(-before, 0), count), inner.narrowed(-back, max(before, 0), count)
    return [copy(value, out), copy(x, inner)]


def _flip(x: View, axes: Sequence[int], out: View) -> list[Kernel]:
    for axis in axes if x.shape else ():
        x = x.narrowed(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return [copy(x, out)]


def _strided(x: View, strides: Sequence[int], out: View) -> list[Kernel]:
    """Fills `out` with the elements that those strides reach from the first of `x`."""
    return [copy(replace(x, shape=out.shape, strides=tuple(strides)), out)]


def _as_strided(x: View, _shape: object, strides: Sequence[int], offset: int | None, out: View) -> list[Kernel]:
    return _strided(x.reshaped([x.count]).narrowed(0, offset or 0, 1), strides, out)


def _diagonal(x: View, offset: int, rows: int, columns: int, out: View) -> list[Kernel]:
    corner = x.selected({rows: str(max(-offset, 0)), columns: str(max(offset, 0))})
    return _strided(corner, [*corner.strides, x.strides[rows] + x.strides[columns]], out)


def _unfold(x: View, axis: int, _size: int, step: int, out: View) -> list[Kernel]:
    return _strided(x, [*x.narrowed(axis, 0, 1, step).strides, x.strides[axis]] if x.shape else [0], out)


KERNELS: dict[str, Binding] = {
    "_to_copy.out": lambda x, _blocking, _format, out: [copy(x, out)],
    "clone.out": lambda x, _format, out: [copy(x, out)],
    "copy_": lambda target, source, _blocking: [copy(source, target)],
    "expand_copy.out": lambda x, _shape, _implicit, out: [copy(x, out)],
    "permute_copy.out": lambda x, order, out: [copy(x.permuted(order), out)],
    "view_copy.out": lambda x, _shape, out: [copy(x.reshaped(out.shape), out)],
    "slice_copy.Tensor_out": lambda x, axis, start, end, step, out: [copy(_window(x, axis, start, end, step), out)],
    "slice_scatter.out": _slice_scatter,
    "cat.out": _cat,
    "constant_pad_nd.out": _pad,
    "flip.out": _flip,
    "as_strided_copy.out": _as_strided,
    "diagonal_copy.out": _diagonal,
    "unfold_copy.out": _unfold,
    "full.out": lambda _shape, value, out: [copy(value, out)],
    "scalar_tensor.out": lambda value, out: [copy(value, out)],
    "arange.out": lambda _end, out: [Kernel("arange", out=out)],
}
