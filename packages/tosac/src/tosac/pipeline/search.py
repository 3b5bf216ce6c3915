"""Lets Vela's estimates choose: between forms for speed, and between schedules to fit the memory."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

from arm_passes import Origin, Strategy
from tosac.errors import TosacError
from tosac.options import Options
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.outcome import node_behind

_NAMED = 5


def best_attempt(compiler: DelegateCompiler, options: Options, flash_of: Callable[[Attempt], int]) -> Attempt:
    """The default forms, or with a tuning budget the best that it finds; either way within the memory limits."""

    def cost(attempt: Attempt) -> tuple[int, ...]:
        """Work on the CPU has no cycle estimate, so it must never look like a gain."""
        on_host = sum(placement.delegate is None for placement in attempt.lowered.placements)
        excess = max(attempt.sram - (options.max_sram or attempt.sram), 0)
        excess += max(flash_of(attempt) - options.max_flash, 0) if options.max_flash else 0
        return on_host, excess, attempt.sram if options.optimize == "size" else 0, attempt.cycles

    strategy = Strategy(rows_as_height=options.optimize == "size")
    start = time.monotonic()
    best = compiler.attempt(options, strategy)
    each = time.monotonic() - start
    deadline = time.monotonic() + (options.tune if compiler.target.npu else 0)
    for number, (name, chosen) in enumerate(choices := asdict(strategy).items(), 1):
        if time.monotonic() + each > deadline:
            break
        compiler.clock.prefix = f"Tuning {number} of {len(choices)}, best {best.cycles:,} cycles: "
        other = compiler.attempt(options, changed := replace(strategy, **{name: not chosen}))
        if cost(other) < cost(best):
            best, strategy = other, changed
    compiler.clock.prefix = ""

    if cost(best)[1] and compiler.target.npu:
        smallest = replace(options, optimize="size"), replace(strategy, rows_as_height=True)
        best = min(best, compiler.attempt(options, smallest[1]), compiler.attempt(*smallest), key=cost)
    _check_fit(best, options, flash_of)
    return best


def _check_fit(attempt: Attempt, options: Options, flash_of: Callable[[Attempt], int]) -> None:
    origins = {placement.name: placement.origin for placement in attempt.lowered.placements}
    if options.max_sram and attempt.sram > options.max_sram:
        uses = (use for p in attempt.partitions if p.estimate for use in p.estimate.tensors)
        largest = _largest((origins.get(node_behind(use.name), use.name), use.size) for use in uses)
        raise TosacError(
            f"{_shortfall('SRAM', attempt.sram, options.max_sram)} The largest tensors are {largest}. "
            "Use a smaller input, or a memory mode that keeps the arena elsewhere."
        )
    if options.max_flash and (flash := flash_of(attempt)) > options.max_flash:
        largest = _largest(
            (origins.get(operator.location, operator.location), value.data.nbytes)
            for partition in attempt.partitions
            for operator in partition.graph.operators
            for value in operator.inputs
            if value.data is not None
        )
        raise TosacError(
            f"{_shortfall('flash', flash, options.max_flash)} The largest tensors are {largest or 'on the CPU'}. "
            "Try 4-bit weights (--weight-bits 4), or a smaller model."
        )


def _shortfall(memory: str, needed: int, limit: int) -> str:
    return f"The program needs {needed:,} bytes of {memory}, {needed - limit:,} more than the limit of {limit:,}."


def _largest(tensors: Iterable[tuple[Origin | str, int]]) -> str:
    ranked = sorted(dict.fromkeys(tensors), key=lambda tensor: tensor[1], reverse=True)
    return "; ".join(f"{size:,} bytes for {owner}" for owner, size in ranked[:_NAMED])
