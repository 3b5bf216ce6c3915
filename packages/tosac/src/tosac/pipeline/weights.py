"""`weight_bits="auto"`: compiles with the finest weights that fit the flash, or with those that the floor allows."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace

from arm_passes import Strategy, WeightSteps
from tosac.options import Options
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.limits import Limits
from tosac.pipeline.search import best_attempt

_LEVELS = 512
_MOST_PROBES = 6
_NEAR = 0.985  # of the limit
_RECORD_BYTES = 10  # an output channel's scale and bias
_CODING_LOSS = 1.06  # Vela's stream against the entropy


@dataclass(frozen=True)
class WeightSearch:
    compiler: DelegateCompiler
    options: Options
    limits: Limits
    steps: Callable[[], WeightSteps]

    def at(self, level: float) -> Attempt:
        """With steps that were chosen for their accuracy. Level 0 is that of 8 bits."""
        return self._noted(self._finished(replace(self.options, fast_weights=False)), level)

    def within(self, limit: int) -> Attempt:
        """Wider values, tiling and tuning change the size, so a finished program can miss what its probe met."""
        prepared, options, aim = self.compiler.prepared, replace(self.options, fast_weights=False), limit
        prepared.coarsen({})  # an earlier search may have had another limit
        steps = self.steps()
        if steps.entropy_bytes(0) <= limit and not self.limits.flash_excess(attempt := self._finished(self.options)):
            return self._noted(attempt, 0)
        while True:
            level = self._level_for(aim, steps, options)
            prepared.coarsen(steps.at(level))
            excess = self.limits.flash_excess(attempt := self._finished(options))
            if not excess or level == steps.top:
                return self._noted(attempt, level)
            aim = min(aim - excess, int(aim * _NEAR))

    def _level_for(self, limit: int, steps: WeightSteps, options: Options) -> float:
        """Each probe is compiled by Vela, and shows how much the estimate leaves out, such as commands and tables."""
        levels = [steps.top * i / _LEVELS for i in range(_LEVELS)] + [steps.top]

        def estimate(level: float) -> float:
            return steps.entropy_bytes(level) * _CODING_LOSS + steps.channels * _RECORD_BYTES

        too_fine, fits, left_out = -1, _LEVELS, 0.0
        for _ in range(_MOST_PROBES):
            room = limit * (1 + _NEAR) / 2 - left_out
            probe = bisect.bisect(levels, False, too_fine + 1, fits - 1, key=lambda level: estimate(level) <= room)
            self.compiler.prepared.coarsen(steps.at(levels[probe]))
            size = self.limits.flash(self.compiler.attempt(replace(options, verify=False), Strategy()))
            too_fine, fits = (too_fine, probe) if size <= limit else (probe, fits)
            if limit * _NEAR <= size <= limit or fits - too_fine <= 1:
                break
            left_out = size - estimate(levels[probe])
        return levels[fits]

    def _finished(self, options: Options) -> Attempt:
        """The weights meet the limit on flash here, so the search trades no cycles for it."""
        return best_attempt(self.compiler, options, replace(self.limits, counts_flash=False))

    def _noted(self, attempt: Attempt, level: float) -> Attempt:
        return replace(attempt, notes=(*attempt.notes, _summary(self.steps(), level)))


def _summary(steps: WeightSteps, level: float) -> str:
    if not (layers := len(steps.at(level))):
        return "All weights keep their 8 bits."
    return (
        f"The weights of {layers} layers have coarser steps. "
        f"Their entropy over all layers is {steps.bits(level):.1f} bits a weight, against {steps.bits(0):.1f} before."
    )
