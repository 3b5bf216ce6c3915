"""Moves that give cycles for memory. Each takes the best build so far, and returns one that is no worse."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from exir_firmware import whole_lines
from tosa_opt import sram_without_conversions
from tosa_spec import Op
from tosac.pipeline import CompiledParts
from tosac.search.builds import Build
from tosac.search.candidates import Choices
from tosac.search.limits import Limits

_MOST_ROUNDS = 3
_CACHE_SHARE = 1 / 4
# Enlarged scores are tiled if there are this many, and this many for each byte of scratch.
_LEAST_SCORES, _LEAST_SHARE = 1 << 16, 1 / 8
# The shares of the scratch to aim at, and the share of cycles that it is worth to save all of it.
_SHARES_TRIED, _WORTH = (0.3, 0.45, 0.6), 0.25


def fit_delegates(best: Build, limits: Limits) -> Build:
    """Gives the delegates the room that the limits leave.

    Without a runtime, tensors lie inside the scratch while it is idle. A smaller one hides fewer, and leaves less room.
    """
    total = None
    for turn in range(_MOST_ROUNDS):
        if not limits.ram_excess(best) or (turn and (limits.room(best) or 0) >= (total or 0)):
            break
        total = limits.room(best)
        unfitted = best.builder.build(best.candidate.unfitted())
        best = min(_within(best, *_room(unfitted, limits.sram, total)), best, key=limits.ram_excess)
    return best


def leaner_forms(best: Build, limits: Limits) -> Build:
    """Tries forms that can be cascaded, in the methods that set the peak."""
    if not limits.ram_excess(best):
        return best
    alone = [best.part([method.name]) for method in best.compiled]
    large = [place for place, own in enumerate(alone) if limits.ram_excess(own) or own.scratch == best.scratch]
    candidate = best.candidate.unfitted().changed(
        lambda each: replace(each, forms=replace(each.forms, rows_as_height=True)), large
    )
    return min(best, fit_delegates(best.builder.build(candidate), limits), key=limits.rank)


def tile_conversions(best: Build, limits: Limits) -> Build:
    """Tiles the conversions of inputs and outputs. Each holds its tensor twice, which may be what sets the peak."""
    for place, method in _untiled(best) if limits.prefers_size else ():
        if sram := sram_without_conversions(method.partitions):
            tiled = _within(best, sram, None, [place])
            best = min(best, tiled, key=limits.rank) if tiled.part([method.name]).scratch <= sram else best
    return best


def tile_scores(best: Build, limits: Limits) -> Build:
    """Tiles scores that are enlarged only to be ranked. They need never be whole, and it costs few cycles."""
    for place, method in _untiled(best):
        whole = best.part([method.name])
        if _enlarged_scores(method) < max(_LEAST_SCORES, whole.scratch * _LEAST_SHARE):
            continue
        for share in _SHARES_TRIED:
            tiled = _within(best, sram := int(whole.scratch * share), None, [place])
            own = tiled.part([method.name])
            is_worth_it = own.scratch <= sram and own.cycles <= whole.cycles * (1 + _WORTH * (1 - share))
            if is_worth_it and limits.are_exceeded(tiled) <= limits.are_exceeded(best):
                best = tiled
                break
    return best


def _room(unfitted: Build, sram: int | None, total: int | None) -> tuple[int | None, int | None]:
    """The scratch and the fast scratch that keep to `sram`, and together to `total`."""
    if not unfitted.builder.project.target.has_fast_scratch:
        return min(limit for limit in (total, sram) if limit is not None), None
    if total is None:
        return None, sram
    cache = min(unfitted.fast_scratch, max(total - unfitted.scratch, int(total * _CACHE_SHARE), 1))
    return total - whole_lines(cache), cache


def _within(build: Build, scratch: int | None, fast_scratch: int | None, only: Collection[int] | None = None) -> Build:
    def fitted(each: Choices) -> Choices:
        return replace(each, room=replace(each.budget, scratch=scratch, fast_scratch=fast_scratch))

    return build.builder.build(build.candidate.changed(fitted, only))


def _untiled(build: Build) -> Iterator[tuple[int, CompiledParts]]:
    """The methods that have all their tensors whole, and in SRAM."""
    for place, method in enumerate(build.compiled):
        if not any(each.tiled or (each.estimate and each.estimate.fast_scratch) for each in method.partitions):
            yield place, method


def _enlarged_scores(method: CompiledParts) -> int:
    resized = {name for name, origin in method.origins.items() if origin.operator.startswith("upsample")}
    operators = [operator for partition in method.partitions for operator in partition.graph.operators]
    enlarged = {math.prod(value.shape) for each in operators if each.label in resized for value in each.outputs}
    return max(enlarged & {math.prod(each.inputs[0].shape) for each in operators if each.op is Op.ARGMAX}, default=0)
