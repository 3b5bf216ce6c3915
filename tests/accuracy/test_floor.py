"""The accuracy floor: a default compile holds it on inputs that it never saw, or hands over no program."""

import copy
import pickle
import re

import pytest
import torch
from torch import nn

import tosac
from tosac_tests.deep_networks import deep_network
from tosac_tests.judging import U55, U85, cycles_of, net, on_cpu, run_both, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore::tosac.AccuracyWarning")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def noise(count, *shape):
    return [(torch.randn(shape),) for _ in range(count)]


def compile_deep(network, **options):
    return tosac.compile(network.model, network.calibration[0], U55, network.calibration, **options)


def over(run, samples):
    with torch.no_grad():
        return torch.stack([run(*sample).clone() for sample in samples])


@pytest.fixture(scope="module")
def poor():
    """The first deep network that misses the floor at int8, with that program."""
    pairs = ((network, compile_deep(network, accept_loss=True)) for network in map(deep_network, range(20)))
    return next((network, plain) for network, plain in pairs if 10 < network.unseen_db(plain.run) < 17)


@pytest.mark.parametrize("number", [*range(6), 189])  # the last has eight samples, whose peaks others double
def test_a_deep_network_holds_the_floor_on_unseen_inputs(number):
    network = deep_network(number)
    compiled = compile_deep(network)
    assert network.unseen_db(compiled.simulate) > 20 and not compiled.report.warnings


def test_the_summary_says_what_was_widened_and_what_it_cost(poor):
    network, plain = poor
    compiled = compile_deep(network)
    (note,) = compiled.report.notes
    assert "floor of 20 dB is met" in note and re.search(r"\d+ operators are widened to 16 bits: \w", note)
    assert f"{cycles_of(compiled):,} cycles in place of {cycles_of(plain):,}" in note and note[:40] in str(
        compiled.report
    )
    assert not plain.report.notes and plain.report.warnings


def test_a_named_precision_is_kept_and_the_advice_has_been_tried(poor):
    network, plain = poor
    with pytest.raises(tosac.AccuracyError, match="accept_loss=True") as refusal:
        compile_deep(network, precision="int8")
    assert refusal.value.report.speed.cycles == cycles_of(plain)
    promised = float(re.search(r"leave out precision, .* which gave ([\d.]+) dB", str(refusal.value))[1])
    assert network.unseen_db(compile_deep(network).run) > promised - 2 > 18
    wide = compile_deep(network, precision="a16w8", accept_loss=True).report
    assert ("use precision a16w8, which gave" in str(refusal.value)) == (not wide.warnings)
    again = pickle.loads(pickle.dumps(refusal.value))
    assert (str(again), again.report.sqnr_db) == (str(refusal.value), refusal.value.report.sqnr_db)


def test_a_model_that_holds_at_int8_is_left_alone():
    model, samples = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval(), noise(8, 1, 3, 12, 12)
    default, named = (tosac.compile(model, samples[0], U55, samples, precision) for precision in (None, "int8"))
    assert default.partitions[0].tosa == named.partitions[0].tosa
    assert not default.report.notes and "Widening" not in default.report.timings


def test_a_limit_that_forbids_widening_is_named():
    model = nn.Sequential(nn.Conv2d(8, 64, 3), nn.ReLU(), nn.Conv2d(64, 8, 3)).eval()
    given = model, noise(1, 1, 8, 8, 8)[0], U55, noise(8, 1, 8, 8, 8)
    flash = tosac.compile(*given).report.memory.flash
    with pytest.raises(tosac.AccuracyError, match=r"Widening gives .* cannot be built.*flash"):
        tosac.compile(*given, min_sqnr_db=55, max_flash=flash + 64)


def test_what_16_bits_cannot_hold_is_left_in_float_unless_the_cpu_is_forbidden():
    model = net(lambda m, x: m.layer((x * x.flip(1) * 900).sin()), layer=nn.Linear(32, 16))
    samples, unseen = ([(torch.rand(4, 32),) for _ in range(8)] for _ in range(2))
    compiled = tosac.compile(model, samples[0], U55, samples)
    assert sqnr_db(over(model, unseen), over(compiled.simulate, unseen)) > 20
    assert (
        "sin" in on_cpu(compiled) and "linear" not in on_cpu(compiled) and "left in float" in compiled.report.notes[0]
    )
    with pytest.raises(tosac.AccuracyError):
        tosac.compile(model, samples[0], U55, samples, fallback=False)


def test_the_report_is_of_samples_that_set_nothing():
    """With 15 rows for 64 inputs, GPTQ and bias correction fit the rows that they see far better than others."""
    model, samples, unseen = nn.Linear(64, 64).eval(), noise(20, 1, 64), noise(64, 1, 64)
    compiled = tosac.compile(model, samples[0], U55, samples, weight_bits=4, accept_loss=True)
    report = compiled.report
    assert report.sqnr_held_out and not report.sqnr_unseen and "own distribution" in " ".join(str(report).split())
    assert report.sqnr_db == pytest.approx(sqnr_db(over(model, unseen), over(compiled.run, unseen)), abs=1)

    changed = list(samples)
    changed[report.accuracy[0].worst_sample - 1] = (samples[report.accuracy[0].worst_sample - 1][0].flip(1),)
    other = tosac.compile(model, samples[0], U55, changed, weight_bits=4, accept_loss=True)
    assert other.partitions[0].tosa == compiled.partitions[0].tosa


def test_a_sample_of_its_own_kind_is_not_held_out():
    model = net(lambda m, x: m.layer(x.exp()), layer=nn.Linear(16, 16))
    for place in range(8):
        samples = [(torch.linspace(-4, 0, 16)[torch.randperm(16)][None],) for _ in range(8)]
        samples[place] = (samples[place][0] + 2.5,)
        compiled = tosac.compile(model, samples[0], "TOSA-1.0+INT+int16", samples, accept_loss=True)
        assert sqnr_db(model(*samples[place]), compiled.run(*samples[place])) > 25


def test_layers_are_ranked_by_the_error_that_they_add():
    layers = [nn.Linear(32, 32) for _ in range(5)]
    samples, model = noise(8, 16, 32), nn.Sequential(*layers).eval()
    report = tosac.compile(model, samples[0], U55, samples, overrides={"1": "int4"}, accept_loss=True).report
    culprit, *others = report.layer_errors
    assert culprit.module == "1" and culprit.added_db == pytest.approx(report.sqnr_db, abs=3)
    assert all(each.added_db > culprit.added_db + 8 for each in others)


def test_an_error_that_moves_a_whole_row_of_scores_is_not_counted_against_a_layer():
    """The norm gives the layer 16 bits to narrow, so that rounding is the layer's own."""
    head, (unseen, *samples) = nn.Linear(32, 64), [(x + 30,) for (x,) in noise(9, 1, 16, 32)]
    head.weight.data += 1
    model = net(lambda m, x: (m.head(x), m.norm(x)), head=head, norm=nn.LayerNorm(32))
    compiled = tosac.compile(model, samples[0], U55, samples, overrides={"head": "int8"}, accept_loss=True)
    want, got = (scores - scores.mean(-1, keepdim=True) for scores, _ in (model(*unseen), compiled.run(*unseen)))
    (added,) = (each.added_db for each in compiled.report.layer_errors if each.module == "head")
    assert added == pytest.approx(sqnr_db(want, got), abs=3)


def test_real_outliers_are_taken_at_a16w8():
    model, samples = nn.Linear(32, 32).eval(), noise(16, 4, 32)
    samples[5] = (samples[5][0] * 30,)
    with pytest.raises(tosac.AccuracyError, match=r"sample 6 lies far outside.*use precision a16w8"):
        tosac.compile(model, samples[0], U55, samples)
    compiled = tosac.compile(model, samples[0], U55, samples, "a16w8")
    assert all(sqnr_db(model(x), compiled.run(x)) > 35 for x in (torch.randn(4, 32), torch.randn(4, 32) * 30))


class Shared(nn.Module):
    """One method leaves deep features in the state, and the other reads them."""

    def __init__(self, network):
        super().__init__()
        self.body = network.model
        self.register_buffer("features", torch.zeros_like(network.model(*network.unseen[0]).detach()))
        self.head = nn.Linear(self.features.shape[1], 64, bias=False)


def shared_methods(network):
    core = Shared(network).eval()
    write = net(lambda m, x: m.core.features.copy_(m.core.body(x)).new_zeros(1), core=core)
    read = net(lambda m, gain: m.core.head(m.core.features) * gain, core=core)

    def calls(samples):
        return [call for x in samples for call in (("write", x), ("read", (1 + torch.rand(1),)))]

    given = {"write": (write, network.unseen[0]), "read": (read, (torch.ones(1),))}
    return given, calls(network.calibration), calls(network.unseen)


@pytest.mark.parametrize("options", [{}, {"weight_bits": "auto"}], ids=str)
def test_methods_that_share_state_are_widened_together(poor, options):
    given, calibration, unseen = shared_methods(poor[0])
    compiled = tosac.compile(given, target=U55, calibration=calibration, **options)
    with torch.no_grad():
        pairs = [(given[name][0](*x).clone(), compiled.methods[name].simulate(*x)) for name, x in unseen][1::2]
    assert sqnr_db(*map(torch.cat, zip(*pairs, strict=True))) > 20
    assert any("is met" in note for note in compiled.report.notes)


@pytest.mark.parametrize(("options", "floor"), [({}, 43), ({"weight_bits": "auto"}, 24)], ids=str)
def test_every_size_holds_the_floor(options, floor):
    model = nn.Sequential(nn.Conv1d(16, 64, 5), nn.ReLU(), nn.Conv1d(64, 16, 5)).eval()
    exported = torch.export.export(model, (torch.randn(1, 16, 40),), dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
    shapes = [(1, 16, 24), (1, 16, 48)]
    samples = [sample for shape in shapes for sample in noise(8, *shape)]
    compiled = tosac.compile(exported, None, U55, samples, sizes={"input": shapes}, min_sqnr_db=floor, **options)
    for unseen in (noise(8, *shape) for shape in shapes):
        assert floor < sqnr_db(over(model, unseen), over(compiled.simulate, unseen)) < floor + 6


def stream(body, **parts):
    return net(body, state=torch.zeros(1, 16), **parts)


def test_a_phase_does_not_drift_over_its_calibration_data():
    def body(m, x):
        return m.state.copy_((m.state + m.step) % 6.283185).sin() * x

    model, samples = stream(body, step=torch.rand(1, 16) / 3), noise(600, 1, 16)
    compiled = tosac.compile(model, samples[0], U55, samples, min_sqnr_db=35)
    assert compiled.report.sqnr_samples == 600
    assert sqnr_db(over(model, samples), over(compiled.run, samples)) > 35


GROWING = {
    "sum": lambda m, x: m.layer(m.state.add_(x.abs())),
    "random walk": lambda m, x: m.state.add_(m.layer(x)) * 1,
    "one random walk": lambda m, x: m.layer(x + m.state[:, :1].add_(x[:, :1] - x[:, 1:2])),
    "slow average": lambda m, x: m.layer(m.state.copy_(0.98 * m.state + x.abs())),
}


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("name", GROWING)
def test_a_state_that_is_still_growing_does_not_saturate(name, target):
    model, samples, unseen = stream(GROWING[name], layer=nn.Linear(16, 16)), noise(8, 1, 16), noise(300, 1, 16)
    compiled, eager = tosac.compile(model, samples[0], target, samples), copy.deepcopy(model)
    assert sqnr_db(over(eager, unseen)[-50:], over(compiled.simulate, unseen)[-50:]) > 25
    assert any("still growing" in reason for reason in on_cpu(compiled).values()) == (name != "slow average")


def test_a_counter_does_not_saturate_what_is_made_from_it():
    model = net(lambda m, x: m.layer(x) * m.count.add_(1).sqrt(), layer=nn.Linear(16, 16), count=torch.tensor([0]))
    samples, unseen = noise(8, 1, 16), noise(300, 1, 16)
    compiled = tosac.compile(model, samples[0], U85, samples)
    assert sqnr_db(over(model, unseen)[-50:], over(compiled.run, unseen)[-50:]) > 25


def test_a_state_that_settles_stays_on_the_npu():
    model, samples = stream(lambda m, x: m.state.copy_(m.cell(x, m.state)) * 1, cell=nn.GRUCell(8, 16)), noise(8, 1, 8)
    compiled = tosac.compile(model, samples[0], U55, samples, fallback=False)
    assert sqnr_db(model(*samples[0]), run_both(compiled, *samples[0])) > 25


def test_a_decoder_that_is_given_its_own_choices_keeps_the_close_ones():
    def body(m, token):
        return m.head(m.state.copy_(m.cell(m.embed(token), m.state)))[0]

    model = stream(body, embed=nn.Embedding(200, 16), cell=nn.GRUCell(16, 16), head=nn.Linear(16, 200))
    eager, token, greedy = copy.deepcopy(model), torch.tensor([0]), []
    for _ in range(48):
        greedy.append((token,))
        token = eager(token).argmax()[None] if len(greedy) % 8 else torch.randint(200, (1,))
    forced = [(torch.randint(200, (1,)),) for _ in range(48)]
    fed_back, plain = (tosac.compile(model, calls[0], U85, calls).report for calls in (greedy, forced))
    assert "fed back" in fed_back.notes[0] and not plain.notes and fed_back.sqnr_db > plain.sqnr_db + 3
