"""The CPU kernels that plain C has. Each takes the stock kernel's arguments, and gives the stock kernel's bits."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from exir_firmware.names import BAD_INDEX, DIVISION_BY_ZERO
from exir_firmware.plain.loops import View, assign
from exir_firmware.statuses import fail
from exir_schema import ScalarType

Code = list[str]
IN_PLACE = ("aten::index_put_",)


class Unsupported(Exception):
    """This use of a kernel has no plain C."""


def c_float(number: float) -> str:
    """Exactly that float32."""
    if not math.isfinite(single := float(np.float32(number))):
        raise Unsupported("with a constant that is not finite")
    return f"{single.hex()}f"


def _quantize(x: View, scale: float, zero: int, low: int, high: int, _dtype: int, out: View) -> Code:
    if out.dtype.itemsize > 2:
        raise Unsupported("to 32 bits")
    factor = c_float(float(np.float32(1) / np.float32(scale)))
    return assign(out, [x], lambda value: f"nearest({value} * {factor}, {low}, {high}, {zero})")


def _dequantize(x: View, scale: float, zero: int, *rest: View) -> Code:
    return assign(rest[-1], [x], lambda value: f"(float)((int32_t){value} - {zero}) * {c_float(scale)}")


def _cast(x: View, out: View) -> Code:
    if out.dtype is ScalarType.BOOL and x.dtype != out.dtype:
        return assign(out, [x], "{} != 0".format)
    if "float" in x.dtype.dtype_name and "int" in out.dtype.dtype_name:
        function = f"{x.dtype.dtype_name}_to_int{max(8 * out.dtype.itemsize, 32)}"
        return assign(out, [x], lambda value: f"{function}({value})")
    return assign(out, [x])


def _elementwise(symbol: str, x: View, y: View, *rest: View | int) -> Code:
    """`rest` is the result, after the factor that `add` and `sub` take."""
    *factor, out = rest
    assert isinstance(out, View)
    if factor not in ([], [1]) or x.dtype != y.dtype:
        raise Unsupported("with an alpha, or with operands of different types")
    wraps = symbol in "+-*" and "int" in x.dtype.dtype_name  # C leaves a signed overflow undefined
    if symbol in "+-*" and x.dtype is ScalarType.BOOL:
        raise Unsupported("on truth values")
    unsigned = f"(uint{max(8 * x.dtype.itemsize, 32)}_t)" * wraps
    return assign(out, [x, y], lambda a, b: f"{unsigned}{a} {symbol} {unsigned}{b}")


def _divide(x: View, y: View, mode: str | None, out: View) -> Code:
    """As for the position in a ring."""
    if "int" not in out.dtype.dtype_name or mode != "floor":
        raise Unsupported("unless it floors a quotient of integers")
    count = math.prod(y.shape) if math.prod(out.shape) else 0
    check = [f"for (size_t n = 0; n < {count}; n++)", f"    if ({y.element('n')} == 0) {fail(DIVISION_BY_ZERO)}"]
    return [*check * bool(count), *assign(out, [x, y], "floored_quotient({}, {})".format)]


def _any(x: View, axes: Sequence[int] | None, _keeps: bool, out: View) -> Code:
    """As for the rows that a mask hides whole."""
    reduced = range(len(x.shape)) if axes is None else [axis % max(len(x.shape), 1) for axis in axes]
    kept = [1 if axis in reduced else extent for axis, extent in enumerate(x.shape)]
    result = View.whole(out.address, out.buffer, out.dtype, kept).broadcast(x.shape)
    return [*assign(out, [], lambda: "0"), *assign(result, [result, x], "{} || {}".format)]


def _window(x: View, axis: int, start: int | None, end: int | None, step: int) -> View:
    taken = range(x.shape[axis])[start:end:step]
    return x.narrowed(axis, taken.start, len(taken), step)


def _slice_scatter(x: View, part: View, axis: int, start: int | None, end: int | None, step: int, out: View) -> Code:
    return [*_cast(x, out), *_cast(part, _window(out, axis, start, end, step))]


def _cat(parts: Sequence[View], axis: int, out: View) -> Code:
    code, start = Code(), 0
    for part in (part for part in parts if 0 not in part.shape):
        code += _cast(part, out.narrowed(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return code


def _for_each_row(index: View, extent: int, body: Code, wraps: bool) -> Code:
    """`body` sees the position `n` in the index, and the `row` that stands there."""
    return [
        f"for (size_t n = 0; n < {math.prod(index.shape)}; n++) {{",
        f"    int64_t index = {index.element('n')};",
        *[f"    if (index < 0) index += {extent};"] * wraps,
        f"    if (index < 0 || index >= {extent}) {fail(BAD_INDEX)}",
        "    const size_t row = (size_t)index;",
        "    (void)row;",
        *(f"    {line}" for line in body),
        "}",
    ]


def _index_select(x: View, axis: int, index: View, out: View) -> Code:
    if not x.shape:
        raise Unsupported("on a scalar")
    return _for_each_row(index, x.shape[axis], _cast(x.narrowed(axis, "row", 1), out.narrowed(axis, "n", 1)), False)


def _put_rows(x: View, indices: Sequence[View | None], rows: View, accumulate: bool, wraps: bool = False) -> Code:
    """Of ExecuTorch's two kernels, only the one that copies takes negative positions."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if accumulate or len(given) != 1 or len(given[0][1].shape) != 1 or given[0][1].dtype.itemsize < 4:
        raise Unsupported("unless it assigns the rows that one list of integers names")
    ((axis, index),) = given
    rows = rows.broadcast([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])
    return _for_each_row(index, x.shape[axis], _cast(rows.narrowed(axis, "n", 1), x.narrowed(axis, "row", 1)), wraps)


_SYMBOLS = {"add.out": "+", "sub.out": "-", "mul.out": "*", "logical_and.out": "&&", "logical_or.out": "||"}
_SYMBOLS |= {"eq.Tensor_out": "==", "ne.Tensor_out": "!=", "lt.Tensor_out": "<", "le.Tensor_out": "<="}
_SYMBOLS |= {"gt.Tensor_out": ">", "ge.Tensor_out": ">="}

KERNELS: dict[str, Callable[..., Code]] = {
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
    "aten::_to_copy.out": lambda x, _blocking, _format, out: _cast(x, out),
    "aten::copy_": lambda target, source, _blocking: _cast(source, target),
    "aten::expand_copy.out": lambda x, _shape, _implicit, out: _cast(x, out),
    "aten::permute_copy.out": lambda x, order, out: _cast(x.permuted(order), out),
    "aten::slice_copy.Tensor_out": lambda x, axis, start, end, step, out: _cast(
        _window(x, axis, start, end, step), out
    ),
    "aten::slice_scatter.out": _slice_scatter,
    "aten::cat.out": _cat,
    "aten::index_select.out": _index_select,
    "aten::index_put_": _put_rows,
    "aten::index_put.out": lambda x, at, rows, adds, out: [*_cast(x, out), *_put_rows(out, at, rows, adds, True)],
    "aten::div.out_mode": _divide,
    "aten::any.dims_out": _any,
    "aten::logical_not.out": lambda x, out: assign(out, [x], "!{}".format),
    "aten::where.self_out": lambda condition, x, y, out: assign(out, [condition, x, y], "{} ? {} : {}".format),
    **{f"aten::{name}": partial(_elementwise, symbol) for name, symbol in _SYMBOLS.items()},
}
