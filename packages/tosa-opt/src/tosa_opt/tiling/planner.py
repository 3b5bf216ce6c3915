"""Chooses the stages to tile, and the fewest tiles for each: a shortest path through the schedule's steps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tosa_opt.tiling.reach import Cut, Reach, reaches
from tosa_opt.tiling.schedule import Schedule, Step
from tosa_opt.tiling.stripes import Stage
from tosa_opt.windows import WINDOWS, Slide
from tosa_spec import Op, Value

_MOST_TILES = 64  # the longest list that a CONCAT takes
_LONGEST_STAGE = 256
_LONGEST_MARGIN = 48
"""The steps in a row that a stage may cover although they fit as they are."""
_CYCLES_PER_OPERATION = 200
_CYCLES_PER_WEIGHT = 0.5
"""Each tile reads the weights again, partly while it computes."""
_CASCADE_SLOWDOWN = 0.05


_Demands = dict[Value, Reach | None]
"""None stands for the whole value."""


def _demand(demands: _Demands, value: Value, new: Reach | None) -> None:
    old = demands.get(value, new)
    if old is None or new is None or old.cut != new.cut or old.stride != new.stride:
        demands[value] = None
    else:
        demands[value] = Reach(old.cut, old.stride, min(old.low, new.low), max(old.high, new.high))


@dataclass(frozen=True)
class Plan:
    """The stages that bring the first steps within the budget. It is complete if `steps_left` is 0."""

    steps_left: int
    cycles: float
    """A rough figure for the whole graph."""
    stages: tuple[Stage, ...]


@dataclass
class Corrections:
    """Where the back end has needed more than was planned, by the names of the steps' results."""

    must_be_tiled: set[str] = field(default_factory=set)
    inflation: dict[str, float] = field(default_factory=dict)
    """The factor on the memory of the tiles of a stage that has that step."""

    def add(self, plan: Plan, excesses: Mapping[str, int]) -> None:
        self.must_be_tiled.update(excesses)
        for stage in plan.stages:
            names = [step.result.name for step in stage.steps]
            if excess := max(excesses.get(name, 0) for name in names):
                factor = max(self.inflation.get(name, 1) for name in names) * (1 + excess / stage.room)
                self.inflation |= dict.fromkeys(names, factor)


class _Option(NamedTuple):
    """A way through the steps from `first` to some later one. Without a stage they run as they are."""

    first: int
    cycles: float
    stage: Stage | None = None


class Planner:
    """Searches for the cheapest stages that bring a schedule within a budget.

    With `cascades`, it leaves plain chains of layers to the back end, which needs no halo for them.
    """

    def __init__(self, schedule: Schedule, budget: int, cascades: bool, corrections: Corrections) -> None:
        self._schedule, self._budget, steps = schedule, budget, schedule.steps
        self._cycles = [step.cycles(schedule.machine.device) for step in steps]
        self._per_tile = [_CYCLES_PER_OPERATION + _CYCLES_PER_WEIGHT * step.weight_bytes for step in steps]
        self._inflation = [corrections.inflation.get(step.result.name, 1) for step in steps]
        trusted = [step.result.name not in corrections.must_be_tiled for step in steps]
        self._fits = [is_trusted and used <= budget for is_trusted, used in zip(trusted, schedule.usage, strict=True)]
        self._links = [cascades and all(pair) and schedule.can_cascade(i) for i, pair in enumerate(pairwise(trusted))]
        self._known: dict[tuple[Step, Cut], _Demands | None] = {}
        self._best = {0: Plan(len(steps), sum(self._cycles), ())}
        """By the number of steps that it covers."""

    def plan(self) -> Plan:
        """The cheapest plan that is complete, or else the one that gets furthest."""
        schedule, best, count = self._schedule, self._best, len(self._schedule.steps)
        furthest, last_excess, least_held = 0, -_LONGEST_STAGE, 0
        for last in range(count):
            if last - furthest > _LONGEST_STAGE:
                break
            options = [_Option(last, 0)] if self._fits[last] else []
            if not options:
                last_excess, least_held = last, self._budget
            # A stage gains nothing from going on to where more is held.
            if last - last_excess <= _LONGEST_MARGIN and schedule.held[last + 1] <= least_held:
                options += self._cascades(last)
                for axis, rows in enumerate(schedule.steps[last].result.shape):
                    options += self._stages(last, axis) if rows > 1 else []
                if any(option.stage for option in options):
                    least_held = schedule.held[last + 1]
            if options := [option for option in options if option.first in best]:
                first, cycles, stage = min(options, key=lambda option: best[option.first].cycles + option.cycles)
                stages, furthest = (*best[first].stages, stage) if stage else best[first].stages, last + 1
                best[furthest] = Plan(count - furthest, best[first].cycles + cycles, stages)
        return best[furthest]

    def _cascades(self, last: int) -> Iterator[_Option]:
        schedule, first, buffers, cycles = self._schedule, last, 0, 0.0
        while first and self._links[first - 1]:
            reader, first = schedule.steps[first].main, first - 1
            value = schedule.steps[first].result
            rows = 2 * (Slide.of(reader, 1).span + Slide.of(reader, 1).stride - 1) if reader.op in WINDOWS else 2
            buffers += schedule.sizes[value] * rows // value.shape[1]
            cycles += _CASCADE_SLOWDOWN * self._cycles[first]
            if schedule.held[first] + buffers + schedule.charges[schedule.steps[last].result] <= self._budget:
                yield _Option(first, cycles)

    def _stages(self, last: int, axis: int) -> Iterator[_Option]:
        """Each stage that ends there and fits. It grows backwards, by the steps that its tiles demand rows of."""
        schedule, result = self._schedule, self._schedule.steps[last].result
        rows, memory = result.shape[axis], _StageMemory(schedule, last)
        demands: _Demands = {result: Reach(Cut(axis))}
        tiled: list[Step] = []
        grain = schedule.machine.device.brick_depth if axis == len(result.shape) - 1 else 1
        per_tile, per_seam, inflation, margin = 0.0, 0.0, 1.0, 0
        for first in range(last, max(last - _LONGEST_STAGE, -1), -1):
            if not any(demands.values()):
                return
            step, value = schedule.steps[first], schedule.steps[first].result
            demand = demands.pop(value, None)
            operands = self._operands(step, demand.cut) if demand and not memory.escapes(first) else None
            extent = demand.cut.rows(value) if demand else 0
            if demand is None or operands is None or demand.stride * rows > 2 * extent:
                memory.add_whole(first)
                demands |= dict.fromkeys(step.reads)
            else:
                halo = (demand.high - demand.low) / extent
                memory.add_tiled(first, float(demand.stride) / extent, halo)
                per_tile, per_seam = per_tile + self._per_tile[first], per_seam + self._cycles[first] * max(halo, 0)
                inflation = max(inflation, self._inflation[first])
                tiled.append(step)
                for operand, theirs in operands.items():
                    _demand(demands, operand, reach := theirs and demand.then(theirs))
                    grain = math.lcm(grain, reach.stride.denominator if reach else 1)

            margin = margin + 1 if self._fits[first] else 0
            if not tiled or memory.least(first) > self._budget or margin > _LONGEST_MARGIN:
                return
            if first in self._best and first < last and tiled[-1] is step:
                room, grains = self._budget - memory.kept - schedule.held[first], math.ceil(rows / grain)
                fitting = memory.rows_within(room / inflation, first) // grain
                if fitting >= 1 and (tiles := max(math.ceil(grains / fitting), 2)) <= min(grains, _MOST_TILES):
                    stage = Stage(tuple(reversed(tiled)), axis, tiles, grain, room)
                    yield _Option(first, tiles * per_tile + (tiles - 1) * per_seam, stage)

    def _operands(self, step: Step, cut: Cut) -> _Demands | None:
        """What the step demands of each value that it reads, or None if it cannot be cut that way."""
        if (step, cut) not in self._known:
            self._known[step, cut] = _demands_through(step, cut)
        return self._known[step, cut]


def _demands_through(step: Step, cut: Cut) -> _Demands | None:
    demands: _Demands = {step.result: Reach(cut)}
    is_past_main = False
    for operator in reversed(step.operators):
        demand = demands[operator.outputs[0]]
        operands = reaches(operator, demand.cut) if demand else None
        # An operand may be reshaped whole, but what the step computes must not be parted from what is fused into it.
        if operands is None and (not is_past_main or (demand and operator.op is not Op.RESHAPE)):
            return None
        is_past_main |= operator is step.main
        for position, value in enumerate(operator.inputs):
            reach = operands.get(position) if operands else None
            _demand(demands, value, demand.then(reach) if demand and reach else None)
    return {value: demands[value] for value in step.reads}


class _StageMemory:
    """What a stage adds to the memory that is held when it starts. Steps are added from the last backwards."""

    def __init__(self, schedule: Schedule, last: int) -> None:
        self._schedule, self._last = schedule, last
        self.kept = schedule.sizes[schedule.steps[last].result]
        """Bytes that are held through all tiles."""
        # At each step, a tile of n rows holds `per_row * n + fixed` bytes. No entry is zero, since it is a divisor.
        self._per_row, self._fixed = np.full(last + 1, 1e-9), np.zeros(last + 1)
        self._read_by_tiles, self._overwritten = set[Value](), set[Value]()

    def escapes(self, position: int) -> bool:
        """Whether that step's result is read after the stage, which keeps only its last result."""
        return position < self._last < self._schedule.readers[self._schedule.steps[position].result][-1]

    def add_whole(self, position: int) -> None:
        value = self._schedule.steps[position].result
        if self.escapes(position) or value in self._read_by_tiles:
            self.kept += self._schedule.charges[value]
        else:
            self._fixed[position : self._schedule.readers[value][-1] + 1] += self._schedule.charges[value]

    def add_tiled(self, position: int, share: float, halo: float) -> None:
        """A tile has that share of the step's result for each of its rows, and the halo's share besides."""
        schedule, step = self._schedule, self._schedule.steps[position]
        self._read_by_tiles.update(step.reads)
        # The last step writes straight into the result, unless it only moves data.
        if position < self._last or step.main.op in (Op.CONCAT, Op.PAD, Op.TRANSPOSE):
            size = (schedule.charges if position < self._last else schedule.sizes)[step.result]
            alive = slice(position, schedule.readers[step.result][-1] + (step.result not in self._overwritten))
            self._per_row[alive] += size * share
            self._fixed[alive] += size * halo
            self._overwritten.update(step.overwrites)

    def least(self, position: int) -> float:
        return float(self.kept + self._fixed[position] + self._per_row[position])

    def rows_within(self, room: float, first: int) -> int:
        return int(((room - self._fixed[first:]) / self._per_row[first:]).min())
