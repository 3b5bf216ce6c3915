"""The checks of weights, data, exports and lowered programs, used without a driver."""

import io
import math

import pytest
import torch
from torch import nn

from arm_passes import ArmPassError, PreparedProgram, QuantizationConfig, canonicalize, measure_sqnr, merge_overlapping
from arm_passes.checks import (
    CallLog,
    Conversion,
    FloatMethod,
    InterpretingRunner,
    NumberedSample,
    Reference,
    Streams,
    Subject,
    check_export,
    check_together,
    check_weights,
    measure,
    measure_together,
)
from arm_passes.eager import export_module
from tosa_spec import TosaSpecification

SPEC = TosaSpecification.create_from_string("TOSA-1.0+INT+int16")


@pytest.fixture
def samples():
    torch.manual_seed(0)
    return [[torch.randn(4, 8)] for _ in range(16)]


def numbered(samples):
    return [NumberedSample(number, inputs) for number, inputs in enumerate(samples, 1)]


def program_of(module, sample):
    return canonicalize(export_module(module, sample).exported, SPEC, quantized=True)


def subject_of(program, samples):
    prepared = PreparedProgram(program, SPEC, QuantizationConfig())
    prepared.calibrate(samples)
    lowered = prepared.lower()
    return Subject(lowered, InterpretingRunner(lowered), prepared)


def streams_of(program, samples, file=None, conversion=None):
    return Streams(program, conversion or Conversion(), samples, None, False, True, file or io.BytesIO())


class Summing(nn.Module):
    def __init__(self, in_buffer):
        super().__init__()
        self.calls, self.in_buffer = 0, in_buffer
        self.register_buffer("total", torch.zeros(4, 8))

    def forward(self, x):
        if self.in_buffer:
            return self.total.add_(x) * 2
        self.calls += 1
        return x * self.calls


class Reading(nn.Module):
    def __init__(self, other):
        super().__init__()
        self.other = other

    def forward(self, x):
        return x + self.other.calls


class LookUp(nn.Module):
    def forward(self, x):
        return torch.arange(3.0)[x]


@pytest.mark.parametrize(("in_buffer", "kinds"), [(True, []), (False, ["eager_mismatch"])])
def test_state_that_the_export_drops_is_found(in_buffer, kinds, samples):
    model = export_module(module := Summing(in_buffer), samples[0])
    reference = Reference(canonicalize(model.exported, None, quantized=False), model.eager)
    with model.eager.borrowed():
        check = check_export(reference, model.exported, numbered(samples), has_passes=False)
    assert check.has_state and [finding.kind for finding in check.findings] == kinds
    assert module.calls == 0 and not module.total.any()


def test_a_method_that_reads_what_another_changes_is_found(samples):
    counter = Summing(in_buffer=False)
    models = {"count": export_module(counter, samples[0]), "read": export_module(Reading(counter), samples[0])}
    methods = {
        name: FloatMethod(model, canonicalize(model.exported, None, quantized=False), Conversion(), numbered(samples))
        for name, model in models.items()
    }
    findings = check_together(methods, None, has_passes=False)
    assert list(findings) == ["read"] and "when the methods take turns" in findings["read"].message


def test_broken_weights_are_named(samples):
    layer = nn.Linear(8, 2)
    assert check_weights(export_module(layer, samples[0]).exported) == []
    layer.weight.data[0, 0] = math.nan
    (finding,) = check_weights(export_module(layer, samples[0]).exported)
    assert "weight (1 of 16 values)" in finding.message


def test_an_outlier_is_reported_and_measured_but_neither_held_out_nor_typical(samples):
    program = program_of(nn.Linear(8, 2), samples[0])
    assert streams_of(program, samples).survey.findings(is_example=False) == []
    samples[4][0] *= 100
    streams = streams_of(program, samples)
    (finding,) = streams.survey.findings(is_example=False)
    assert "sample 5 lies far outside" in finding.message
    assert 5 in [sample.number for sample in streams.for_measuring()]
    assert streams.spare and 5 not in {*streams.spare, *(sample.number for sample in streams.typical(16))}


def test_logged_calls_are_stored_once_and_converted_as_they_are_read(samples):
    log = CallLog(io.BytesIO())
    for place, sample in enumerate(samples):
        log.append("ab"[place % 2], [sample[0].half()])
    program, unused = program_of(nn.Linear(8, 2), samples[0]), io.BytesIO()
    streams = streams_of(program, log.samples_of("b"), unused, Conversion(widened={0: torch.float16}))
    given = list(streams.for_calibrating(lambda *_: None))
    torch.testing.assert_close(given, [[x.half().float()] for (x,) in samples[1::2]], rtol=0, atol=0)
    assert unused.getvalue() == b""


def test_a_measurement_has_the_sqnr_and_the_worst_sample(samples):
    program = program_of(nn.Linear(8, 2), samples[0])
    subject = subject_of(program, samples)
    samples[9][0] *= 4
    measured = measure(subject, Reference(program), numbered(samples), is_unseen=True, has_state=False)
    assert measured.sqnr_db == pytest.approx(measure_sqnr(program, subject.lowered, samples)[0], abs=0.01)
    assert measured.outputs[0].samples.worst_number == 10
    assert "input" in [each.input_name for each in measured.saturations]


def test_a_reset_reaches_the_program_and_its_reference(samples):
    program = program_of(Summing(in_buffer=True), samples[0])
    calls = [call for sample in samples[:4] for call in (("sum", sample), (None, ()))]
    methods = {"sum": (program, subject_of(program, samples[:4]))}
    measured = measure_together(methods, enumerate(calls), is_unseen=False)["sum"]
    assert measured.calls == 4 and measured.sqnr_db > 20


def test_a_sample_that_the_model_refuses_is_named_with_its_method():
    good, bad = [torch.tensor([0, 2])], [torch.tensor([0, 7])]
    program = program_of(LookUp(), good)
    methods = {"find": (program, subject_of(program, [good]))}
    with pytest.raises(ArmPassError, match="In method find: The model fails on evaluation sample 2"):
        measure_together(methods, enumerate([("find", good), ("find", bad)]), is_unseen=True)


def test_a_union_stands_where_its_last_part_stood():
    assert merge_overlapping([{1, 2}, {3}, {4, 5}, {6}, {2, 4}, {7}]) == [{3}, {6}, {1, 2, 4, 5}, {7}]
