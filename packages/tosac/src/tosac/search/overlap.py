"""Runs the back ends' tools beside each other, and beside the interpreter, on the cores that there are.

All Python runs in one thread. What is done ahead is only what would be done later, and is then remembered, so no result
and no error depends on what finishes first.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from exir_schema import FORWARD
from tosa_opt import Partition, SharedInterpreter, ToolQueue, interpreter_of, samples_for
from tosac import guard
from tosac.errors import TosacError
from tosac.pipeline import Project
from tosac.runtime import sharing_runners
from tosac.search.attempts import Draft
from tosac.search.parts import Part

_POLL_SECONDS = 0.002


class Overlap:
    """The tools of one build, and the work that is done while they run."""

    def __init__(self, tools: ToolQueue) -> None:
        self._tools, self._chores = tools, deque[Iterator[None]]()

    def add(self, draft: Draft, chores: Iterator[None]) -> None:
        """`chores` is work for the meantime, in steps. It need not be finished."""
        if self._tools.cores > 1:
            self._chores.append(chores)
            for part in (part for part in draft.parts if not part.is_translated):
                with part.clock.stage("Compiling delegates"):
                    self._tools.add(part, partial(part.backend.head_start, part.graph, part.budget))

    def translated(self, part: Part) -> Partition:
        while self._tools.is_pending(part) and (self._chores or self._tools.has_waiting):
            if self._chores:
                self._do_a_chore()
            else:
                with part.clock.stage("Compiling delegates"):
                    time.sleep(_POLL_SECONDS)
        with self._tools.taken(part):
            return part.translated()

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
