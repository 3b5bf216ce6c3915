"""The last stage: measures the built program, and collects the warnings."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from arm_passes import LayerError, Program, is_prequantized, layer_errors
from tosac.accuracy import (
    Diagnosis,
    Finding,
    Measurement,
    Reference,
    Remedies,
    Subject,
    check_export,
    check_own_scales,
    check_weights,
    measure,
)
from tosac.inputs import Model
from tosac.options import Options
from tosac.pipeline.data import Streams
from tosac.targets import Target


@dataclass(frozen=True)
class Assessment:
    measurement: Measurement
    warnings: list[str]
    notes: list[str]
    layer_errors: Callable[[], list[LayerError]]


def assess(
    model: Model,
    program: Program,
    subject: Subject,
    data: Streams,
    target: Target,
    options: Options,
    measured: Measurement | None = None,
    mismatch: Finding | None = None,
) -> Assessment:
    """`program` is the canonical float program that `subject` was made from. It may have been `measured` already."""
    has_given_scales, quantized = is_prequantized(model.exported), subject.quantized
    findings: list[Finding] = check_weights(model.exported)
    if quantized and not has_given_scales:
        findings += data.spread.survey.findings(data.is_example)
    elif quantized and subject.prepared and data.is_example:
        findings += check_own_scales(subject.prepared)
    reference, has_state, notes = Reference(program), bool(program.states), list[str]()
    with ExitStack() as stack:
        if model.eager:
            stack.enter_context(model.eager.borrowed())
            eager = Reference(program, model.eager, data.conversion)
            check = check_export(eager, model.exported, data.spread.samples(), bool(options.passes))
            reference, has_state = check.reference, has_state or check.has_state
            findings, notes = [*findings, *(check.findings or filter(None, [mismatch]))], [*check.notes]
        measurement = measured or measure(subject, reference, data.for_measuring(), data.has_evaluation, has_state)
    findings += measurement.findings
    if subject.widening and not subject.widening.is_met:
        findings.append(Finding("missed_target", str(subject.widening)))
    lowered, samples = subject.lowered, measurement.diagnostic_inputs

    @cache
    def errors() -> list[LayerError]:
        start = measurement.diagnostic_state
        return layer_errors(quantized.starting_from(start), lowered.starting_from(start), samples) if quantized else []

    remedies = Remedies(target, options, lowered, has_given_scales, subject.widening)
    findings += Diagnosis(measurement, lowered, quantized, remedies, errors).findings(findings)
    return Assessment(measurement, [finding.message for finding in findings], [*notes, *measurement.notes], errors)
