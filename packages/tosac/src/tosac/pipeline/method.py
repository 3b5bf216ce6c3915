"""One method on its way through the stages."""

from collections.abc import Sequence
from functools import cache

from torch import Tensor

import exir_schema
from arm_passes import (
    Format,
    PreparedProgram,
    Program,
    QuantizationConfig,
    WeightSteps,
    is_prequantized,
    legalize_for_host,
    on_host,
)
from arm_passes.accuracy import wider_operators
from arm_passes.checks import Finding, Measurement, Streams, Subject
from exir_schema import FORWARD
from tosac.accuracy import Diagnosis, Remedies, RemedyAttempt
from tosac.build import Body, link_methods
from tosac.build.arrays import Array
from tosac.inputs import MethodSpec
from tosac.options import Options
from tosac.pipeline.assessment import Assessment, assess
from tosac.pipeline.clock import Clock
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.limits import Limits
from tosac.pipeline.outcome import Outcome, place_operators, ports_of, states_of
from tosac.pipeline.search import best_attempt
from tosac.pipeline.weights import WeightSearch
from tosac.runtime import HostRunner, first_delegate_inputs
from tosac.targets import Target

_KEPT_SAMPLES = 2
_FOR_WEIGHT_STEPS = 8


class MethodCompiler:
    """`program` is the method's canonical float program. `label` names it in errors, unless it is the only one."""

    attempt: Attempt
    """The one that `search` chose."""
    mismatch: Finding | None = None
    """How it disagrees with its eager module when the methods take turns."""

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
    ) -> None:
        self.method, self.label, self.program, self.data = method, label, program, data
        self.target, self.options, self._clock = target, options, clock
        spec = target.spec
        self.prepared = PreparedProgram(program, spec, config, options.rules, clock.after_pass) if spec else None
        for layer in self.prepared.tied_layers if self.prepared else ():
            program.notes.append(f"To save flash, {layer} reads the embedding table, and has no weights of its own.")
        self.weight_level = 0.0
        """With `weight_bits="auto"` and no limit on flash, the level of the weights' steps."""
        self.weight_steps = cache(self._weight_steps)
        self.body, self.alone = cache(self._body), cache(self._alone)

    def calibrate(self) -> None:
        assert self.prepared is not None
        with self._clock.stage("Calibrating"):
            notes = self.prepared.calibrate(self.data.for_calibrating(self._clock.display.advance), self.data.spare)
        assert self.prepared.calibration is not None
        self.data.held_out = self.prepared.calibration.held_out
        self.note_calibration(notes)

    def note_calibration(self, notes: Sequence[str]) -> None:
        assert self.prepared is not None
        self.program.notes += notes
        if self.data.is_example:
            self.prepared.derive_ranges()
        if self.data.is_example and (guessed := self.prepared.guessed_ranges()):
            which = f"the ranges of {len(guessed)} operators, such as {guessed[0]}"
            self.program.notes.append(f"No calibration data was given, so the example inputs set {which}.")

    def search(self, options: Options) -> None:
        """Chooses the attempt that comes nearest to the limits in `options`."""
        if self.prepared is None:
            self.attempt = Attempt(on_host(self.program), [])
            return
        compiler = DelegateCompiler(self.prepared, self.target, self._clock, self._delegate_inputs)
        limits = Limits(options, self.alone)
        if options.weight_bits == "auto":
            search = WeightSearch(compiler, options, limits, self.weight_steps)
            self.attempt = search.within(options.max_flash) if options.max_flash else search.at(self.weight_level)
        else:
            self.attempt = best_attempt(compiler, options, limits)

    def constant_methods(self, attempt: Attempt, name: str) -> dict[str, int | float]:
        """Under the names that ExecuTorch's own integer I/O uses."""
        methods: dict[str, int | float] = {}
        prefix = "" if name == FORWARD else f"{name}_"
        for side, formats in ("input", attempt.lowered.inputs), ("output", attempt.lowered.outputs):
            for index, form in enumerate(formats):
                if form.encoding is not None:
                    names = (f"{prefix}{side}{index}_{key}" for key in ("scale", "zp", "quant_min", "quant_max"))
                    methods |= zip(names, form.parameters[:4], strict=True)
        return methods

    def subject(self, runner: HostRunner) -> Subject:
        return Subject(self.attempt.lowered, runner, self.prepared)

    def assess(self, runner: HostRunner, measured: Measurement | None) -> Assessment:
        """Measures the method that `runner` executes, unless it was `measured` together with others."""
        model, subject = self.method.model, self.subject(runner)
        with self._clock.stage("Measuring accuracy"):
            return assess(model, self.program, subject, self.data, self.options, measured, self.mismatch)

    def outcome(
        self, built: exir_schema.Program, attempt: Attempt, assessment: Assessment, try_remedy: RemedyAttempt | None
    ) -> Outcome:
        program, measured, quantized = self.program, assessment.measurement, assessment.subject.quantized
        has_scales = is_prequantized(self.method.model.exported)
        remedies = Remedies(self.target, self.options, attempt.lowered, has_scales, try_remedy)
        findings = [*assessment.findings, *measured.findings]
        findings += Diagnosis(measured, attempt.lowered, quantized, remedies, assessment.layer_errors).findings(
            findings
        )
        return Outcome(
            built,
            program,
            attempt.partitions,
            place_operators(attempt.lowered.placements, attempt.partitions),
            *ports_of(attempt.lowered),
            measured.sqnr_db,
            measured.samples,
            measured.is_unseen,
            assessment.layer_errors,
            [*program.notes, *attempt.notes, *assessment.notes],
            self._clock.timings,
            measured,
            [finding.message for finding in findings],
            method=self.method.name,
            family=self.method.family,
            states=states_of(attempt.lowered),
            widths=wider_operators(attempt.lowered),
            samples=[_stored(attempt, sample.inputs) for sample in self.data.typical(_KEPT_SAMPLES)],
        )

    def _weight_steps(self) -> WeightSteps:
        assert self.prepared is not None
        with self._clock.stage("Choosing the weights' steps"):
            return self.prepared.weight_steps([sample.inputs for sample in self.data.typical(_FOR_WEIGHT_STEPS)])

    def _body(self, attempt: Attempt) -> Body:
        with self._clock.stage("Building the program"):
            lowered = attempt.lowered.host_program()
            legalize_for_host(lowered)
            is_tied = bool(self.prepared and self.prepared.tied_layers)
            return Body(lowered, [partition.payload for partition in attempt.partitions], is_tied)

    def _alone(self, attempt: Attempt, overlap_io: bool) -> exir_schema.Program:
        """A program that has only this method, as its `forward`."""
        body = self.body(attempt)
        with self._clock.stage("Building the program"):
            return link_methods({FORWARD: body}, self.constant_methods(attempt, FORWARD), overlap_io)

    def _delegate_inputs(self, attempt: Attempt) -> list[list[Array] | None]:
        stored = [_stored(attempt, sample) for sample in self.data.first()]
        program = self.alone(attempt, self.options.overlap_io)
        return first_delegate_inputs(program, [partition.graph for partition in attempt.partitions], stored)


def _stored(attempt: Attempt, sample: Sequence[Tensor]) -> list[Tensor]:
    return list(map(Format.store, attempt.lowered.inputs, sample))
