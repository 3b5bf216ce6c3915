"""`tune`: estimates choose between forms, layer by layer on small graphs and then for the whole program."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import TypeAlias

from arm_passes import LayerStrategy, LoweredProgram, PreparedProgram
from tosa_opt import BackendRejected
from tosa_spec import Device, Graph, Operator
from tosac.search.builds import Build
from tosac.search.candidates import Candidate
from tosac.search.limits import Limits

_Outline: TypeAlias = tuple[str, ...]
_Choice: TypeAlias = tuple[str, str]
"""A node's name, and the field of the strategy to reverse for it."""


def with_tuned_forms(build: Build, limits: Limits) -> Candidate:
    """The candidate with the fastest forms found. Methods take equal turns on one clock, and pass on what is left."""
    start, best = time.monotonic(), build.builder.build(build.candidate.unfitted())
    for place in range(len(best.attempts)):
        best = _Tuner(best, place, limits, start + limits.seconds * (place + 1) / len(best.attempts)).best()
    return replace(best.candidate, is_proven=build.candidate.is_proven)


class _Tuner:
    """Searches for the fastest forms of one method, until the deadline."""

    def __init__(self, default: Build, place: int, limits: Limits, deadline: float) -> None:
        self._best, self._place, self._limits = default, place, limits
        self._method, self._default = default.builder.project.methods[place], default.attempts[place]
        self._plain = self._default.choices.forms
        self._strategy = LayerStrategy(**asdict(self._plain))
        self._deadline = deadline - self._default.seconds  # the winner is compiled again, and proven
        self._known_cycles: dict[_Outline, int | None] = {}

    def best(self) -> Build:
        """The fastest build found, by the whole program's estimate: a small graph knows no cascades or memory."""
        self._best.builder.adopt(self._best.candidate.numbers)
        for choices in self._promising():
            self._try(replace(self._strategy, exceptions=self._strategy.exceptions | choices))
        for field, value in asdict(self._plain).items():
            self._try(self._strategy.everywhere(field, not value))
        self._method.clock.prefix = ""
        return self._best

    def _has_time(self, compiles: int) -> bool:
        return time.monotonic() + compiles * self._default.seconds <= self._deadline

    def _try(self, strategy: LayerStrategy) -> None:
        if not self._has_time(1) or strategy == self._strategy:
            return
        self._method.clock.prefix = f"Tuning, best {self._best.cycles:,} cycles: "
        probe = self._best.candidate.as_probe().changed(lambda each: replace(each, forms=strategy), [self._place])
        other = self._best.builder.build(probe)
        if self._limits.rank(other) < self._limits.rank(self._best):
            self._best, self._strategy = other, strategy

    def _promising(self) -> list[frozenset[_Choice]]:
        """The choices that win on their small graphs: all together, and then those of equal layers, by their gain."""
        prepared, alike = self._method.prepared, defaultdict[tuple[str, int], set[_Choice]](set)
        assert prepared is not None
        neighbourhoods = prepared.neighbourhoods((), _outlines(self._default.compiled.lowered, prepared.device))
        self._method.clock.prefix = "Tuning layers: "
        for node, field in self._open_choices(prepared):
            if not self._has_time(2):
                break
            changed = replace(self._strategy, exceptions=frozenset({(node, field)}))
            before, after = (self._cycles(neighbourhoods.graph(node, each)) for each in (self._strategy, changed))
            if before and after and after < before:
                alike[field, before - after].add((node, field))
        groups = [frozenset(alike[key]) for key in sorted(alike, key=lambda key: -key[1] * len(alike[key]))]
        return [frozenset[_Choice]().union(*groups), *groups] if len(groups) > 1 else groups

    def _open_choices(self, prepared: PreparedProgram) -> Iterator[_Choice]:
        """The choices that change what a node is lowered to."""
        usual = _outlines(self._default.compiled.lowered, prepared.device)
        for field, value in asdict(self._plain).items():
            if not self._has_time(2):
                return
            other = _outlines(prepared.lower((), self._plain.everywhere(field, not value)), prepared.device)
            yield from ((node, field) for node in usual if other.get(node, usual[node]) != usual[node])

    def _cycles(self, graph: Graph | None) -> int | None:
        """A small graph's estimate. Layers of the same shapes are priced once, whatever their weights."""
        if graph is None:
            return None
        if (outline := _outline(graph.operators)) not in self._known_cycles:
            self._known_cycles[outline] = self._priced(graph)
        return self._known_cycles[outline]

    def _priced(self, graph: Graph) -> int | None:
        backend = self._method.target.backends[0]
        with self._method.clock.stage("Pricing forms"):
            try:
                estimate = backend.emit(backend.optimize(graph, exact=False), self._default.choices.budget).estimate
            except BackendRejected:
                return None
        return estimate.cycles if estimate else None


def _outlines(lowered: LoweredProgram, device: Device) -> dict[str, _Outline]:
    """What each node on that device is lowered to."""
    own = {index: each.graph for index, each in enumerate(lowered.delegates) if each.device is device}
    operators: dict[str, list[Operator]] = {p.name: [] for p in lowered.placements if p.delegate in own}
    for body in (body for graph in own.values() for body in graph.nested()):
        for operator in body.operators:
            operators.get(operator.location, []).append(operator)
    return {node: _outline(found) for node, found in operators.items()}


def _outline(operators: Iterable[Operator]) -> _Outline:
    return tuple(
        f"{operator.op.name} {[value.type for value in (*operator.inputs, *operator.outputs)]} {operator.attrs}"
        for operator in operators
    )
