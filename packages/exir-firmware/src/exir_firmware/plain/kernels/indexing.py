"""Kernels that read or write at positions which a tensor gives. They check each position."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from exir_firmware.plain.kernels.formula import SUM, common_type, copy
from exir_firmware.plain.kernels.kernel import Binding, Kernel, Unsupported
from exir_firmware.plain.views import View, counters

_Move: TypeAlias = Callable[[View | float, View], Kernel]
"""Writes a value to a view, or adds it there."""


def _add(x: View | float, out: View) -> Kernel:
    return SUM.into(out, a=out, b=x)


def _is_mask(index: View) -> bool:
    return index.dtype.dtype_name in ("bool", "uint8")


class _Rows:
    """The parts of `x` that indices on some of its axes name together, as in `x[:, i, j]`."""

    def __init__(self, x: View, indices: Mapping[int, View]) -> None:
        self._x, self._indices, axes = x, indices, sorted(indices)
        positions = np.broadcast_shapes(*(index.shape for index in indices.values()))
        self._counters = counters("n", positions)
        self.row = x.selected({axis: f"row{axis}" for axis in axes})
        # The indices' axes take the place of those that they index if these are neighbours, and else come first.
        self._first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self._shape = [*self.row.shape[: self._first], *positions, *self.row.shape[self._first :]]

    def counterpart(self, rows: View) -> View:
        """What belongs to one `row` in a tensor that has them all."""
        return rows.broadcast(self._shape).selected(dict(enumerate(self._counters, self._first)))

    def each(self, body: Kernel, counts_from_end: bool) -> Kernel:
        return _indexed(self._x, self._indices, self._counters, body, counts_from_end)


def _indexed(
    x: View, indices: Mapping[int, View], loops: Mapping[str, int], body: Kernel, counts_from_end: bool = False
) -> Kernel:
    positions = {axis: index.broadcast(list(loops.values())).at(*loops) for axis, index in indices.items()}
    return Kernel("indexed", x=x, loops=loops, positions=positions, body=body, counts_from_end=counts_from_end)


def _given(indices: Sequence[View | None]) -> dict[int, View]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(map(_is_mask, given.values())):
        raise Unsupported("unless its indices are positions, or it writes where one mask holds")
    return given


def _index(x: View, indices: Sequence[View | None], out: View) -> list[Kernel]:
    rows = _Rows(x, _given(indices))
    return [rows.each(copy(rows.row, rows.counterpart(out)), counts_from_end=True)]


def _index_select(x: View, axis: int, index: View, out: View) -> list[Kernel]:
    x = x.with_an_axis()
    rows = _Rows(x, {axis % len(x.shape): index.reshaped([index.count])})
    return [rows.each(copy(rows.row, rows.counterpart(out)), counts_from_end=False)]


def _put(
    x: View, indices: Sequence[View | None], values: View, accumulate: bool, counts_from_end: bool = False
) -> list[Kernel]:
    """Writes to `x` in place. Of ExecuTorch's two kernels, only the one that copies takes negative positions."""
    move = _add if accumulate else copy
    if indices and (mask := indices[-1]) and _is_mask(mask) and not any(indices[:-1]):
        return [_put_where(x, len(indices) - 1, mask, values, move)]
    rows = _Rows(x, _given(indices))
    return [rows.each(move(rows.counterpart(values), rows.row), counts_from_end)]


def _put_where(x: View, axis: int, mask: View, values: View, move: _Move, may_leave_values: bool = False) -> Kernel:
    """Writes the next of the values wherever the mask, which starts at that axis, holds."""
    loops = counters("n", mask.shape)
    row = x.selected(dict(enumerate(loops, axis)))
    place = axis - len(row.shape) - 1  # that of the values' axis for the mask, from the end
    count = values.shape[place] if len(values.shape) >= -place else 1
    source = values.broadcast([*row.shape[:axis], count, *row.shape[axis:]]).selected({axis: "taken"})
    least, most = (0, count) if may_leave_values else (0, mask.count) if count == 1 else (count, count)
    return Kernel("masked", loops=loops, holds=mask.at(*loops), body=move(source, row), least=least, most=most)


def _index_put(x: View, indices: Sequence[View | None], values: View, accumulate: bool, out: View) -> list[Kernel]:
    return [copy(x, out), *_put(out, indices, values, accumulate, counts_from_end=True)]


def _masked_scatter(x: View, mask: View, values: View, out: View) -> list[Kernel]:
    mask, values = mask.broadcast(out.shape), values.reshaped([values.count])
    return [copy(x, out), _put_where(out, 0, mask, values, copy, may_leave_values=True)]


def _along(x: View, axis: int, index: View, other: View | float, move: Callable[..., Kernel]) -> Kernel:
    """Calls `move` with each element of `x` that the index names along the axis, and with its counterpart."""
    x, index = x.with_an_axis(), index.with_an_axis()
    axis, loops = axis % len(x.shape), counters("n", index.shape)
    here = dict(enumerate(loops))
    counterpart = other.with_an_axis().selected(here) if isinstance(other, View) else other
    return _indexed(x, {axis: index}, loops, move(x.selected(here | {axis: f"row{axis}"}), counterpart))


def _scatter(move: _Move, x: View, axis: int, index: View, source: View | float, out: View) -> list[Kernel]:
    writes = [_along(out, axis, index, source, lambda element, value: move(value, element))] if index.count else []
    return [copy(x, out), *writes]


def _bucketize(x: View, boundaries: View, _is_int32: bool, is_right: bool, out: View) -> list[Kernel]:
    dtype = common_type(x, boundaries)
    return [Kernel("bucketize", x=x, boundaries=boundaries, dtype=dtype, is_right=is_right, out=out)]


KERNELS: dict[str, Binding] = {
    "index.Tensor_out": _index,
    "index_select.out": _index_select,
    "index_put_": _put,
    "index_put.out": _index_put,
    "masked_scatter.out": _masked_scatter,
    "gather.out": lambda x, axis, index, _is_sparse, out: [_along(x, axis, index, out, copy)],
    "scatter.src_out": partial(_scatter, copy),
    "scatter.value_out": partial(_scatter, copy),
    "scatter_add.out": partial(_scatter, _add),
    "bucketize.Tensor_out": _bucketize,
}
