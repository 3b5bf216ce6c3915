"""Progress on standard error: a live bar on a terminal, else a line for each stage."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import rich.console
import rich.progress
import torch

from tosac.inputs import Samples


class Progress:
    """A display of progress. This base class shows nothing."""

    def stage(self, text: str) -> None:
        pass

    def advance(self, text: str, done: float | None) -> None:
        pass


@dataclass
class _Lines(Progress):
    """Progress as one line for each stage."""

    shown: set[str] = field(default_factory=set)

    def stage(self, text: str) -> None:
        if text not in self.shown:
            print(text, file=sys.stderr)
        self.shown.add(text)


@dataclass
class _Bar(Progress):
    """Progress as a live bar."""

    display: rich.progress.Progress

    def stage(self, text: str) -> None:
        for task in self.display.task_ids:
            self.display.remove_task(task)
        self.display.add_task(text, total=None)

    def advance(self, text: str, done: float | None) -> None:
        total = None if done is None else 1
        self.display.update(self.display.task_ids[0], description=text, total=total, completed=done or 0)


@dataclass(frozen=True)
class Tracked:
    """Samples that move the bar as they are read."""

    samples: Samples
    progress: Progress

    @property
    def notes(self) -> list[str]:
        return self.samples.notes

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for count, sample in enumerate(self.samples, 1):
            self.progress.advance(f"Reading {self.samples.purpose} sample {count}", self.samples.done)
            yield sample


@contextmanager
def show_progress(enabled: bool | None) -> Iterator[Progress]:
    """Opens the display of progress. With None, it shows only on a terminal."""
    console = rich.console.Console(stderr=True)
    if enabled is False or not (console.is_terminal or console.is_jupyter):
        yield _Lines() if enabled else Progress()
        return
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        bar = _Bar(display)
        bar.stage("Starting")
        yield bar
