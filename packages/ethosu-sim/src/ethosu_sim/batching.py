"""Runs of nearly equal operations, executed at once. This changes no result: it only saves time in Python.

The U55 has no instruction for a transpose or for a product of two feature maps. Vela writes a transpose as one copy
for each row, and a product as a MUL and a REDUCE_SUM for each column: thousands of operations that differ only in
their base addresses. Such a run becomes one kernel whose feature maps have a leading axis of repeats.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ethosu_sim.arrays import Array, blas_type
from ethosu_sim.decoding import decode
from ethosu_sim.decoding.common import Repeat
from ethosu_sim.errors import SimulatorError
from ethosu_sim.memory import apart
from ethosu_sim.stream.registers import BASES, Issue
from ethosu_sim.units.elementwise import Elementwise
from ethosu_sim.units.feature_map import Operand, Stored
from ethosu_sim.units.kernel import Kernel
from ethosu_sim.units.pooling import Pooling
from ethosu_sim.units.state import State

_LOOKAHEAD = 4096
_SHORTEST = 3
# The last two may still be running when the next command starts, so the check for missing waits needs them singly.
_LEFT_SINGLE = 2
_MOST_ELEMENTS = 1 << 22


def batched(issues: Iterator[Issue]) -> Iterator[tuple[Issue, Kernel | None]]:
    """Each issue with None, or the first of a run with the kernel that does the whole run."""
    while window := list(itertools.islice(issues, _LOOKAHEAD)):
        position, tried_until = 0, 0
        while position < len(window):
            kernel, length = None, 1
            for period in (1, 2) if position >= tried_until else ():
                count = _repeats(window, position, period) - _LEFT_SINGLE // period
                if count >= _SHORTEST:
                    kernel, count = _merge(window[position : position + 2 * period], count)
                    length, tried_until = (count * period, 0) if kernel else (1, position + count * period)
                    break
            yield window[position], kernel
            position += length


def _steps(a: Issue, b: Issue) -> tuple[int, ...] | None:
    """How far each base moves from one to the other, if nothing else changes."""
    moving = -len(BASES)
    if (a.code, a.value) != (b.code, b.value) or a.registers[:moving] != b.registers[:moving]:
        return None
    return tuple(after - before for before, after in zip(a.registers[moving:], b.registers[moving:], strict=True))


def _repeats(window: Sequence[Issue], start: int, period: int) -> int:
    """How often the `period` operations from `start` occur in a row, with their bases moving evenly."""
    if window[start].name not in (("POOL", "ELEMENTWISE") if period == 1 else ("ELEMENTWISE",)):
        return 0
    first: dict[int, tuple[int, ...]] = {}
    for end in range(start + period, len(window)):
        steps = _steps(window[end - period], window[end])
        if steps is None or first.setdefault(end % period, steps) != steps:
            return (end - start) // period
    return (len(window) - start) // period


def _merge(issues: Sequence[Issue], count: int) -> tuple[Kernel | None, int]:
    """One kernel for up to `count` repeats, and how many it covers. `issues` holds the first two repeats."""
    period = len(issues) // 2

    def repeated(index: int, count: int) -> Kernel:
        first, second = issues[index], issues[index + period]
        steps = {base.partition("_")[0]: second[base] - first[base] for base in BASES if first.is_set(base)}
        kernel = decode(first, Repeat(count, steps))
        assert isinstance(kernel, Kernel)
        return kernel

    try:
        size = sum(span.size for span in repeated(period - 1, 1).writes)
        count = min(count, max(_MOST_ELEMENTS // max(size, 1), 1))
        kernel: Kernel | None = repeated(0, count)
        if kernel and period == 2:
            kernel = _dot_products(repeated(0, 1), kernel, repeated(1, count))
    except SimulatorError:  # decoding them one by one will say what is wrong
        return None, count
    return kernel if kernel is not None and _is_independent(kernel) else None, count


def _is_independent(kernel: Kernel) -> bool:
    """Whether the order of the repeats cannot matter: none reads what another writes, and none overwrites another."""
    sources = [operand.source for operand in kernel.operands]
    if kernel.start != "reset" or not kernel.writes or not all(source.spans for source in sources):
        return False
    return len(kernel.writes) == 1 and kernel.writes[0].is_one_to_one and apart(kernel.reads, kernel.writes)


@dataclass(frozen=True)
class _DotProducts:
    """A MUL and the REDUCE_SUM of its result. `rows` is the same in all repeats; `columns` has one pixel a row."""

    rows: Operand
    columns: Operand

    @property
    def operands(self) -> list[Operand]:
        return [self.rows, self.columns]

    def compute(self, state: State) -> tuple[Array, int]:
        rows = self.rows.source.read(state)[0]
        dtype = blas_type(peak := rows.shape[2] * self.rows.peak * self.columns.peak)
        columns = self.columns.centred(state, dtype)[:, :, 0].transpose(1, 2, 0)
        sums = (rows.astype(dtype) - self.rows.zero_point) @ columns
        return sums.transpose(2, 0, 1)[..., None].astype(np.int64), peak


def _dot_products(once: Kernel, multiply: Kernel, total: Kernel) -> Kernel | None:
    """The products need not be stored: the pair that follows the run overwrites them."""
    unit, products, pool = multiply.unit, multiply.output, total.unit
    if not (isinstance(unit, Elementwise) and unit.function == "MUL" and products and isinstance(pool, Pooling)):
        return None
    rows, columns = unit.operands
    between = list(products.target.spans)
    is_plain = (
        products.is_plain(unit.peak)
        and all(scale.changes_nothing(unit.peak) for scale in unit.scales)
        and (pool.function, pool.window.is_one_pixel, pool.ifm.zero_point) == ("REDUCE_SUM", True, 0)
        and between == list(pool.ifm.source.spans)
        and all(span.strides[0] == 0 for span in (*between, *rows.source.spans))
        and apart(multiply.reads + total.writes + (total.output.reads if total.output else []), between)
    )
    if not (is_plain and between and isinstance(rows.source, Stored) and isinstance(columns.source, Stored)):
        return None
    if rows.source.shape != unit.shape or columns.source.shape != (*unit.shape[:2], 1, unit.shape[3]):
        return None
    return replace(total, unit=_DotProducts(once.operands[0], columns), opening=once)
