"""Lets Vela's estimates choose: between forms for speed, and between schedules and tilings to fit the memory."""

import math
import time
from dataclasses import replace

from arm_passes import Strategy
from tosa_spec import Op
from tosac.backends.vela_config import vela_config
from tosac.options import Options
from tosac.pipeline.conversions import sram_without_conversions
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.fitting import fitted, within
from tosac.pipeline.limits import Limits
from tosac.pipeline.tuning import Tuner

# Enlarged scores are tiled if there are this many, and this many for each byte of scratch.
_LEAST_SCORES, _LEAST_SHARE = 1 << 16, 1 / 8
# The shares of the scratch to aim at, and the share of cycles that it is worth to save all of it.
_SHARES_TRIED, _WORTH = (0.3, 0.45, 0.6), 0.25


def best_attempt(compiler: DelegateCompiler, options: Options, limits: Limits) -> Attempt:
    """The default forms, or with a tuning budget the best that it finds; either way as near the limits as it gets."""

    def cost(attempt: Attempt) -> tuple[int, ...]:
        """Work on the CPU has no cycle estimate, so it must never look like a gain."""
        on_host = sum(placement.delegate is None for placement in attempt.lowered.placements)
        excess = limits.ram_excess(attempt) + limits.flash_excess(attempt)
        return on_host, excess, attempt.sram if options.optimize == "size" else 0, attempt.cycles

    # Where SRAM is only a cache, speed depends on cascades, and those stop at paired pixels.
    is_cached = compiler.target.npu is not None and vela_config(compiler.target, options).has_fast_scratch
    strategy = Strategy(rows_as_height=options.optimize == "size", pair_pixels=not is_cached)
    start = time.monotonic()
    best = compiler.attempt(options, strategy)
    if not compiler.target.npu:
        return best
    if options.tune:
        best, strategy = Tuner(compiler, options, cost, best, strategy, time.monotonic() - start).best()

    tried, best = [partition.tosa for partition in best.partitions], within(limits, best, compiler, options)
    compressed = replace(options, fast_weights=False)
    for fallback in options, compressed, replace(compressed, optimize="size"):
        if limits.flash_excess(best) or (limits.ram_excess(best) and fallback is options):
            other = compiler.attempt(fallback, strategy.everywhere("rows_as_height", True))
            if fallback is not options or [partition.tosa for partition in other.partitions] != tried:
                best = min(best, within(limits, other, compiler, fallback), key=cost)

    is_untiled_in_sram = not best.notes and not best.fast_scratch
    if options.optimize == "size" and is_untiled_in_sram and (sram := sram_without_conversions(best)):
        tiled = fitted(best, compiler, replace(options, max_sram=sram), None)
        best = min(best, tiled, key=cost) if tiled.scratch <= sram else best
    return _with_tiled_scores(best, compiler, options) if not best.notes and not best.fast_scratch else best


def _with_tiled_scores(attempt: Attempt, compiler: DelegateCompiler, options: Options) -> Attempt:
    """Scores that are enlarged only to be ranked need never be whole, and tiling them costs few cycles."""
    resized = {each.name for each in attempt.lowered.placements if each.origin.operator.startswith("upsample")}
    operators = [operator for partition in attempt.partitions for operator in partition.graph.operators]
    enlarged = {math.prod(value.shape) for each in operators if each.location in resized for value in each.outputs}
    ranked = {math.prod(each.inputs[0].shape) for each in operators if each.op is Op.ARGMAX}
    if max(enlarged & ranked, default=0) < max(_LEAST_SCORES, attempt.scratch * _LEAST_SHARE):
        return attempt
    for share in _SHARES_TRIED:
        tiled = fitted(attempt, compiler, replace(options, max_sram=(sram := int(attempt.scratch * share))), None)
        if tiled.scratch <= sram and tiled.cycles <= attempt.cycles * (1 + _WORTH * (1 - share)):
            return tiled
    return attempt
