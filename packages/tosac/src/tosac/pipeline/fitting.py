"""Fits compiled delegates into less RAM: by Vela's tighter schedules, and then by tiling."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from arm_passes import Tiler, Tiling
from exir_firmware import whole_lines
from tosa_spec import Value
from tosac.backends import Estimate
from tosac.backends.vela_config import vela_config
from tosac.options import Options
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.limits import Limits
from tosac.pipeline.outcome import Partition
from tosac.pipeline.partitions import PartitionCompiler
from tosac.verification import Fault, Sample, have_equal_results, samples_for

_MOST_TILINGS, _MOST_ROUNDS = 6, 3
# Vela's allocator leaves gaps between tensors, and more among thousands of them, where another try is also slow.
_HEADROOM, _HEADROOM_IF_LARGE, _LARGE = 1 / 128, 1 / 16, 5000
_SLOW = 1.15
"""A tight cascade reads its weights again for every few rows. Beyond this factor in cycles, tiling may be faster."""
_CACHE_SHARE = 1 / 4
_NAMED_STAGES = 4
_NAME = re.compile(r"[^.]*\.\d+")


@dataclass(frozen=True)
class _Room:
    """For each delegate. `fast_scratch` is None in a memory mode that has none."""

    scratch: int | None
    fast_scratch: int | None

    def excess(self, estimate: Estimate) -> int:
        pairs = (estimate.scratch, self.scratch), (estimate.fast_scratch, self.fast_scratch)
        return sum(max(used - limit, 0) for used, limit in pairs if limit is not None)


@dataclass(frozen=True)
class _Trial:
    partition: Partition
    compiler: PartitionCompiler
    tiling: Tiling | None = None

    @property
    def estimate(self) -> Estimate:
        assert self.partition.estimate is not None
        return self.partition.estimate


def within(limits: Limits, attempt: Attempt, compiler: DelegateCompiler, options: Options) -> Attempt:
    """The attempt within the limits on RAM, or else its smallest.

    Without a runtime, tensors lie inside the scratch while it is idle. A smaller one hides fewer, and leaves less room.
    """
    best, room = attempt, None
    for turn in range(_MOST_ROUNDS):
        if not limits.ram_excess(best) or (turn and (limits.room(best) or 0) >= (room or 0)):
            break
        room = limits.room(best)
        best = min(fitted(attempt, compiler, options, room), best, key=limits.ram_excess)
    return best


def fitted(attempt: Attempt, compiler: DelegateCompiler, options: Options, total: int | None) -> Attempt:
    """The attempt within `max_sram`, and with at most `total` bytes of both kinds of scratch; or else its smallest."""
    room = _room(attempt, options, total, vela_config(compiler.target, options).has_fast_scratch)
    base = compiler.partition_compiler(attempt.lowered, options)
    samples = compiler.delegate_inputs(attempt) if options.verify else [None] * len(attempt.partitions)
    trials = [_Fitter(_Trial(p, base), room, seen).best() for p, seen in zip(attempt.partitions, samples, strict=True)]
    return Attempt(attempt.lowered, [trial.partition for trial in trials], tuple(_notes(trials)))


def _room(attempt: Attempt, options: Options, total: int | None, has_fast_scratch: bool) -> _Room:
    if not has_fast_scratch:
        return _Room(min(limit for limit in (total, options.max_sram) if limit is not None), None)
    if total is None:
        return _Room(None, options.max_sram)
    cache = min(attempt.fast_scratch, max(total - attempt.scratch, int(total * _CACHE_SHARE), 1))
    return _Room(total - whole_lines(cache), cache)


class _Fitter:
    """For one delegate."""

    def __init__(self, original: _Trial, room: _Room, seen: Sample | None) -> None:
        self._original, self._room, self._seen = original, room, seen

    def best(self) -> _Trial:
        """The fastest that fits, or else the smallest."""
        best = self._improved(self._original, self._rescheduled())
        is_slow = best.estimate.cycles > _SLOW * self._original.estimate.cycles
        best = self._improved(best, self._tiled(), even_if_it_fits=is_slow)
        # One that misses its room may still be used, as when inputs and outputs then share memory.
        return best if best is self._original or self._is_usable(best) else self._verified(best) or self._original

    def _improved(self, best: _Trial, trials: Iterator[_Trial], even_if_it_fits: bool = False) -> _Trial:
        """Takes trials until one fits."""
        if not self._room.excess(best.estimate) and not even_if_it_fits:
            return best
        for trial in trials:
            if self._cost(trial) < self._cost(best) and (checked := self._checked(trial)):
                best = min(best, checked, key=self._cost)
                if not self._room.excess(checked.estimate):
                    break
        return best

    def _cost(self, trial: _Trial) -> tuple[int, int]:
        return self._room.excess(trial.estimate), trial.estimate.cycles

    def _compiler(self, scratch: int, goal: str | None = None) -> PartitionCompiler:
        """Vela takes one limit, for whichever scratch lies in SRAM."""
        compiler, cache = self._original.compiler, self._room.fast_scratch
        sram = max(scratch if cache is None else cache, 1)
        options = replace(compiler.options, max_sram=sram, optimize=goal or compiler.options.optimize)
        return replace(compiler, options=options)

    def _rescheduled(self) -> Iterator[_Trial]:
        tried = self._original.compiler.options
        for goal in dict.fromkeys((tried.optimize, "size")):
            if (compiler := self._compiler(self._room.scratch or 0, goal)).options != tried:
                with compiler.clock.stage("Fitting the memory"):
                    partition = compiler.recompiled(self._original.partition.graph)
                if partition:
                    yield _Trial(partition, compiler)

    def _tiled(self) -> Iterator[_Trial]:
        """Where Vela needs more than was planned, the next tiling allows for that: at those layers, or everywhere."""
        room, original = self._room, self._original
        if room.scratch is None:
            return
        graph, npu, has_cache = original.partition.graph, original.compiler.target.name, room.fast_scratch is not None
        corrected, plain = Tiler(graph, npu, cascades=not has_cache), Tiler(graph, npu, cascades=False)
        budget, shortfall = int(room.scratch * (1 - _HEADROOM)), 0
        for _ in range(_MOST_TILINGS):
            with original.compiler.clock.stage("Fitting the memory"):
                tiling = corrected.within(budget) or (plain.within(budget - shortfall) if shortfall else None)
                lower = int(room.scratch * (1 - _HEADROOM_IF_LARGE))
                if tiling and len(tiling.graph.operators) > _LARGE and lower < budget:
                    tiling, budget = corrected.within(lower) or tiling, lower
                if (tiling := tiling or corrected.smallest()) is None:
                    return
                compiler = self._compiler(tiling.budget)
                if (partition := compiler.recompiled(tiling.graph)) is None:
                    return
            yield (trial := _Trial(partition, compiler, tiling))
            overrun, is_smallest = trial.estimate.scratch - tiling.budget, tiling.budget > budget
            if overrun <= (tiling.budget * _HEADROOM if is_smallest else 0):
                return
            if not has_cache and corrected.correct(tiling, sram_by_value(partition)):
                shortfall = overrun
            elif is_smallest:
                return
            else:
                budget -= 2 * overrun

    def _is_usable(self, trial: _Trial) -> bool:
        return not self._room.excess(trial.estimate) or self._room.fast_scratch is not None

    def _checked(self, trial: _Trial) -> _Trial | None:
        """One that does not fit will probably be replaced, so verifying it can wait."""
        return self._verified(trial) if self._is_usable(trial) else trial

    def _verified(self, trial: _Trial) -> _Trial | None:
        """None if it is wrong. A payload is compared with its own graph, and so that with the untiled one."""
        original, compiler = self._original.partition, trial.compiler
        partition = replace(trial.partition, repairs=original.repairs)
        if compiler.options.verify:
            with compiler.clock.stage("Verifying delegates"):
                if isinstance(verified := compiler.verified(partition, self._seen), Fault):
                    return None
                is_changed = verified.graph is not original.graph
                if is_changed and not have_equal_results(
                    original.graph, verified.graph, samples_for(original.graph, self._seen)
                ):
                    return None
            partition = verified
        return replace(trial, partition=partition)


def sram_by_value(partition: Partition) -> dict[Value, int]:
    """The SRAM that is in use while Vela's layers write each value. Vela may append to a tensor's name."""
    values = {value.name: value for operator in partition.graph.operators for value in operator.outputs}
    usage: dict[Value, int] = {}
    for layer in partition.estimate.layers if partition.estimate else ():
        if (name := _NAME.match(layer.name)) and (value := values.get(name[0])):
            usage[value] = max(usage.get(value, 0), layer.sram)
    return usage


def _notes(trials: list[_Trial]) -> Iterator[str]:
    stages = []
    for trial in trials:
        for *locations, tiles in trial.tiling.stages if trial.tiling else ():
            origins = (trial.compiler.origins.get(str(location)) for location in locations)
            names = dict.fromkeys(origin.module or origin.operator for origin in origins if origin)
            stages.append(f"{' to '.join(names)} in {tiles} tiles")
    if stages:
        more = f"; and {len(stages) - _NAMED_STAGES} more" if len(stages) > _NAMED_STAGES else ""
        yield f"To fit the memory, these stages are tiled: {'; '.join(stages[:_NAMED_STAGES])}{more}."
