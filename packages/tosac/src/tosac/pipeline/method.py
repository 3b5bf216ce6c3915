"""One method on its way through the stages."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import exir_schema
from arm_passes import (
    FloatConfig,
    LoweredProgram,
    PreparedProgram,
    Program,
    QuantizationConfig,
    Rejection,
    Strategy,
    WeightSteps,
    is_prequantized,
    legalize_for_host,
    on_host,
    short_floats_in,
)
from arm_passes.accuracy import wider_operators
from arm_passes.checks import Finding, Measurement, SizeCheck, Streams, Subject, TrueSizeRunner, missed_task
from tosa_opt import Partition
from tosac.accuracy import Diagnosis, FloatAttempt, Remedies, RemedyAttempt
from tosac.errors import TosacError
from tosac.inputs import MethodSpec
from tosac.options import Options
from tosac.pipeline.assessment import Assessment, assess
from tosac.pipeline.clock import Clock
from tosac.pipeline.compiled_parts import CompiledParts
from tosac.pipeline.outcome import Outcome, place_operators, ports_of, states_of
from tosac.runtime import HostRunner
from tosac.targets import Target

_KEPT_SAMPLES = 2
_FOR_WEIGHT_STEPS = 8


class MethodCompiler:
    """Calibrates, lowers and measures one method.

    `program` is its canonical float program. `label` names it in errors, unless it is the only one.
    """

    mismatch: Finding | None = None
    """How it disagrees with its eager module when the methods take turns."""
    size_check: SizeCheck | None = None

    def __init__(
        self,
        method: MethodSpec,
        label: str | None,
        program: Program,
        data: Streams,
        config: QuantizationConfig | None,
        target: Target,
        options: Options,
        clock: Clock,
        floats: FloatConfig | None = None,
    ) -> None:
        self.is_calibrated = bool(config or floats)
        self.is_half = bool(floats and short_floats_in(method.model.exported))
        self.method, self.label, self.program, self.data = method, label, program, data
        self.target, self.options, self.clock = target, options, clock
        devices = [backend.device for backend in target.backends]
        self.prepared = (
            PreparedProgram(program, devices[0].spec, config, options.rules, clock.after_pass, devices, floats)
            if devices
            else None
        )
        for layer in self.prepared.tied_layers if self.prepared else ():
            program.notes.append(f"To save flash, {layer} reads the embedding table, and has no weights of its own.")
        self.weight_steps = cache(self._weight_steps)

    def calibrate(self) -> None:
        assert self.prepared is not None
        with self.clock.stage("Calibrating"):
            notes = self.prepared.calibrate(self.data.for_calibrating(self.clock.display.advance), self.data.spare)
        if self.prepared.calibration:
            self.data.held_out = self.prepared.calibration.held_out
        self.note_calibration(notes)

    def note_calibration(self, notes: Sequence[str]) -> None:
        assert self.prepared is not None
        self.program.notes[:] = self.prepared.float_notes([*self.program.notes, *notes], self.data.is_example)
        if self.data.is_example:
            self.prepared.derive_ranges()
        if self.data.is_example and (guessed := self.prepared.guessed_ranges()):
            which = f"the ranges of {len(guessed)} operators, such as {guessed[0]}"
            self.program.notes.append(f"No calibration data was given, so the example inputs set {which}.")

    def lower(self, forms: Strategy, rejections: Collection[Rejection]) -> LoweredProgram:
        if self.prepared is None:
            return on_host(self.program)
        with self.clock.stage("Lowering to TOSA"):
            lowered = self.prepared.lower((), forms, rejections, keep_movers=not self.options.fallback)
        if not self.options.fallback:
            _refuse_fallbacks(lowered)
        return lowered

    def compiled(self, lowered: LoweredProgram, partitions: list[Partition]) -> CompiledParts:
        @cache
        def for_host() -> Program:
            legalize_for_host(program := lowered.host_program())
            return program

        is_tied = bool(self.prepared and self.prepared.tied_layers)
        return CompiledParts(self.method.name, lowered, partitions, for_host, is_tied)

    def subject(self, lowered: LoweredProgram, runner: HostRunner) -> Subject:
        padding = self.program.padding
        return Subject(lowered, TrueSizeRunner(runner, padding) if padding else runner, self.prepared)

    def assess(self, subject: Subject, measured: Measurement | None) -> Assessment:
        """Measures the method, unless it was `measured` together with others."""
        with self.clock.stage("Measuring accuracy"):
            found = assess(self.method.model, self.program, subject, self.data, self.options, measured, self.mismatch)
            if self.size_check is None:
                return found
            sizes = self.size_check.verdict(subject, self.options.min_sqnr_db)
            return replace(found, findings=[*found.findings, *sizes.findings], notes=[*found.notes, *sizes.notes])

    def outcome(
        self,
        built: exir_schema.Program,
        compiled: CompiledParts,
        weight_level: float,
        assessment: Assessment,
        try_remedy: RemedyAttempt | None,
        try_floats: FloatAttempt,
    ) -> Outcome:
        program, measured, quantized = self.program, assessment.measurement, assessment.subject.quantized
        has_scales = is_prequantized(self.method.model.exported)
        remedies = Remedies(self.target, self.options, compiled.lowered, has_scales, try_remedy, try_floats)
        findings = [*assessment.findings, *measured.findings]
        if assessment.has_floor:
            diagnosis = Diagnosis(measured, compiled.lowered, quantized, remedies, assessment.layer_errors)
            findings += diagnosis.findings(findings)
        findings += missed_task(measured.task, partial(remedies.for_the_task, bool(findings), assessment.layer_errors))
        return Outcome(
            built,
            program,
            compiled.partitions,
            place_operators(compiled.lowered.placements, compiled.partitions),
            *ports_of(compiled.lowered, self.data.conversion.pixels),
            measured.sqnr_db,
            measured.samples,
            measured.is_unseen,
            assessment.layer_errors,
            [
                *program.notes,
                *compiled.tiling_notes(),
                *self._weight_notes(weight_level),
                *self._cpu_notes(compiled),
                *assessment.notes,
            ],
            self.clock.timings,
            measured,
            [finding.message for finding in findings],
            repairs=compiled.repairs(),
            method=self.method.name,
            family=self.method.family,
            states=states_of(compiled.lowered),
            widths=wider_operators(compiled.lowered),
            samples=[compiled.stored(sample.inputs) for sample in self.data.typical(_KEPT_SAMPLES)],
        )

    def _weight_steps(self) -> WeightSteps:
        assert self.prepared is not None
        with self.clock.stage("Choosing the weights' steps"):
            return self.prepared.weight_steps([sample.inputs for sample in self.data.typical(_FOR_WEIGHT_STEPS)])

    def _cpu_notes(self, compiled: CompiledParts) -> Iterator[str]:
        has_c = any(each.device.has_library for each in compiled.lowered.delegates)
        if has_c and self.target.has_cpu_beside_npu and self.options.runtime != "none" and not self.options.kernels:
            yield (
                "Part of the program is C for the Cortex-M, which the firmware folder builds. For a .pte that needs "
                "only ExecuTorch's own kernels, give cpu='portable' (--cpu portable)."
            )

    def _weight_notes(self, level: float) -> Iterator[str]:
        if level and (layers := len((steps := self.weight_steps()).at(level))):
            yield (
                f"The weights of {layers} layers have coarser steps. Their entropy over all layers is "
                f"{steps.bits(level):.1f} bits a weight, against {steps.bits(0):.1f} before."
            )
        elif self.options.weight_bits == "auto":
            yield "All weights keep their 8 bits."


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
