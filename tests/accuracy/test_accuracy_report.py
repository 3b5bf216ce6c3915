"""The report's figures, and the warnings: each has a cause and a remedy that works, and a sound model has none."""

import itertools
import json
import math
import random
import warnings

import pytest
import torch
from torch import nn

import tosac
from tosac_tests.judging import FP, U55, U85, net, sqnr_db
from tosac_tests.random_models import random_jobs

INT = "TOSA-1.0+INT+int16"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def noise(*shape, gain=1.0, count=8):
    return [(torch.randn(shape) * gain,) for _ in range(count)]


def images(gain=1.0, count=8):
    return noise(1, 3, 12, 12, gain=gain, count=count)


def classifier():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(*layers).eval()


def head(join):
    """Boxes in pixels, and scores from 0 to 1."""
    parts = {"boxes": nn.Linear(16, 4), "scores": nn.Linear(16, 4)}
    return net(lambda m, x: join(m.boxes(x).sigmoid() * 640, m.scores(x).sigmoid()), **parts)


def after_linear(function, outputs):
    return net(lambda m, x: function(m.linear(x)), linear=nn.Linear(16, outputs))


def compile_model(model, samples, target=INT, **options):
    """With the loss accepted. Also checks that the report holds exactly the warnings that were raised."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compiled = tosac.compile(model, samples[0], target, samples, **{"accept_loss": True, **options})
    ours = [warning for warning in caught if warning.category is tosac.AccuracyWarning]
    assert compiled.report.warnings == [str(warning.message) for warning in ours]
    assert all(warning.filename == __file__ for warning in ours)
    return compiled


def report_of(*args, **options):
    return compile_model(*args, **options).report


def test_the_figures_are_those_of_the_program():
    model, unseen = classifier(), images(count=5)
    compiled = compile_model(model, images(), U55, evaluation=unseen)
    with torch.no_grad():
        wanted, given = (torch.cat([run(*sample) for sample in unseen]) for run in (model, compiled.run))
    by_sample = list(map(sqnr_db, wanted, given))
    report = compiled.report
    (output,) = report.accuracy
    assert (report.reference, report.sqnr_samples, report.sqnr_unseen, report.warnings) == ("eager", 5, True, [])
    assert report.sqnr_db == output.sqnr_db == pytest.approx(sqnr_db(wanted, given), abs=0.01)
    assert output.typical_db == pytest.approx(sorted(by_sample)[2], abs=0.01)
    assert output.worst_db == pytest.approx(by_sample[output.worst_sample - 1], abs=0.01)
    assert output.worst_db == pytest.approx(min(by_sample), abs=0.01)
    assert output.worst_channel.sqnr_db < output.sqnr_db
    same = int((wanted.argmax(1) == given.argmax(1)).sum())
    assert report.to_dict()["accuracy"][0]["agreement"] == [{"kind": "top_class", "same": same, "count": 5}]


def test_an_export_is_measured_against_itself():
    samples = images()
    report = report_of(torch.export.export(classifier(), samples[0]), samples)
    assert (report.reference, report.saturation, report.warnings) == ("export", None, [])


def test_a_poor_sample_late_in_the_data_is_found():
    samples = noise(8, 16, count=60)
    samples[46] = (samples[46][0] / 100,)
    report = report_of(nn.Linear(16, 16, bias=False).eval(), samples)
    (output,), (warning,) = report.accuracy, report.warnings
    assert output.typical_db > 30 > 10 > output.worst_db
    assert output.worst_sample == 47
    assert "poor on calibration sample 47" in warning


@pytest.mark.parametrize(
    ("join", "where"),
    [
        (lambda boxes, scores: torch.cat((boxes, scores), 1), "[:, 4:]"),
        (lambda boxes, scores: torch.cat((scores, boxes)).T, "[:, :32]"),
        (lambda boxes, scores: torch.stack((boxes, scores), -1).flatten(1), "[:, 1::2]"),
    ],
)
def test_one_integer_scale_cannot_hold_joined_parts(join, where):
    report = report_of(head(join), noise(32, 16), io="int8")
    part, (warning,) = report.accuracy[0].parts[0], report.warnings
    assert report.sqnr_db > 35 > 5 > part.sqnr_db
    assert (part.kind, part.where) == ("joined", where)
    assert warning.startswith(f"output0{where}, from sigmoid at ")
    assert "`return a, b`" in warning and "io int16" in warning


def test_the_remedies_for_joined_parts_work():
    assert report_of(head(lambda *parts: parts), noise(32, 16), io="int8").warnings == []
    assert report_of(head(lambda *parts: torch.cat(parts, 1)), noise(32, 16), io="int16").warnings == []


def test_a_small_channel_of_one_layer_is_found():
    gains = torch.tensor([1000.0] * 7 + [1])
    report = report_of(after_linear(lambda y: y * gains, 8), noise(4, 16), io="int8")
    channel, (warning,) = report.accuracy[0].worst_channel, report.warnings
    assert channel.where == "[:, 7]" and channel.sqnr_db < 5
    assert warning.startswith("output0[:, 7] is poor")


def test_a_large_offset_does_not_hide_poor_values():
    report = report_of(after_linear(lambda y: y + 200, 1), noise(32, 16), io="int8")
    assert report.sqnr_db > 50
    assert "large offset" in report.warnings[0]


def test_integer_and_bool_outputs_are_measured():
    model = net(lambda m, x: (x.argmax(1), x > x.flip(1)))
    samples = [(1 + x / 500,) for (x,) in noise(50, 30)]
    report = report_of(model, samples, io="int8")
    assert report.sqnr_db is None
    assert [(output.agreement[0].kind, output.agreement[0].count) for output in report.accuracy] == [
        ("values", 100),
        ("values", 3000),
    ]
    assert sorted(warning.partition(" in only")[0] for warning in report.warnings) == [
        f"output{index} agrees with the float model" for index in range(2)
    ]
    assert report_of(model, noise(50, 30), io="int16").warnings == []


def test_the_remedy_for_a_poor_ranking_works():
    model, samples = net(lambda m, x: x.argmax(1)), [(1 + x / 500,) for (x,) in noise(50, 30)]
    (warning,) = report_of(model, samples, U55).warnings
    assert "before argmax" in warning and "argmax=float" in warning
    assert report_of(model, samples, U55, overrides={"argmax": "float"}).warnings == []


def test_saturation_is_counted_and_located():
    unseen = images(gain=5)
    report = report_of(classifier(), images(), evaluation=unseen, io="int8")
    port, layers = report.inputs[0], {layer.input or layer.module: layer for layer in report.saturation}
    steps = torch.cat([x for (x,) in unseen]) / port.scale + port.zero_point
    assert layers["input"].count == steps.numel()
    assert layers["input"].saturated == pytest.approx(int(((steps < -129) | (steps > 128)).sum()), abs=2)
    assert layers["1"].operator == "relu"
    assert "input 'input' saturate. Calibrate on samples like those" in report.warnings[0]
    assert "Saturated values" in str(report) and 'id="saturation"' in report.to_html()
    assert report_of(classifier(), images(gain=5), evaluation=unseen).warnings == []


def test_auto_aims_at_the_worst_part():
    def body(m, x):
        return torch.cat((m.plain(x), m.second(m.middle(m.first(x * m.gains) / 4).tanh())), 1)

    parts = {"plain": nn.Linear(16, 200), "first": nn.Linear(16, 16), "second": nn.Linear(16, 4)}
    parts["middle"] = nn.Linear(16, 16)
    model, samples = net(body, gains=torch.logspace(-1, 1, 16), **parts), noise(32, 16)
    plain = report_of(model, samples)
    target = plain.sqnr_db - 0.5
    assert plain.accuracy[0].parts[0].sqnr_db < target
    report = report_of(model, samples, accept_loss=False, min_sqnr_db=target)
    assert report.warnings == [] and report.accuracy[0].parts[0].sqnr_db >= target


def test_a_floor_out_of_reach_is_refused_even_with_control_flow():
    def body(m, x):
        return m.linear(torch.cond(x.sum() > 0, lambda y: y.tanh() * y, lambda y: y + y.sin(), (x,)))

    with pytest.raises(tosac.AccuracyError, match="output0 is poor") as refusal:
        report_of(net(body, linear=nn.Linear(24, 8)), noise(8, 24), U85, accept_loss=False, min_sqnr_db=110)
    assert "floor of 110 dB is not met" in refusal.value.report.notes[0] and refusal.value.report.sqnr_db > 55


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: images(gain=0), "constant: input is 0 everywhere"),
        (lambda: images(count=1) * 8, "all 8 samples are the same"),
        (lambda: images(1000, 1) + images(count=40), "sample 1 lies far outside the others"),
        (lambda: images(count=30) + images(255, 2) + images(count=30), "samples 31 and 32 lie far outside"),
    ],
)
def test_bad_calibration_data(data, cause):
    samples = data()
    assert cause in report_of(classifier(), samples).warnings[0]
    assert report_of(classifier(), samples, FP).warnings == []


def test_an_outlier_does_not_flatter_the_report():
    assert report_of(classifier(), images(1000, 1) + images(count=40), io="int8").sqnr_db < 10


@pytest.mark.parametrize(("value", "target"), [(math.nan, U55), (math.inf, INT), (math.nan, "portable")])
def test_broken_weights(value, target):
    model = classifier()
    model[2].weight.data[0, 0, 0, 0] = value
    report = report_of(model, images(), target)
    assert [warning.partition(". What")[0] for warning in report.warnings] == [
        "The model's weights hold NaN or infinity: 2.weight (1 of 576 values)"
    ]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["sqnr_db"] is None


def test_a_model_that_gives_nan():
    (warning,) = report_of(net(lambda m, x: (x - 9).log()), noise(4, 8)).warnings
    assert "NaN for 100% of output0" in warning


class Forgetful(nn.Module):
    """Keeps state in ways that torch.export does not see."""

    def __init__(self, how):
        super().__init__()
        self.how, self.last, self.calls = how, None, 0
        self.register_buffer("total", torch.ones(2))

    def forward(self, x):
        match self.how:
            case "total":
                self.total.data = self.total * 0.5 + x
                return self.total * 1
            case "last":
                self.last = x if self.last is None else self.last + x
                return self.last * 1
        self.calls += 1
        return x * (1 if self.calls < 10 else 2)


@pytest.mark.parametrize(("attribute", "call"), [("total", 1), ("last", 2), ("calls", 10)])
def test_state_that_the_export_lost(attribute, call):
    model = Forgetful(attribute).eval()
    (warning,) = report_of(model, noise(2, count=1), "portable").warnings
    assert f"disagrees with the eager module on call {call}" in warning
    assert f"changes {attribute} as it runs" in warning and "register_buffer" in warning
    assert (model.last, model.calls, model.total.tolist()) == (None, 0, [1, 1])


def test_a_value_that_the_export_fixed():
    numbers = itertools.count(1)
    (warning,) = report_of(net(lambda m, x: x * next(numbers)), noise(4), FP).warnings
    assert "fixed something that varies" in warning


@pytest.mark.parametrize("is_buffer", [True, False])
def test_state_that_is_updated_in_place_starts_from_the_users_value(is_buffer):
    model = net(lambda m, x: m.h.mul_(0.5).add_(x) * 1, **({"h": torch.ones(2)} if is_buffer else {}))
    if not is_buffer:
        model.h = torch.ones(2)
    compiled = compile_model(model, noise(2), "portable")
    assert model.h.tolist() == [1, 1] and compiled.report.warnings == []
    for (x,) in noise(2, count=3):
        assert torch.equal(compiled.run(x), model(x))


def test_compiling_draws_none_of_the_users_random_numbers():
    model, samples = net(lambda m, x: x + torch.rand_like(x)), noise(4, 8)
    before = torch.get_rng_state(), random.getstate()
    assert report_of(model, samples, "portable").warnings == []
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]


def test_a_module_that_only_runs_when_exported():
    def body(m, x):
        if not torch.compiler.is_exporting():
            raise NotImplementedError("no kernel")
        return x + 1

    report = report_of(net(body), noise(4), "portable")
    assert (report.reference, report.warnings) == ("export", [])
    assert "no kernel" in report.notes[0]


def test_a_float_target_reads_only_the_start_of_an_endless_stream():
    stream = ((torch.randn(4),) for _ in itertools.count())
    assert tosac.compile(nn.ReLU(), (torch.zeros(4),), "portable", stream).report.sqnr_samples == 32


def test_names_stay_text_in_a_warning():
    model = nn.Sequential().eval()
    model.add_module("<b>\x1b", nn.Linear(4, 4).eval())
    model[0].bias.data[0] = math.nan
    report = report_of(model, noise(2, 4))
    assert "&lt;b&gt;" in report.to_html() and "<b>" not in report.to_html()
    assert "<b> .bias" in str(report)


SOUND = {
    "probabilities of 1,000 classes": (lambda y: y.softmax(-1), 1000),
    "a detector that is nearly always off": (lambda y: (y * 4 - 4).sigmoid(), 1),
    "one number": (torch.sum, 1),
    "sparse features": (torch.relu, 64),
    "a top-k": (lambda y: y.topk(5), 100),
    "a class": (lambda y: y.argmax(1), 10),
    "a rare event": (lambda y: y > 1, 200),
    "rounded numbers": (lambda y: (y * 10).round().int(), 8),
    "masked logits": (lambda y: y.masked_fill(torch.arange(16) > 9, -math.inf), 16),
    "zeros, nothing and a constant": (lambda y: {"zeros": y * 0, "empty": y[:0], "count": 3, "y": y}, 8),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_output_raises_no_warning(name):
    assert report_of(after_linear(*SOUND[name]), noise(2, 16)).warnings == []


def test_masks_and_settings_are_no_bad_calibration_data():
    model = net(lambda m, x, mask, gain: (x * gain + mask).softmax(-1))
    samples = [(x, torch.zeros(4, 16), torch.tensor(2.0)) for (x,) in noise(4, 16)]
    assert report_of(model, samples).warnings == []
    samples[3][1][:, 8:] = -1e4
    assert report_of(model, samples).warnings == []


@pytest.mark.parametrize("seed", range(16))
def test_a_random_model_raises_no_warning(seed):
    (job,) = random_jobs(seed, ["u85"])
    samples, is_nhwc = [job.model.draw() for _ in range(8)], job.options["channels_last_io"]
    report = report_of(job.model.eval(), samples, accept_loss=False, channels_last_io=is_nhwc)
    assert (report.reference, report.warnings) == ("eager", [])
