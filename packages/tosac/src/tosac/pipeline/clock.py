"""Shows and times the stages, and dumps the graph after each pass."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from torch.fx import GraphModule

from tosac.output import write_file
from tosac.progress import Progress


@dataclass
class Clock:
    """Times the stages of a compilation, shows them as progress, and dumps the graph after each pass."""

    display: Progress
    dump_folder: Path | None
    timings: dict[str, float] = field(default_factory=dict)
    label: str = ""
    _passes: int = 0

    def progress(self, text: str) -> None:
        self.display.stage(self.label + text)

    def for_method(self, name: str | None) -> "Clock":
        """A clock that names the method in its progress, and dumps to a folder of that name. Timings are shared."""
        if name is None:
            return self
        folder = self.dump_folder and self.dump_folder / quote(name, safe="").replace(".", "%2E")
        return Clock(self.display, folder, self.timings, label=f"{name}: ")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.progress(name)
        start = time.perf_counter()
        yield
        self._add(name, time.perf_counter() - start)

    def after_pass(self, name: str, seconds: float, module: GraphModule) -> None:
        self._add(name, seconds)
        if self.dump_folder is not None:
            write_file(self.dump_folder / f"{self._passes:02}-{name}.txt", f"{module.graph}\n".encode())
        self._passes += 1

    def _add(self, name: str, seconds: float) -> None:
        self.timings[name] = self.timings.get(name, 0.0) + seconds
