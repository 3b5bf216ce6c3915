"""Runs the back ends' tools beside each other, and beside the interpreter, on the cores that there are.

All Python runs in one thread. What is done ahead is only what would be done later, and is then remembered, so no result
and no error depends on what finishes first.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

import torch

from exir_schema import FORWARD
from tosa_opt import Partition, SharedInterpreter, StartedTool, interpreter_of, samples_for
from tosac import guard
from tosac.errors import TosacError
from tosac.pipeline import Project
from tosac.runtime import sharing_runners
from tosac.search.attempts import Draft
from tosac.search.parts import Part

_MOST_BYTES_AT_ONCE = 128 << 20  # of the tools' inputs: Vela needs several times as much memory
_MOST_STARTED = 32  # each holds open files until its result is taken
_POLL_SECONDS = 0.002


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Overlap(ExitStack):
    """The tools of one build. None of their processes outlives the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._cores, self._waiting = usable_cores(), deque[Part]()
        self._started: dict[Part, tuple[StartedTool | None, ExitStack]] = {}
        self._chores = deque[Iterator[None]]()

    def add(self, draft: Draft, chores: Iterator[None]) -> None:
        """`chores` is work for the meantime, in steps. It need not be finished."""
        if self._cores > 1:
            self._waiting += draft.parts
            self._chores.append(chores)
            self._start_more()

    def translated(self, part: Part) -> Partition:
        while (part in self._waiting and self._start_more()) or self._is_running(part):
            if self._chores:
                self._do_a_chore()
            elif not self._waiting:
                break
            else:
                with part.clock.stage("Compiling delegates"):
                    time.sleep(_POLL_SECONDS)
            self._start_more()
        self._start_more()
        with self._started.pop(part, (None, ExitStack()))[1]:
            return part.translated()

    def _is_running(self, part: Part) -> bool:
        tool, _ = self._started.get(part, (None, None))
        return tool is not None and tool.is_running()

    def _start_more(self) -> bool:
        """Returns whether any tool is running."""
        running = [tool for tool, _ in self._started.values() if tool and tool.is_running()]
        while self._waiting and len(running) < self._cores and len(self._started) < _MOST_STARTED:
            if sum(len(tool.request) for tool in running) > _MOST_BYTES_AT_ONCE:
                break
            if not (part := self._waiting.popleft()).is_translated and part not in self._started:
                with part.clock.stage("Compiling delegates"):
                    own = self.enter_context(ExitStack())
                    tool = own.enter_context(part.backend.head_start(part.graph, part.budget))
                self._started[part] = tool, own
                running += filter(None, [tool])
        return bool(running)

    def _do_a_chore(self) -> None:
        # The stage whose work it is will meet the same error, and report it.
        with suppress(StopIteration, TosacError), guard.translated(), torch.random.fork_rng(devices=[]):
            return next(self._chores[0])
        self._chores.popleft()


def interpret_ahead(
    project: Project, draft: Draft, held: list[SharedInterpreter], proves: bool, measures: bool
) -> Iterator[None]:
    """Runs the delegates' graphs on what verification and measuring will give them. `held` keeps the results."""
    method, parts = draft.method, draft.parts
    measures = measures and not method.program.states  # the order of the calls would matter
    if not (parts and (proves or measures)):
        return
    interpreters = []
    for part in parts:
        with method.clock.stage("Verifying delegates" if proves else "Measuring accuracy"):
            interpreters.append(interpreter_of(part.graph))
        held.append(interpreters[-1])
        yield
    unfinished = method.compiled(draft.lowered, [Partition(b"", p.graph, p.backend.payload(b"", b"?")) for p in parts])
    unfinished = replace(unfinished, repeats_weights=False)  # there are no payloads yet to share anything
    seen = project.delegate_inputs(unfinished, project.options.overlap_io) if proves else []
    for part, interpreter, own in zip(parts, interpreters, seen, strict=False):
        for sample in samples_for(part.graph, own) if part.backend.needs_proof else ():
            yield
            with method.clock.stage("Verifying delegates"):
                interpreter.run(sample)
    if measures:
        program = project.link_alone(unfinished, project.options.overlap_io)
        (runner,) = sharing_runners(program, {FORWARD: [part.graph for part in parts]}).values()
        for numbered in method.data.for_measuring():
            yield
            if any(each.is_full for each in interpreters):
                return
            with method.clock.stage("Measuring accuracy"):
                runner.run(unfinished.stored(numbered.inputs))
