"""`weight_bits="auto"`: the finest weights that fit the flash, or else the coarsest that reach the accuracy target."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from arm_passes import Program, Strategy, WeightSteps, widen_until
from arm_passes.accuracy import Widening, coarsen_until, measure_weakest
from tosac.options import Options
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.limits import Limits
from tosac.pipeline.search import best_attempt

_LEVELS = 512
_MOST_PROBES = 6
_NEAR = 0.985  # of the limit
_RECORD_BYTES = 10  # an output channel's scale and bias
_CODING_LOSS = 1.06  # Vela's stream against the entropy


@dataclass
class WeightSearch:
    """`source` is the canonical program, and accuracy is judged on `samples`. `widening` is kept up to date."""

    compiler: DelegateCompiler
    options: Options
    limits: Limits
    source: Program
    samples: Sequence[Sequence[Tensor]]
    widening: Widening | None
    warnings: list[str] = field(default_factory=list)

    def best(self) -> Attempt:
        limit, prepared, clock = self.options.max_flash, self.compiler.prepared, self.compiler.clock
        with clock.stage("Choosing the weights' steps"):
            steps = prepared.weight_steps(self.samples)
            level = 0.0 if limit else coarsen_until(prepared, steps, self._is_accurate, clock.progress)
        compressed = replace(self.options, fast_weights=False)
        if not limit:
            attempt = self._finished(compressed)
        elif steps.entropy_bytes(0) > limit or self.limits.flash_excess(attempt := self._finished(self.options)):
            level, attempt = self._within(limit, steps, compressed)
        if self.options.min_sqnr_db is not None:
            self._check(self.options.min_sqnr_db, is_coarse=bool(steps.at(level)))
        return replace(attempt, notes=(*attempt.notes, _summary(steps, level)))

    def _within(self, limit: int, steps: WeightSteps, options: Options) -> tuple[float, Attempt]:
        """Wider values, tiling and tuning change the size, so a finished program can miss what its probe met."""
        compiler, aim = self.compiler, limit
        while True:
            level = self._level_for(aim, steps, options)
            compiler.prepared.coarsen(steps.at(level))
            if self.widening and level:
                target, progress = self.widening.target_db, compiler.clock.progress
                self.widening = widen_until(compiler.prepared, target, self.samples, progress, self.source)
                compiler.widened = self.widening.nodes
            excess = self.limits.flash_excess(attempt := self._finished(options))
            if not excess or level == steps.top:
                return level, attempt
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

    def _weakest_db(self) -> float:
        return measure_weakest(self.compiler.prepared, self.source, self.compiler.widened, self.samples)

    def _is_accurate(self) -> bool:
        return self.options.min_sqnr_db is None or self._weakest_db() >= self.options.min_sqnr_db

    def _check(self, target_db: float, is_coarse: bool) -> None:
        reached = self._weakest_db()
        if self.widening:
            self.widening = replace(self.widening, sqnr_db=reached)
        elif reached < target_db:
            weights = "the weights that fit the flash give" if is_coarse else "even 8-bit weights give"
            remedies = ["allow more flash"] * is_coarse + ["use precision auto"] * (self.options.precision == "int8")
            self.warnings.append(
                f"The accuracy target of {target_db:g} dB is not met: {weights} {reached:.1f} dB in the worst part. "
                f"To mend it, {'; or '.join([*remedies, 'lower the target'])}."
            )


def _summary(steps: WeightSteps, level: float) -> str:
    if not (layers := len(steps.at(level))):
        return "All weights keep their 8 bits."
    return (
        f"The weights of {layers} layers have coarser steps. "
        f"Their entropy over all layers is {steps.bits(level):.1f} bits a weight, against {steps.bits(0):.1f} before."
    )
