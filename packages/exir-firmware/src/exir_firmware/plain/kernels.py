"""Chooses the C for each CPU kernel from `templates/kernels`, and binds it to the stock kernel's arguments.

Each gives the stock kernel's bits.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from exir_firmware.plain.views import View
from exir_firmware.rendering import render
from exir_schema import ScalarType

IN_PLACE = ("aten::index_put_",)
_ARITHMETIC = ("+", "-", "*")


class Unsupported(Exception):
    """This use of a kernel has no plain C."""


class Kernel:
    """A template of C with its operands. It is filled in only when firmware is written, not to find a footprint."""

    def __init__(self, template: str, /, **operands: object) -> None:
        self._template, self._operands = template, operands

    def lines(self) -> list[str]:
        return render(f"kernels/{self._template}.c", **self._operands).splitlines()


def c_float(number: float) -> str:
    """The C literal of exactly that float32."""
    if not math.isfinite(single := float(np.float32(number))):
        raise Unsupported("with a constant that is not finite")
    return f"{single.hex()}f"


def _is_integer(x: View) -> bool:
    return "int" in x.dtype.dtype_name


def _working_bits(x: View) -> int:
    return max(8 * x.dtype.itemsize, 32)


def _quantize(x: View, scale: float, zero_point: int, low: int, high: int, _dtype: int, out: View) -> list[Kernel]:
    if out.dtype.itemsize > 2:
        raise Unsupported("to 32 bits")
    factor = c_float(float(np.float32(1) / np.float32(scale)))
    return [Kernel("quantize", x=x, out=out, factor=factor, zero_point=zero_point, low=low, high=high)]


def _dequantize(x: View, scale: float, zero_point: int, *rest: View) -> list[Kernel]:
    return [Kernel("dequantize", x=x, out=rest[-1], scale=c_float(scale), zero_point=zero_point)]


def _copy(x: View, out: View) -> Kernel:
    """Copies `x`, broadcast to the shape of `out` and converted to its type."""
    if x.dtype == out.dtype and out.count and (nest := out.loops_with([x])).run_length:
        return Kernel("copy_runs", nest=nest.over_runs(), run_size=nest.run_length * out.dtype.itemsize)
    if out.dtype is ScalarType.BOOL and x.dtype != out.dtype:
        return Kernel("to_bool", x=x, out=out)
    if "float" in x.dtype.dtype_name and _is_integer(out):
        return Kernel("to_integer", x=x, out=out, bits=_working_bits(out))
    return Kernel("convert", x=x, out=out)


def _elementwise(operator: str, x: View, y: View, *rest: View | int) -> list[Kernel]:
    """Applies one of C's operators. `rest` is the result, after the factor that `add` and `sub` take."""
    *factor, out = rest
    if factor not in ([], [1]) or x.dtype != y.dtype:
        raise Unsupported("with an alpha, or with operands of different types")
    if operator in _ARITHMETIC and x.dtype is ScalarType.BOOL:
        raise Unsupported("on truth values")
    if operator in _ARITHMETIC and _is_integer(x):
        return [Kernel("wrapping", x=x, y=y, out=out, operator=operator, bits=_working_bits(x))]
    return [Kernel("binary", x=x, y=y, out=out, operator=operator)]


def _divide(x: View, y: View, mode: str | None, out: View) -> list[Kernel]:
    if not _is_integer(out) or mode != "floor":
        raise Unsupported("unless it floors a quotient of integers")
    return [Kernel("floor_divide", x=x, y=y, out=out)]


def _any(x: View, axes: Sequence[int] | None, _keeps: bool, out: View) -> list[Kernel]:
    reduced = range(len(x.shape)) if axes is None else [axis % max(len(x.shape), 1) for axis in axes]
    kept = [1 if axis in reduced else extent for axis, extent in enumerate(x.shape)]
    spread = out.reshaped(kept).broadcast(x.shape)
    return [Kernel("any", x=x, out=out, spread=spread)]


def _window(x: View, axis: int, start: int | None, end: int | None, step: int) -> View:
    taken = range(x.shape[axis])[start:end:step]
    return x.narrowed(axis, taken.start, len(taken), step)


def _slice(x: View, axis: int, start: int | None, end: int | None, step: int, out: View) -> list[Kernel]:
    return [_copy(_window(x, axis, start, end, step), out)]


def _slice_scatter(
    x: View, part: View, axis: int, start: int | None, end: int | None, step: int, out: View
) -> list[Kernel]:
    return [_copy(x, out), _copy(part, _window(out, axis, start, end, step))]


def _cat(parts: Sequence[View], axis: int, out: View) -> list[Kernel]:
    copies, start = [], 0
    for part in (part for part in parts if part.count):
        copies.append(_copy(part, out.narrowed(axis, start, part.shape[axis])))
        start += part.shape[axis]
    return copies


def _index_select(x: View, axis: int, index: View, out: View) -> list[Kernel]:
    if not x.shape:
        raise Unsupported("on a scalar")
    copy_row = _copy(x.narrowed(axis, "row", 1), out.narrowed(axis, "n", 1))
    return [Kernel("indexed_rows", index=index, extent=x.shape[axis], copy_row=copy_row, counts_from_end=False)]


def _put_rows(
    x: View, indices: Sequence[View | None], rows: View, accumulate: bool, counts_from_end: bool = False
) -> list[Kernel]:
    """Assigns rows of `x` in place. Of ExecuTorch's two kernels, only the one that copies takes negative positions."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if accumulate or len(given) != 1 or len(given[0][1].shape) != 1 or given[0][1].dtype.itemsize < 4:
        raise Unsupported("unless it assigns the rows that one list of integers names")
    ((axis, index),) = given
    rows = rows.broadcast([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])
    copy_row = _copy(rows.narrowed(axis, "n", 1), x.narrowed(axis, "row", 1))
    return [
        Kernel("indexed_rows", index=index, extent=x.shape[axis], copy_row=copy_row, counts_from_end=counts_from_end)
    ]


def _index_put(x: View, indices: Sequence[View | None], rows: View, accumulate: bool, out: View) -> list[Kernel]:
    return [_copy(x, out), *_put_rows(out, indices, rows, accumulate, counts_from_end=True)]


_OPERATORS = {
    "aten::add.out": "+",
    "aten::sub.out": "-",
    "aten::mul.out": "*",
    "aten::logical_and.out": "&&",
    "aten::logical_or.out": "||",
    "aten::eq.Tensor_out": "==",
    "aten::ne.Tensor_out": "!=",
    "aten::lt.Tensor_out": "<",
    "aten::le.Tensor_out": "<=",
    "aten::gt.Tensor_out": ">",
    "aten::ge.Tensor_out": ">=",
}

KERNELS: dict[str, Callable[..., list[Kernel]]] = {
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
    "aten::_to_copy.out": lambda x, _blocking, _format, out: [_copy(x, out)],
    "aten::copy_": lambda target, source, _blocking: [_copy(source, target)],
    "aten::expand_copy.out": lambda x, _shape, _implicit, out: [_copy(x, out)],
    "aten::permute_copy.out": lambda x, order, out: [_copy(x.permuted(order), out)],
    "aten::view_copy.out": lambda x, _shape, out: [_copy(x.reshaped(out.shape), out)],
    "aten::slice_copy.Tensor_out": _slice,
    "aten::slice_scatter.out": _slice_scatter,
    "aten::cat.out": _cat,
    "aten::index_select.out": _index_select,
    "aten::index_put_": _put_rows,
    "aten::index_put.out": _index_put,
    "aten::div.out_mode": _divide,
    "aten::any.dims_out": _any,
    "aten::logical_not.out": lambda x, out: [Kernel("logical_not", x=x, out=out)],
    "aten::where.self_out": lambda condition, x, y, out: [Kernel("where", condition=condition, x=x, y=y, out=out)],
    **{name: partial(_elementwise, operator) for name, operator in _OPERATORS.items()},
}
