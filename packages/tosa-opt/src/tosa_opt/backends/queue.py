"""Runs several tools at once, on the cores that there are."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeAlias

from tosa_opt.backends.tools import StartedTool

Starter: TypeAlias = Callable[[], AbstractContextManager[StartedTool | None]]

_MOST_BYTES_AT_ONCE = 128 << 20  # of the tools' inputs: a compiler needs several times as much memory
_MOST_STARTED = 32  # each holds open files until its result is taken


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ToolQueue(ExitStack):
    """Starts tools in their order, as cores come free. None of their processes outlives the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.cores = usable_cores()
        self._waiting: dict[Hashable, Starter] = {}
        self._started: dict[Hashable, tuple[StartedTool | None, ExitStack]] = {}

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, key: Hashable, start: Starter) -> None:
        if key not in self._started:
            self._waiting.setdefault(key, start)
        self._start_more()

    def is_pending(self, key: Hashable) -> bool:
        """Whether that tool is running, or waits for others that are. Each call starts those that now can."""
        is_busy = self._start_more()
        tool, _ = self._started.get(key, (None, None))
        return is_busy if key in self._waiting else tool is not None and tool.is_running()

    @contextmanager
    def taken(self, key: Hashable) -> Iterator[None]:
        """Inside, `run_tool` finds that tool's result, if it was started. It is forgotten afterwards."""
        self._waiting.pop(key, None)
        self._start_more()
        with self._started.pop(key, (None, ExitStack()))[1]:
            yield

    def _start_more(self) -> bool:
        """Returns whether any tool is running."""
        running = [tool for tool, _ in self._started.values() if tool and tool.is_running()]
        while self._waiting and len(running) < self.cores and len(self._started) < _MOST_STARTED:
            if sum(len(tool.request) for tool in running) > _MOST_BYTES_AT_ONCE:
                break
            key, own = next(iter(self._waiting)), self.enter_context(ExitStack())
            tool = own.enter_context(self._waiting.pop(key)())
            self._started[key] = tool, own
            running += filter(None, [tool])
        return bool(running)
