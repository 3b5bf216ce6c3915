"""Finds another way to write the first operator that Vela gets wrong or refuses."""

from collections.abc import Iterator, Sequence

from ethosu_backend.rewrites.alternatives import alternatives
from tosa_opt import BackendRejected, Bisection, Judge, Repair, Sample
from tosa_spec import Graph, Operator

_SHORTEST_WINDOW = 8
_MOST_SUSPECTS = 10
_TOO_LONG = "The command stream exceeds the hardware limit"


def repair(
    graph: Graph, samples: Sequence[Sample], judge: Judge, reason: str, exact: bool
) -> tuple[Graph, Operator, Repair]:
    """Rewrites one operator of a graph that `judge` has found wrong, so that it is right up to and including that.

    Alternatives are tried on the end of the wrong run alone, since Vela compiles a few operators in milliseconds.
    Raises `BackendRejected` if none helps.
    """
    wrong = Bisection(graph, samples, judge)
    if _TOO_LONG in reason:  # No operator is wrong, and each trial would compile the whole graph.
        raise BackendRejected(reason, wrong.culprit)
    known_good, end = wrong.known_good, wrong.end
    starts = [start for start in wrong.cuts if start <= end - _SHORTEST_WINDOW]
    tried = dict.fromkeys(starts[-(1 << step)] for step in range(len(starts).bit_length()))
    start = next((start for start in tried if start and judge(*wrong.between(start, end))), 0)

    trials = [(suspect, start) for suspect in _suspects(graph, start, known_good, end)]
    # The end alone can meet a fault that the whole run does not, and then no alternative would seem to help.
    trials += [(suspect, 0) for suspect, _ in trials if start and suspect >= known_good]
    for suspect, earliest in trials:
        for alternative in alternatives(operator := graph.operators[suspect], exact):
            for first in dict.fromkeys((earliest, 0)):
                part, inputs = wrong.between(first, end)
                changed = alternative.applied(part, suspect - first)
                if changed is None or judge(changed, inputs):
                    break
            else:
                if (whole := alternative.applied(graph, suspect)) is not None:
                    return whole, operator, Repair(operator.label, operator.op, alternative.description, reason)
    raise BackendRejected(reason, wrong.culprit)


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
