"""`tune`: Vela's estimates choose between forms, layer by layer on small graphs and then for the whole model."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from typing import TypeAlias

from arm_passes import LayerStrategy, LoweredProgram, Strategy
from tosa_spec import Graph, Operator
from tosac.options import Options
from tosac.pipeline.delegates import Attempt, DelegateCompiler

Cost: TypeAlias = Callable[[Attempt], tuple[int, ...]]
_Outline: TypeAlias = tuple[str, ...]
_Choice: TypeAlias = tuple[str, str]
"""A node's name, and the field of the strategy to reverse for it."""


class Tuner:
    """Starts from `default`, which was compiled with `strategy` in `seconds`."""

    def __init__(
        self,
        compiler: DelegateCompiler,
        options: Options,
        cost: Cost,
        default: Attempt,
        strategy: Strategy,
        seconds: float,
    ) -> None:
        self._compiler, self._options, self._cost = compiler, options, cost
        self._default = self._best = default
        self._plain, self._strategy = strategy, LayerStrategy(**asdict(strategy))
        self._seconds, self._deadline = seconds, time.monotonic() + options.tune - seconds  # the winner is verified
        self._known_cycles: dict[_Outline, int | None] = {}

    def best(self) -> tuple[Attempt, Strategy]:
        """Only the whole program's estimate counts, since a small graph knows nothing of cascades or memory."""
        for choices in self._promising():
            self._try(replace(self._strategy, exceptions=self._strategy.exceptions | choices))
        for field, value in asdict(self._plain).items():
            self._try(self._strategy.everywhere(field, not value))
        self._compiler.clock.prefix = ""
        if self._best is not self._default:
            tuned = self._compiler.attempt(self._options, self._strategy) if self._options.verify else self._best
            if self._cost(tuned) < self._cost(self._default):
                return tuned, self._strategy
        return self._default, self._plain

    def _try(self, strategy: LayerStrategy) -> None:
        if time.monotonic() + self._seconds > self._deadline or strategy == self._strategy:
            return
        self._compiler.clock.prefix = f"Tuning, best {self._best.cycles:,} cycles: "
        other = self._compiler.attempt(replace(self._options, verify=False), strategy)
        if self._cost(other) < self._cost(self._best):
            self._best, self._strategy = other, strategy

    def _promising(self) -> list[frozenset[_Choice]]:
        """The choices that win on their small graphs: all together, and then those of equal layers, by their gain."""
        compiler, alike = self._compiler, defaultdict[tuple[str, int], set[_Choice]](set)
        delegated = (placement.name for placement in self._default.lowered.placements if placement.delegate is not None)
        neighbourhoods = compiler.prepared.neighbourhoods((), delegated)
        compiler.clock.prefix = "Tuning layers: "
        for node, field in self._open_choices():
            if time.monotonic() + 2 * self._seconds > self._deadline:
                break
            changed = replace(self._strategy, exceptions=frozenset({(node, field)}))
            before, after = (self._cycles(neighbourhoods.graph(node, each)) for each in (self._strategy, changed))
            if before and after and after < before:
                alike[field, before - after].add((node, field))
        groups = [frozenset(alike[key]) for key in sorted(alike, key=lambda key: -key[1] * len(alike[key]))]
        return [frozenset[_Choice]().union(*groups), *groups] if len(groups) > 1 else groups

    def _open_choices(self) -> Iterator[_Choice]:
        """Those that change what a node is lowered to."""
        compiler, usual = self._compiler, _outlines(self._default.lowered)
        for field, value in asdict(self._plain).items():
            if time.monotonic() + 2 * self._seconds > self._deadline:
                return
            other = _outlines(compiler.prepared.lower((), self._plain.everywhere(field, not value)))
            yield from ((node, field) for node in usual if other.get(node, usual[node]) != usual[node])

    def _cycles(self, graph: Graph | None) -> int | None:
        """Layers of the same shapes are priced once, whatever their weights."""
        if graph is None:
            return None
        if (outline := _outline(graph.operators)) not in self._known_cycles:
            partitions = self._compiler.partition_compiler(self._default.lowered, self._options)
            self._known_cycles[outline] = partitions.cycles(graph)
        return self._known_cycles[outline]


def _outlines(lowered: LoweredProgram) -> dict[str, _Outline]:
    """By node."""
    operators: dict[str, list[Operator]] = {p.name: [] for p in lowered.placements if p.delegate is not None}
    for body in (body for delegate in lowered.delegates for body in delegate.graph.nested()):
        for operator in body.operators:
            operators.get(operator.location, []).append(operator)
    return {node: _outline(found) for node, found in operators.items()}


def _outline(operators: Iterable[Operator]) -> _Outline:
    return tuple(
        f"{operator.op.name} {[value.type for value in (*operator.inputs, *operator.outputs)]} {operator.attrs}"
        for operator in operators
    )
