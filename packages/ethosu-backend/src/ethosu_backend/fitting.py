"""Fits a compiled graph into less RAM: by Vela's tighter schedules, and then by tiling."""

from collections.abc import Iterator
from dataclasses import replace

from ethosu_backend.compiler import VelaCompiler
from tosa_opt import (
    BackendRejected,
    Budget,
    Estimate,
    Machine,
    Partition,
    Sample,
    Tiler,
    difference,
    name_after_locations,
    samples_for,
)
from tosa_spec import Graph, Interpreter

_MOST_TILINGS = 6
# Vela's allocator leaves gaps between tensors, and more among thousands of them, where another try is also slow.
_HEADROOM, _HEADROOM_IF_LARGE, _LARGE = 1 / 128, 1 / 16, 5000
_SLOW = 1.15
"""A tight cascade reads its weights again for every few rows. Beyond this factor in cycles, tiling may be faster."""


class Fitter:
    """Searches for the fastest schedule of one graph that fits the memory of the compiler's budget."""

    def __init__(self, compiler: VelaCompiler, machine: Machine, original: Partition, seen: Sample | None) -> None:
        self._compiler, self._machine, self._original, self._seen = compiler, machine, original, seen
        self._room, self._has_cache = compiler.budget, compiler.config.has_fast_scratch

    def best(self) -> Partition:
        """The fastest partition that fits, or else the smallest."""
        best = self._improved(self._original, self._rescheduled())
        is_slow = _estimate(best).cycles > _SLOW * _estimate(self._original).cycles
        best = self._improved(best, self._tiled(), even_if_it_fits=is_slow)
        # One that misses its room may still be used, as when inputs and outputs then share memory.
        return best if best is self._original or self._is_usable(best) else self._proven(best) or self._original

    def _improved(self, best: Partition, trials: Iterator[Partition], even_if_it_fits: bool = False) -> Partition:
        """Takes trials until one fits."""
        if not self._excess(best) and not even_if_it_fits:
            return best
        for trial in trials:
            # One that does not fit will probably be replaced, so its proof can wait.
            is_better = self._cost(trial) < self._cost(best)
            if is_better and (checked := self._proven(trial) if self._is_usable(trial) else trial):
                best = min(best, checked, key=self._cost)
                if not self._excess(checked):
                    break
        return best

    def _excess(self, partition: Partition) -> int:
        return _estimate(partition).excess(self._room)

    def _cost(self, partition: Partition) -> tuple[int, int]:
        return self._excess(partition), _estimate(partition).cycles

    def _is_usable(self, partition: Partition) -> bool:
        return not self._excess(partition) or self._has_cache

    def _compiled(self, graph: Graph, budget: Budget) -> Partition | None:
        name_after_locations(graph)
        try:
            return replace(replace(self._compiler, budget=budget).as_it_is(graph), repairs=self._original.repairs)
        except BackendRejected:
            return None

    def _rescheduled(self) -> Iterator[Partition]:
        options = self._compiler.config.options
        for goal in dict.fromkeys((self._room.optimize, "size")):
            budget = replace(self._room, optimize=goal)
            is_new = options(budget) != options(self._original.budget)
            if is_new and (partition := self._compiled(self._original.graph, budget)):
                yield partition

    def _tiled(self) -> Iterator[Partition]:
        """Where Vela needs more than was planned, the next tiling allows for that: at those layers, or everywhere."""
        scratch, graph = self._room.scratch, self._original.graph
        if scratch is None:
            return
        corrected, plain = Tiler(graph, self._machine, cascades=not self._has_cache), Tiler(graph, self._machine)
        aim, shortfall = int(scratch * (1 - _HEADROOM)), 0
        for _ in range(_MOST_TILINGS):
            tiling = corrected.within(aim) or (plain.within(aim - shortfall) if shortfall else None)
            lower = int(scratch * (1 - _HEADROOM_IF_LARGE))
            if tiling and len(tiling.graph.operators) > _LARGE and lower < aim:
                tiling, aim = corrected.within(lower) or tiling, lower
            if (tiling := tiling or corrected.smallest()) is None:
                return
            if (partition := self._compiled(tiling.graph, replace(self._room, scratch=tiling.budget))) is None:
                return
            yield replace(partition, tiled=tiling.stages)
            overrun, is_smallest = _estimate(partition).scratch - tiling.budget, tiling.budget > aim
            if overrun <= (tiling.budget * _HEADROOM if is_smallest else 0):
                return
            if not self._has_cache and corrected.correct(tiling, partition.sram_by_value()):
                shortfall = overrun
            elif is_smallest:
                return
            else:
                aim -= 2 * overrun

    def _proven(self, partition: Partition) -> Partition | None:
        """None if it is wrong. A payload is compared with its own graph, and that with the untiled one."""
        if not self._original.is_verified:
            return partition
        try:
            proven = replace(self._compiler, budget=partition.budget).proven(partition, self._seen)
        except BackendRejected:
            return None
        whole = self._original.graph
        if proven.graph is not whole and difference(whole, Interpreter(proven.graph), samples_for(whole, self._seen)):
            return None
        return proven


def _estimate(partition: Partition) -> Estimate:
    assert partition.estimate is not None
    return partition.estimate
