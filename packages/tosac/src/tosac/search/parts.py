"""Compiles each delegate's graph once, however many candidates have it."""

import hashlib
from functools import cached_property
from weakref import WeakValueDictionary

from tosa_opt import Backend, Budget, Partition, Sample
from tosa_spec import Graph, write_graph
from tosac.pipeline.clock import Clock


class Part:
    """One lowered graph on its way through a back end. Each step is taken once, and may raise `BackendRejected`."""

    def __init__(self, backend: Backend, lowered: Graph, budget: Budget, clock: Clock) -> None:
        self.backend, self.budget, self.clock = backend, budget, clock
        with clock.stage("Assigning layouts"):
            self.graph = backend.optimize(lowered, exact=False)  # accuracy is measured on the result
        self._translated: Partition | None = None
        self._proven: Partition | None = None
        self._fitted: dict[tuple[Partition, Budget], Partition] = {}

    @property
    def is_translated(self) -> bool:
        return self._translated is not None

    def translated(self) -> Partition:
        if self._translated is None:
            with self.clock.stage("Compiling delegates"):
                self._translated = self.backend.translate(self.graph, self.budget)
        return self._translated

    def proven(self, sample: Sample | None) -> Partition:
        if self._proven is None:
            with self.clock.stage("Verifying delegates"):
                self._proven = self.backend.prove(self.translated(), sample)
        return self._proven

    def fitted(self, partition: Partition, sample: Sample | None, room: Budget) -> Partition:
        if (partition, room) not in self._fitted:
            with self.clock.stage("Fitting the memory"):
                self._fitted[partition, room] = self.backend.fit(partition, sample, room)
        return self._fitted[partition, room]


class Parts:
    """Finds a part by its graph's content. It forgets those that no build holds, since their weights may be large."""

    def __init__(self) -> None:
        self._known = WeakValueDictionary[tuple[Backend, _Content, Budget], Part]()

    def of(self, backend: Backend, lowered: Graph, budget: Budget, clock: Clock) -> Part:
        key = backend, _Content(lowered), budget
        if (part := self._known.get(key)) is None:
            part = self._known[key] = Part(backend, lowered, budget, clock)
        return part


class _Content:
    """A graph as a key. Its bytes are only written once another graph has the same outline."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outline = tuple((operator.op, operator.location) for operator in graph.operators)

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(write_graph(self._graph)).digest()

    def __hash__(self) -> int:
        return hash(self._outline)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Content) and self._outline == other._outline and self._digest == other._digest
