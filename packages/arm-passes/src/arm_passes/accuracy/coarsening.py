"""The coarsest weights that reach an accuracy target."""

from collections.abc import Callable, Iterable

from torch.fx import Node

from arm_passes.accuracy.sqnr import float_results, simulated
from arm_passes.accuracy.widening import Samples, compared, weakest_db
from arm_passes.ir.program import Program
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.coarsening import WeightSteps

_PRECISION = 0.1  # of a level


def measure_weakest(prepared: PreparedProgram, source: Program, widened: Iterable[Node], samples: Samples) -> float:
    """The SQNR of the weakest part of any output. The parts are found in `source`, the canonical program."""
    return weakest_db(compared(source, float_results(prepared.program, samples), simulated(prepared.lower(widened))))


def coarsen_until(
    prepared: PreparedProgram, steps: WeightSteps, is_accurate: Callable[[], bool], progress: Callable[[str], None]
) -> float:
    """Bisects for the highest level at which `is_accurate`, and leaves `prepared` at it. That may be level 0."""
    low, high = 0.0, steps.top + _PRECISION
    while high - low > _PRECISION:
        level = (low + high) / 2
        progress(f"Trying weights of {steps.bits(level):.1f} bits")
        prepared.coarsen(steps.at(level))
        low, high = (level, high) if is_accurate() else (low, level)
    prepared.coarsen(steps.at(low))
    return low
