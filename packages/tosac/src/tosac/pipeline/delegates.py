"""Lowers and compiles every delegate, and moves to the CPU what the back end cannot be brought to get right."""

from collections.abc import Callable
from dataclasses import dataclass, field

from arm_passes import LoweredProgram, PreparedProgram, Strategy
from tosac.errors import TosacError
from tosac.options import Options
from tosac.pipeline.clock import Clock
from tosac.pipeline.outcome import Partition
from tosac.pipeline.partitions import PartitionCompiler
from tosac.targets import Target
from tosac.verification import Fault, Sample

_MOST_REJECTIONS = 64


@dataclass(frozen=True, eq=False)
class Attempt:
    lowered: LoweredProgram
    partitions: list[Partition]
    notes: tuple[str, ...] = ()

    @property
    def cycles(self) -> int:
        return sum(p.estimate.cycles for p in self.partitions if p.estimate)

    @property
    def sram(self) -> int:
        return max((p.estimate.sram for p in self.partitions if p.estimate), default=0)

    @property
    def scratch(self) -> int:
        return max((p.estimate.scratch for p in self.partitions if p.estimate), default=0)

    @property
    def fast_scratch(self) -> int:
        return max((p.estimate.fast_scratch for p in self.partitions if p.estimate), default=0)


@dataclass
class DelegateCompiler:
    """Remembers what the back end rejected, from one attempt to the next."""

    prepared: PreparedProgram
    target: Target
    clock: Clock
    delegate_inputs: Callable[[Attempt], list[Sample | None]]
    """What each delegate is given for a calibration sample, if that reaches it."""
    _rejected: dict[str, str] = field(default_factory=dict)

    def attempt(self, options: Options, strategy: Strategy) -> Attempt:
        for _ in range(_MOST_REJECTIONS):
            with self.clock.stage("Lowering to TOSA"):
                lowered = self.prepared.lower((), strategy, self._rejected, keep_movers=not options.fallback)
            if not options.fallback:
                _refuse_fallbacks(lowered)
            compiler = self.partition_compiler(lowered, options)
            results = [compiler.compile(delegate.graph) for delegate in lowered.delegates]
            attempt = self._accepted(lowered, results)
            if attempt and attempt.partitions and options.verify and self.target.npu:
                with self.clock.stage("Verifying delegates"):
                    results = list(map(compiler.verified, attempt.partitions, self.delegate_inputs(attempt)))
                attempt = self._accepted(lowered, results)
            if attempt:
                return attempt
        raise TosacError(
            f"The back end rejects over {_MOST_REJECTIONS} operators, the last with: {[*self._rejected.values()][-1]}"
        )

    def partition_compiler(self, lowered: LoweredProgram, options: Options) -> PartitionCompiler:
        origins = {placement.name: placement.origin for placement in lowered.placements}
        return PartitionCompiler(self.target, options, self.clock, origins)

    def _accepted(self, lowered: LoweredProgram, results: list[Partition | Fault]) -> Attempt | None:
        """None if there are faults. The nodes responsible are then among the rejected."""
        faults = [result for result in results if isinstance(result, Fault)]
        for fault in faults:
            if fault.culprit is None or not fault.culprit.location:
                raise TosacError(f"{fault.reason} No single operator is responsible.")
            self._rejected[fault.culprit.location] = fault.reason
        return None if faults else Attempt(lowered, [result for result in results if isinstance(result, Partition)])


def _refuse_fallbacks(lowered: LoweredProgram) -> None:
    reasons = {
        placement.origin: placement.reason for placement in reversed(lowered.placements) if placement.is_fallback
    }
    if reasons:
        listed = "; ".join(f"{origin}: {reason}" for origin, reason in list(reversed(reasons.items()))[:3])
        more = f"; and {len(reasons) - 3} more" if len(reasons) > 3 else ""
        raise TosacError(
            f"The CPU fall-back is off, but it is needed for {listed}{more}. Allow it, or change the model."
        )
