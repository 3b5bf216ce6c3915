"""Finds the first operator that a back end gets wrong or refuses, and another way to write it."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from arm_passes import alternatives
from tosa_spec import DType, Graph, Interpreter, Op, Operator, Value
from tosac.build.arrays import Array
from tosac.verification.comparison import Sample

Judge: TypeAlias = Callable[[Graph, Sequence[Sample]], str | None]
"""Compiles a graph, and says what is wrong with the result, if anything."""

_SHORTEST_WINDOW = 8
_MOST_SUSPECTS = 10
_VIEWS = (Op.RESHAPE, Op.IDENTITY)


@dataclass(frozen=True)
class Fault:
    """What goes wrong, and the operator at which it first does."""

    culprit: Operator | None
    reason: str


@dataclass(frozen=True)
class Repair:
    """A graph that is right up to and including the operator that was not."""

    graph: Graph
    changed: Operator
    description: str


def repair(graph: Graph, samples: Sequence[Sample], judge: Judge, reason: str) -> Repair | Fault:
    """For a graph that `judge` has found wrong, for that reason.

    Bisection finds the shortest run of operators from the start that is still wrong. Alternatives are then tried on
    the end of that run alone, since Vela compiles a few operators in milliseconds.
    """
    parts, ends = _Parts(graph, samples), _ends(graph)
    index = bisect.bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: bool(judge(*parts.between(0, end))))
    known_good, end = ends[index - 1] if index else 0, ends[index]
    starts = [start for start in (0, *ends[:index]) if start <= end - _SHORTEST_WINDOW]
    tried = dict.fromkeys(starts[-(1 << step)] for step in range(len(starts).bit_length()))
    start = next((start for start in tried if start and judge(*parts.between(start, end))), 0)

    trials = [(suspect, start) for suspect in _suspects(graph, start, known_good, end)]
    # The end alone can meet a fault that the whole run does not, and then no alternative would seem to help.
    trials += [(suspect, 0) for suspect, _ in trials if start and suspect >= known_good]
    for suspect, earliest in trials:
        for alternative in alternatives(graph.operators[suspect]):
            for first in dict.fromkeys((earliest, 0)):
                part, inputs = parts.between(first, end)
                changed = alternative.applied(part, suspect - first)
                if changed is None or judge(changed, inputs):
                    break
            else:
                if (whole := alternative.applied(graph, suspect)) is not None:
                    return Repair(whole, graph.operators[suspect], alternative.description)
    last = graph.operators[known_good:end]
    return Fault(next((operator for operator in last if operator.op not in (*_VIEWS, Op.RESCALE)), last[0]), reason)


def _ends(graph: Graph) -> list[int]:
    """Where the graph can be cut without parting a RESCALE from the operator that Vela fuses it into."""
    users, ends, pending = graph.users(), [], set[Value]()
    for end, operator in enumerate(graph.operators, 1):
        passes_on = operator.op in _VIEWS and operator.inputs[0] in pending
        pending.difference_update(operator.inputs)
        for value in operator.outputs:
            is_wide = value.dtype in (DType.INT32, DType.INT48) and len(users[value]) == 1
            if is_wide and (passes_on or Op.RESCALE in (operator.op, users[value][0].op)):
                pending.add(value)
        if not pending or end == len(graph.operators):
            ends.append(end)
    return ends


def _suspects(graph: Graph, start: int, known_good: int, end: int) -> Iterator[int]:
    """The positions of the operators that were added last, and then of those that they read, nearest first."""
    positions = {operator: position for position, operator in enumerate(graph.operators[:end]) if position >= start}
    queue = graph.operators[known_good:end][::-1]
    for operator in queue:
        producers = (value.producer for value in operator.inputs)
        queue += [p for p in dict.fromkeys(producers) if p is not None and p in positions and p not in queue]
        yield positions[operator]
        if queue.index(operator) + 1 == _MOST_SUSPECTS:
            return


class _Parts:
    """Cuts runs of operators out of a graph, each with the inputs that the samples give it."""

    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self._graph, self._values = graph, [dict[Value, Array]() for _ in samples]
        interpreter = Interpreter(graph)
        for sample, values in zip(samples, self._values, strict=True):
            interpreter.run(sample, values.__setitem__)

    def between(self, start: int, end: int) -> tuple[Graph, list[Sample]]:
        operators = self._graph.operators[start:end]
        read = dict.fromkeys(value for operator in operators for value in operator.inputs)
        made = dict.fromkeys(value for operator in operators for value in operator.outputs)
        known = {value: position for position, value in enumerate(self._graph.inputs)}
        inputs = sorted((v for v in read if v.data is None and v not in made), key=lambda v: known.get(v, len(known)))
        outputs = [value for value in self._graph.outputs if value in made]
        outputs += [value for value in made if value not in read and value not in outputs]
        return Graph(inputs, outputs, operators), [[values[value] for value in inputs] for values in self._values]
