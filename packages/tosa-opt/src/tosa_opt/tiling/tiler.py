"""Brings a graph within a budget of memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from tosa_opt.backends.results import TiledStage
from tosa_opt.tiling.detours import detours
from tosa_opt.tiling.planner import Corrections, Plan, Planner
from tosa_opt.tiling.projections import with_sliced_layers
from tosa_opt.tiling.schedule import Machine, Schedule
from tosa_opt.tiling.stripes import in_stripes
from tosa_spec import Graph, Value

_MOST_DETOURS = 16
_MANY_TILES = 24
# A back end's time can grow faster than the number of operations: thousands can take a minute.
_MOST_OPERATIONS = 12_000
_MOST_OPERATIONS_OF_SMALLEST = 2_500
_PRECISION = 1.02


@dataclass(frozen=True)
class Tiling:
    """A new graph with the same bits, which is expected to need at most `budget` bytes."""

    graph: Graph
    budget: int
    stages: tuple[TiledStage, ...]
    _plan: Plan = field(repr=False)
    _names: Mapping[Value, str] = field(repr=False)
    """What each value is a part of."""


class Tiler:
    """Finds tilings of one graph, which stays as it is. Its values need names of their own.

    `cascades` says whether the back end runs chains of layers a few rows at a time by itself.
    """

    def __init__(self, graph: Graph, machine: Machine, cascades: bool = False) -> None:
        self._cascades, self._corrections = cascades, Corrections()
        is_plain = all(len(operator.outputs) == 1 and not operator.subgraphs for operator in graph.operators)
        self._schedule = Schedule(graph, machine) if is_plain else None

    def within(self, budget: int) -> Tiling | None:
        """The tiling that adds the least work, or None if none is found. A graph with control flow has none."""
        found = self._planned(budget, _MOST_OPERATIONS)
        return found and self._applied(*found, budget)

    def smallest(self) -> Tiling | None:
        """The tiling for the least budget that can be met with a moderate number of tiles."""
        if self._schedule is None:
            return None
        low, high, best = max(self._schedule.held[0], 1), max(self._schedule.usage, default=0), None
        while high > low * _PRECISION + 1:
            budget = math.ceil(math.sqrt(low * high))
            if found := self._planned(budget, _MOST_OPERATIONS_OF_SMALLEST):
                high, best = budget, found
            else:
                low = budget
        return best and self._applied(*best, high)

    def correct(self, tiling: Tiling, usage: Mapping[Value, int]) -> bool:
        """Takes the bytes that were really in use as each value was written. Returns whether later tilings change."""
        excesses: dict[str, int] = {}
        for value, used in usage.items():
            while value not in tiling._names and value.producer is not None:  # a workaround has added it
                value = value.producer.inputs[0]
            if used > tiling.budget and (name := tiling._names.get(value)):
                excesses[name] = max(excesses.get(name, 0), used - tiling.budget)
        self._corrections.add(tiling._plan, excesses)
        return bool(excesses)

    def _planned(self, budget: int, most_operations: int) -> tuple[Schedule, Plan] | None:
        if (whole := self._schedule) is None:
            return None

        def planned(schedule: Schedule) -> tuple[Schedule, Plan]:
            return schedule, Planner(schedule, budget, self._cascades, self._corrections).plan()

        sliced = with_sliced_layers(whole, budget)
        schedule, plan = planned(Schedule(sliced, whole.machine) if sliced else whole)
        if sliced and plan.steps_left:
            schedule, plan = min((schedule, plan), planned(whole), key=_rank)
        for _ in range(_MOST_DETOURS):
            if (trouble := _trouble(schedule, plan)) is None:
                break
            best = min([(schedule, plan), *map(planned, detours(schedule, trouble, budget))], key=_rank)
            if best[1] is plan or best[1].steps_left == plan.steps_left > 0:
                break
            schedule, plan = best
        operations = sum(stage.tiles * len(stage.steps) for stage in plan.stages)
        return None if plan.steps_left or operations > most_operations else (schedule, plan)

    def _applied(self, schedule: Schedule, plan: Plan, budget: int) -> Tiling:
        graph = in_stripes(schedule, plan.stages)
        names = {value: value.name for operator in graph.operators for value in operator.outputs if value.name}
        schedule.machine.rewrite(graph)
        stages = (TiledStage(s.steps[0].main.label, s.steps[-1].main.label, s.tiles) for s in plan.stages)
        return Tiling(graph, budget, tuple(stages), plan, names)


def _rank(planned: tuple[Schedule, Plan]) -> tuple[int, float]:
    return planned[1].steps_left, planned[1].cycles


def _trouble(schedule: Schedule, plan: Plan) -> int | None:
    """The position of the step at which the plan is stuck, or else of a stage that has very many tiles."""
    if plan.steps_left:
        return len(schedule.steps) - plan.steps_left
    finest = max(plan.stages, key=lambda stage: stage.tiles, default=None)
    return schedule.steps.index(finest.steps[0]) if finest and finest.tiles > _MANY_TILES else None
