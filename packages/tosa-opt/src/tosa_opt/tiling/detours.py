"""Rewrites for where no stage fits, because one value has readers that cannot be in one stage.

One value is computed at a time, so a stage has only one result.
"""

from collections.abc import Iterator
from itertools import islice, pairwise

from tosa_opt.tiling.copier import Copier
from tosa_opt.tiling.schedule import Schedule, Step
from tosa_spec import Op, Value

_HORIZON = 48
_MOST_OF_A_KIND = 3
_LONGEST_REPEAT = 16


def detours(schedule: Schedule, stuck: int, budget: int) -> Iterator[Schedule]:
    """The schedules of other graphs with the same bits, which differ near the step at that position."""
    ahead = range(stuck, min(stuck + _HORIZON, len(schedule.steps)))
    for first, second in islice(_pairs(schedule, ahead, budget), _MOST_OF_A_KIND):
        yield _joined(schedule, first, second)
    readers = schedule.readers
    values = (step.result for step in schedule.steps[: ahead.stop])
    shared = [
        value for value in values if len(readers[value]) > 1 and stuck <= readers[value][-1] < len(schedule.steps)
    ]
    large = [value for value in shared if schedule.sizes[value] > budget // 4]
    for value in large[:_MOST_OF_A_KIND]:
        _, later = max(pairwise(readers[value]), key=lambda pair: pair[1] - pair[0])
        for steps in islice(_ways_to(schedule, value), _MOST_OF_A_KIND):
            yield from _recomputed(schedule, steps, schedule.steps[later - 1])


def _pairs(schedule: Schedule, ahead: range, budget: int) -> Iterator[tuple[Value, Value]]:
    """Values that differ only in their channels, and are held together where less is held than before."""
    for position in ahead:
        second = schedule.steps[position].result
        if schedule.held[position + 1] <= min(budget, schedule.held[position]) and len(second.shape) > 1:
            for first in (step.result for step in schedule.steps[ahead.start : position]):
                is_alike = (first.shape[:-1], first.dtype) == (second.shape[:-1], second.dtype)
                if is_alike and position < schedule.readers[first][-1] < len(schedule.steps):
                    yield first, second


def _joined(schedule: Schedule, first: Value, second: Value) -> Schedule:
    """Two branches, such as a shortcut and a main path, end in the channels of one value."""
    copier = Copier(schedule.graph)
    graph, last = copier.graph, len(first.shape) - 1
    for step in schedule.steps:
        copier.copy(step.operators)
        if step.result is second:
            # The schedule starts with the last part, so this keeps the order of the steps.
            parts, location = (second, first), step.main.location
            both = graph.add(
                Op.CONCAT, *map(copier.copy_of, parts), axis=last, name=f"{second.name}+{first.name}", location=location
            )
            for part, channel in zip(parts, (0, second.shape[last]), strict=True):
                start, size = graph.shape([*[0] * last, channel]), graph.shape(part.shape)
                copier.copies[part] = graph.add(Op.SLICE, both, start, size, location=location)
    return _scheduled(schedule, copier)


def _ways_to(schedule: Schedule, value: Value) -> Iterator[list[Step]]:
    """Ever longer runs of steps that compute the value, each from less memory than the one before."""
    makers = {step.result: step for step in schedule.steps}
    run, sources, least = set[Step](), [value], schedule.sizes[value]
    while len(run) < _LONGEST_REPEAT and (made := [source for source in sources if source in makers]):
        largest = max(made, key=schedule.sizes.__getitem__)
        run.add(makers[largest])
        sources = [x for x in dict.fromkeys([*sources, *makers[largest].reads]) if makers.get(x) not in run]
        if (size := sum(schedule.sizes[source] for source in sources)) < least:
            least = size
            yield [step for step in schedule.steps if step in run]


def _recomputed(schedule: Schedule, run: list[Step], early: Step) -> Iterator[Schedule]:
    """Rematerialization: the run is computed once for the steps that lead to `early`, and again for all others.

    So a squeeze-excite block makes one pass over its input for the means, and another to scale it.
    """
    needed = {early.result}
    for step in reversed(schedule.steps):
        needed.update(step.reads if step.result in needed else ())
    copier, repeats = Copier(schedule.graph), dict[Value, Value]()
    for step in schedule.steps:
        if step in run:
            repeats[step.result] = copier.repeat(step, repeats)
            copier.copy(step.operators)
        elif step.result in needed and not repeats.keys().isdisjoint(step.reads):
            copier.copies[step.result] = copier.repeat(step, repeats)
        else:
            copier.copy(step.operators)
    yield _scheduled(schedule, copier)
    # A branch that the schedule would start with, such as a shortcut, can then share the tiles of the second pass.
    earlier = schedule.steps[: schedule.steps.index(early)]
    if any(step.result not in needed and not repeats.keys().isdisjoint(step.reads) for step in earlier):
        yield _scheduled(schedule, copier, early.result)


def _scheduled(old: Schedule, copier: Copier, *early: Value) -> Schedule:
    return Schedule(copier.finish(), old.machine, [copier.copies[value] for value in (*old.early, *early)])
