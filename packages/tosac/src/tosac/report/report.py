"""The report that users hold."""

import json
from dataclasses import asdict
from pathlib import Path

from tosac.errors import TosacError
from tosac.output import StrPath, write_file
from tosac.report.page import render_page
from tosac.report.records import Content
from tosac.report.terminal import render_text

FORMAT_VERSION = 1


class Report(Content):
    """What became of a model. It prints as a table, and its fields are the JSON keys of docs/report.md."""

    def to_dict(self) -> dict[str, object]:
        content = asdict(self) | {"layer_errors": [asdict(layer) for layer in self.layer_errors]}
        return {"format_version": FORMAT_VERSION, **json.loads(json.dumps(content))}

    def to_html(self) -> str:
        """The report as one HTML page that loads nothing from elsewhere."""
        return render_page(self)

    def to_text(self, rows: int | None = 5) -> str:
        """The summary and the first `rows` of each list of layers. With None, every operator and the arenas too."""
        return render_text(self, rows)

    def save(self, path: StrPath) -> None:
        """Write JSON or HTML, as the file's suffix says."""
        text = json.dumps(self.to_dict(), indent=2) + "\n" if is_json_report(path) else self.to_html()
        write_file(path, text.encode(errors="replace"))

    def __repr__(self) -> str:
        return self.to_text()


def is_json_report(path: StrPath) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".html", ".htm"):
        raise TosacError(f"Cannot tell the report's format from the name {path}. End it with .json or .html.")
    return suffix == ".json"
