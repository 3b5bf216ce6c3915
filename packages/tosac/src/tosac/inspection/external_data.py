"""The inspection of a `.ptd` file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from exir_schema import ExternalData, summarize_external_data
from tosac.inspection.result import Inspection, section, tensor_type


@dataclass(frozen=True)
class Entry:
    """One tensor or blob of a `.ptd` file."""

    key: str
    size: int
    dtype: str | None = None  # None for a delegate's opaque data.
    shape: list[int] | None = None
    dim_order: list[int] | None = None


@dataclass(frozen=True)
class ExternalDataInspection(Inspection):
    """What is inside a `.ptd` file."""

    entries: list[Entry]

    def details(self) -> Iterator[str]:
        lines = (f"{e.key}: {tensor_type(e.dtype or 'blob', e.shape)}, {e.size:,} bytes" for e in self.entries)
        yield from section("Entries", lines)


def inspect_external_data(path: Path) -> ExternalDataInspection:
    summary = summarize_external_data(path)
    entries = [_entry(key, entry) for key, entry in summary.entries.items()]
    return ExternalDataInspection(".ptd", summary.size, summary.spending, [], entries)


def _entry(key: str, entry: ExternalData) -> Entry:
    if (layout := entry.layout) is None:
        return Entry(key, len(entry.data))
    return Entry(key, len(entry.data), layout.scalar_type.dtype_name, layout.sizes, layout.dim_order)
