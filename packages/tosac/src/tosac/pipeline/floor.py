"""Holds the accuracy floor: widens a program that misses it, and coarsens weights only as far as it allows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch.fx import Node

import exir_schema
from arm_passes import origin_of
from arm_passes.accuracy import Refinement, Widening, coarsen_until, widen_together
from arm_passes.checks import Finding, listed
from tosac.errors import TosacError
from tosac.options import Options
from tosac.pipeline.assessment import Assessment
from tosac.pipeline.delegates import Attempt
from tosac.pipeline.groups import Group

# Calibration samples resemble each other more than real inputs resemble them, and the more so the more they vary:
# crops of five photographs differ by 0.5 dB in a typical value's level, and other photographs then cost 2 to 4 dB.
_MARGIN_PER_DIVERSITY, _MOST_MARGIN_DB, _BLIND_MARGIN_DB = 6.0, 12.0, 6.0
_LEAST_MARGIN_DB = 0.5
_RETREAT_DB = 3.0


@dataclass(frozen=True)
class Build:
    """A linked program, and each method's attempt and assessment."""

    program: exir_schema.Program
    memory_warnings: list[str]
    attempts: Mapping[str, Attempt]
    assessments: Mapping[str, Assessment]
    overlap_io: bool

    def weakest_db(self, methods: Iterable[str]) -> float:
        return min(self.assessments[name].measurement.score.weakest_db for name in methods)

    def cycles(self, methods: Iterable[str]) -> int:
        return sum(self.attempts[name].cycles for name in methods)

    def noting(self, methods: Iterable[str], notes: Sequence[str] = (), findings: Sequence[Finding] = ()) -> "Build":
        changed = {name: self.assessments[name] for name in methods}
        changed = {
            k: replace(a, notes=[*a.notes, *notes], findings=[*a.findings, *findings]) for k, a in changed.items()
        }
        return replace(self, assessments={**self.assessments, **changed})


@dataclass(frozen=True)
class Floor:
    """`build` compiles and measures the methods as they are at the time."""

    groups: Sequence[Group]
    options: Options
    build: Callable[[], Build]
    progress: Callable[[str], None]

    def held(self) -> Build:
        """The program to hand over. If it misses the floor, it is the best that was found."""
        build = self.build()
        if any(each.findings for each in build.assessments.values()) and not self.options.accept_loss:
            return build
        doubtful = [group for group in self.groups if self.options.widens and self._is_doubtful(group, build)]
        build, notes = self._widened(doubtful, build) if doubtful else (build, [])
        if self.options.weight_bits == "auto" and not self.options.max_flash:
            build = self._coarsened(build)
        for group, note in notes:
            build = build.noting(group.members, [note])
        return build

    def _margin_db(self, group: Group) -> float:
        """What a search aims for above the floor, beside the allowance for chance. Evaluation data needs little."""
        has_evaluation = all(each.data.evaluation is not None for each in group.members.values())
        diversities = [] if has_evaluation else [each.diversity_db for each in group.calibrations]
        margins = (_BLIND_MARGIN_DB if each is None else each * _MARGIN_PER_DIVERSITY for each in diversities)
        return _LEAST_MARGIN_DB + min(max(margins, default=0.0), _MOST_MARGIN_DB)

    def _for_decoding_db(self, group: Group) -> float:
        """The margin that keeps a decoder's choices, where each is fed back."""
        return max((each.decoding_db or 0.0 for each in group.calibrations), default=0.0) - self.options.min_sqnr_db

    def _is_doubtful(self, group: Group, build: Build) -> bool:
        """Half the margin will do for a program that no search has picked for being lucky on its samples."""
        scores = [build.assessments[name].measurement.score for name in group.members]
        is_quantized = any(build.assessments[name].subject.quantized for name in group.members)
        floor, margin = self.options.min_sqnr_db, max(self._margin_db(group) / 2, self._for_decoding_db(group))
        return is_quantized and any(each.weakest_db < floor or each.assured_db < floor + margin for each in scores)

    def _widened(self, groups: Sequence[Group], plain: Build) -> tuple[Build, list[tuple[Group, str]]]:
        floor, found = self.options.min_sqnr_db, list[tuple[Group, Widening]]()
        for group in groups:
            with group.clock.stage("Widening"):
                trial, margin = (
                    group.trial(plain.assessments),
                    max(self._margin_db(group), self._for_decoding_db(group)),
                )
                widening = widen_together(trial, floor, margin, self.progress, group.may_use_float)
            found += [(group, widening)] * any(change.nodes for change in widening.changes.values())
        if not found:
            return plain, []
        try:
            build = self.build()
        except TosacError as error:  # a limit on memory holds only the narrow program
            for group, widening in found:
                for prepared in filter(None, (each.prepared for each in group.members.values())):
                    prepared.widening = Refinement()
                if plain.weakest_db(group.members) < floor:
                    message = f"Widening gives {widening.sqnr_db:.1f} dB, but that program cannot be built. {error}"
                    plain = plain.noting(group.members, findings=[Finding("limit_forbids_widening", message)])
            return plain, []
        return build, [(group, self._summary(group, widening, plain, build)) for group, widening in found]

    def _summary(self, group: Group, widening: Widening, plain: Build, build: Build) -> str:
        change = sum(widening.changes.values(), Refinement())
        parts = [
            _counted(change.readers | change.values, "widened to 16 bits"),
            _counted(change.fine_layers, "given 15-bit weights"),
            _counted(change.fine_tables, "given finer tables"),
            _counted(change.long_sums, "summed in 32 bits"),
            _counted(change.tight, "given less room for finer steps"),
            _counted(change.floats, "left in float"),
        ]
        floor, (old, new) = self.options.min_sqnr_db, (each.weakest_db(group.members) for each in (plain, build))
        before, after = (each.cycles(group.members) for each in (plain, build))
        cost = f" The NPU takes {after:,} cycles in place of {before:,} ({after / before - 1:+.0%})." if before else ""
        if self._for_decoding_db(group) > self._margin_db(group):
            parts.insert(0, "The top class is fed back, so the search aimed to keep close choices too.")
        return (
            f"The accuracy floor of {floor:g} dB is {'met' if new >= floor else 'not met'}: the weakest figure is "
            f"{_decibels(new)}, against {_decibels(old)} at int8. {' '.join(filter(None, parts))}{cost}"
        )

    def _coarsened(self, build: Build) -> Build:
        """The search sees only some of the evaluation data, so the rest may send it back."""
        floor = self.options.min_sqnr_db
        aims = {id(group): floor + self._margin_db(group) for group in self.groups}
        pending = [group for group in self.groups if build.weakest_db(group.members) >= floor]
        while pending:
            for group in pending:
                with group.clock.stage("Choosing the weights' steps"):
                    steps = {name: each.weight_steps() for name, each in group.members.items()}
                    level = coarsen_until(group.trial(build.assessments), steps, aims[id(group)], self.progress)
                for each in group.members.values():
                    each.weight_level = level
                aims[id(group)] = aims[id(group)] + _RETREAT_DB if level else math.inf
            build = self.build()
            pending = [g for g in pending if build.weakest_db(g.members) < floor and aims[id(g)] < math.inf]
        return build


def _counted(nodes: Iterable[Node], what: str) -> str:
    calls = sorted(node for node in nodes if node.op == "call_function")
    origins = list(dict.fromkeys(map(origin_of, calls)))
    names = listed(list(dict.fromkeys(origin.module or origin.operator for origin in origins)), 8) if origins else ""
    return names and f"{len(origins)} operator{'s are' if origins[1:] else ' is'} {what}: {names}."


def _decibels(figure: float) -> str:
    return "exact" if figure > 200 else f"{max(figure, -200):.1f} dB"
