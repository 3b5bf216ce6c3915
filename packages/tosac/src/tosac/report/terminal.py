"""The report as plain text."""

import io
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tosac.report import summary
from tosac.report.records import Arena, Content

_WIDTH = 120
_BAR_WIDTH = 24
_TIMELINE_WIDTH = 64
_FIGURES_PER_OUTPUT = 5
_LEVELS = " ▁▂▃▄▅▆▇█"


def render_text(report: Content, rows: int | None) -> str:
    return "\n\n".join(filter(None, _sections(report, rows)))


def _sections(report: Content, rows: int | None) -> Iterator[str]:
    yield _table("", list(summary.overview(report)))
    yield _table("Bytes to reserve", [(name, f"{count:,}") for name, count in summary.reservations(report)], {1})
    # A fall-back is never left out, except where every operator is one and there is nothing to explain.
    listed = [
        (layer.name, layer.operator, layer.source, summary.place(layer), layer.reason)
        for layer in report.operators
        if rows is None or (summary.is_left_on_cpu(report, layer) and report.target != "portable")
    ]
    yield _table("Where each operator runs" if rows is None else "Left on the CPU", listed)
    slowest = summary.slowest(report)
    bars = [(s.name, s.operator, f"{s.cycles:,}", "█" * (_BAR_WIDTH * s.cycles // slowest[0].cycles)) for s in slowest]
    yield _table("Cycles by layer", bars, {2}, rows)
    yield _table("CPU kernels: calls and elements", summary.cpu_kernels(report), {1, 2}, rows)
    yield _table("Operators with more bits, by reason", summary.reasons_for_widths(report), {0}, rows)
    yield _table("Widths", [(w.name, w.operator, w.width, w.reason) for w in report.widths if rows is None])
    figures = list(summary.accuracy(report, rows))
    yield _table(f"Accuracy {summary.measured_on(report)}", figures, {2}, rows and rows * _FIGURES_PER_OUTPUT)
    changed = summary.changed_samples(report)
    yield _table("Changed samples: the label, the float model's class, and the program's", changed, limit=rows)
    yield _table("Saturated values, and the SQNR that clipping leaves", summary.saturation(report), {2, 3}, rows)
    errors = [
        (e.name, e.operator, f"{e.bits} bits", *map(summary.decibels, (e.added_db, e.sqnr_db)))
        for e in report.layer_errors
    ]
    yield _table(
        "Error by layer: the SQNR that it alone leaves the results, and that of its output", errors, {2, 3, 4}, rows
    )
    if rows is None:
        yield _table("Arenas over time", [(a.name, summary.size(a.size), _timeline(a)) for a in report.arenas], {1})


def _timeline(arena: Arena) -> str:
    """The bytes in use at each step, or the most of them over a few steps."""
    changes = [0] * (arena.steps + 1)
    for block in arena.blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    columns = min(arena.steps, _TIMELINE_WIDTH)
    peaks = [0] * columns
    for step, in_use in enumerate(accumulate(changes[:-1])):
        column = step * columns // arena.steps
        peaks[column] = max(peaks[column], in_use)
    return "".join(_LEVELS[min(8, -(-8 * peak // max(arena.size, 1)))] for peak in peaks)


def _table(title: str, rows: Sequence[Sequence[str]], numeric: set[int] | None = None, limit: int | None = None) -> str:
    shown = rows[:limit]
    if not shown:
        return ""
    table = Table.grid(padding=(0, 2))
    for column in range(len(shown[0])):
        table.add_column(justify="right" if column in (numeric or ()) else "left", overflow="fold")
    for row in shown:
        table.add_row(*(Text(summary.printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False).print(table)
    lines = [("  " if title else "") + line.rstrip() for line in text.getvalue().splitlines()]
    heading = title if len(shown) == len(rows) else f"{title} ({len(shown)} of {len(rows)})"
    return "\n".join([heading, *lines]).strip("\n")
