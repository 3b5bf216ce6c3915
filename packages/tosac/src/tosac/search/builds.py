"""Compiles a candidate to a program and its cost. What two candidates have in common is compiled once."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakValueDictionary

from exir_firmware import Footprint, footprint
from exir_schema import Program
from tosa_opt import Estimate, Sample, SharedInterpreter, ToolQueue, interpreter_of
from tosac.build import flash_of
from tosac.guard import about, translated
from tosac.pipeline import Assessment, CompiledParts, Project
from tosac.pipeline.project import Linked
from tosac.search.attempts import Attempt, Draft, attempt, draft
from tosac.search.candidates import Candidate, Choices, Numbers
from tosac.search.overlap import Overlap, interpret_ahead
from tosac.search.parts import Parts


@dataclass(frozen=True, eq=False)
class Build:
    """A compiled candidate and its cost: cycles, RAM, flash and accuracy. Each is worked out when first asked for."""

    builder: "Builder"
    candidate: Candidate
    attempts: Sequence[Attempt]

    @property
    def compiled(self) -> list[CompiledParts]:
        return [each.compiled for each in self.attempts]

    @cached_property
    def linked(self) -> Linked:
        return self.builder.project.link(self.compiled, self.candidate.overlap_io)

    @property
    def program(self) -> Program:
        return self.linked.program

    @property
    def estimates(self) -> list[Estimate]:
        return [each.estimate for method in self.compiled for each in method.partitions if each.estimate]

    @property
    def cycles(self) -> int:
        return sum(each.cycles for each in self.estimates)

    @property
    def sram(self) -> int:
        """The SRAM of the delegates. They share it, so it is the most that any of them needs."""
        return max((each.sram for each in self.estimates), default=0)

    @property
    def scratch(self) -> int:
        return max((each.scratch for each in self.estimates), default=0)

    @property
    def fast_scratch(self) -> int:
        return max((each.fast_scratch for each in self.estimates), default=0)

    @cached_property
    def footprint(self) -> Footprint:
        """The RAM that its firmware needs. Raises `TosacError` if the runtime cannot run the program."""
        runtime, overlap_io = self.builder.project.options.runtime, self.candidate.overlap_io
        with translated():
            return footprint(self.program, runtime, overlap_io, self.scratch, self.fast_scratch)

    @property
    def ram(self) -> int:
        return self.footprint.ram

    @cached_property
    def flash(self) -> int:
        return flash_of(self.program, (each.payload for method in self.compiled for each in method.partitions))

    @cached_property
    def assessments(self) -> Mapping[str, Assessment]:
        self.builder.adopt(self.candidate.numbers)
        return self.builder.project.assess(self.program, self.compiled)

    def sqnr_db(self, methods: Iterable[str] | None = None) -> float:
        """The weakest figure of those methods, or of all."""
        return min(self.assessments[name].measurement.score.weakest_db for name in methods or self.assessments)

    def holds(self, methods: Iterable[str], floor_db: float) -> bool:
        """Whether those methods reach the floor, and lose no more at their task than is allowed."""
        return all(self.assessments[name].measurement.score.holds(floor_db) for name in methods)

    def part(self, methods: Iterable[str]) -> "Build":
        """A program of only those methods, for its cycles and its memory."""
        names = set(methods)
        attempts = [each for each in self.attempts if each.compiled.name in names]
        return self if len(attempts) == len(self.attempts) else replace(self, attempts=attempts)


class Builder:
    """Compiles the candidates of one project."""

    def __init__(self, project: Project) -> None:
        self.project, self._parts = project, Parts()
        self._attempts = WeakValueDictionary[Hashable, Attempt]()
        self._adopted: tuple[Numbers, ...] | None = None
        self._interpreters: list[SharedInterpreter] = []
        """Those of the latest candidate, which are kept from its verification for its measuring."""

    def build(self, candidate: Candidate) -> Build:
        keys = [self._key(candidate, place, choices) for place, choices in enumerate(candidate.methods)]
        found = [self._attempts.get(key) for key in keys]
        with ToolQueue() as tools:
            overlap = Overlap(tools)
            drafts = self._drafts(candidate, [place for place, each in enumerate(found) if each is None], overlap)
            whole = [each or self._attempt(candidate, i, drafts.pop(i), overlap) for i, each in enumerate(found)]
        attempts = []
        for method, each, choices in zip(self.project.methods, whole, candidate.methods, strict=True):
            with about(method.label):
                attempts.append(each.fitted(choices))
        return Build(self, replace(candidate, methods=tuple(each.choices for each in attempts)), attempts)

    def adopt(self, numbers: tuple[Numbers, ...]) -> None:
        """Makes the methods' quantization that of a candidate."""
        if numbers != self._adopted:
            widenings, levels, pools_all = zip(*numbers, strict=True)
            self.project.quantize(widenings, levels, any(pools_all))
            self._adopted = numbers

    @contextmanager
    def experiment(self, build: Build) -> Iterator[None]:
        """For trials of other numbers, which start from the build's. They leave no trace on later candidates."""
        self.adopt(build.candidate.numbers)
        try:
            yield
        finally:
            self._adopted = None

    def _key(self, candidate: Candidate, place: int, choices: Choices) -> Hashable:
        """Methods agree on the encodings between them, so each depends on the numbers of all."""
        return place, replace(choices, room=None), candidate.numbers, candidate.is_proven

    def _drafts(self, candidate: Candidate, places: Sequence[int], overlap: Overlap) -> dict[int, Draft]:
        """Each method's tools run while the next one is lowered."""
        project, options, drafts = self.project, self.project.options, dict[int, Draft]()
        is_likely_measured = not (options.max_ram or options.max_sram or options.max_flash)
        if places:
            self._interpreters = []
        for place in places:
            with about((method := project.methods[place]).label):
                self.adopt(candidate.numbers)
                drafts[place] = own = draft(method, replace(candidate.methods[place], room=None), self._parts)
                chores = interpret_ahead(project, own, self._interpreters, candidate.is_proven, is_likely_measured)
                overlap.add(own, chores)
        return drafts

    def _attempt(self, candidate: Candidate, place: int, first: Draft, overlap: Overlap) -> Attempt:
        def samples_of(compiled: CompiledParts) -> Sequence[Sample | None]:
            with first.method.clock.stage("Verifying delegates"):
                pairs = zip(compiled.lowered.delegates, compiled.partitions, strict=True)
                backend_for = self.project.target.backend_for
                self._interpreters += [interpreter_of(p.graph) for d, p in pairs if backend_for(d.device).needs_proof]
            return self.project.delegate_inputs(compiled, candidate.overlap_io)

        with about(first.method.label):
            found = attempt(first, self._parts, overlap.translated, samples_of if candidate.is_proven else None)
        self._attempts[self._key(candidate, place, found.choices)] = found
        return found
