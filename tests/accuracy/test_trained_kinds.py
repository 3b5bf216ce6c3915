"""What trained mobile networks and anomaly detectors do to a quantizer, each in a small model."""

import pytest
import torch
from torch import nn

import tosac
from tosac_tests.judging import U55, U85, checked_by_reference, cycles_of, net, on_cpu, run_both, sqnr_db

both_npus = pytest.mark.parametrize("target", [U55, U85])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def score(model, calibration, unseen, target=U55, **options):
    compiled = tosac.compile(model.eval(), (calibration[:1],), target, [(x[None],) for x in calibration], **options)
    with checked_by_reference(compiled), torch.no_grad():
        given = torch.cat([run_both(compiled, x[None]) for x in unseen])
        return compiled, sqnr_db(model(unseen), given)


@pytest.mark.parametrize("seen", [-3.0, -1.6], ids=["never", "seldom"])
def test_a_detector_that_was_quiet_in_calibration_may_be_loud(seen):
    first, images = nn.Conv2d(8, 8, 1, bias=False), torch.randn(24, 8, 12, 12) / 2
    nn.init.dirac_(first.weight)
    images[:16, 0] += seen
    images[16:, 0] += 0.5
    model = nn.Sequential(first, nn.ReLU(), nn.Conv2d(8, 8, 3))
    assert score(model, images[:16], images[16:], precision="int8")[1] > 30


def uneven_stem(activation, decades):
    """The batch norm makes the quiet channels count as much as the loud ones."""
    stem, images = nn.Conv2d(3, 16, 3, 2, 1), torch.randn(24, 3, 32, 32)
    with torch.no_grad():
        stem.weight *= torch.logspace(1.5 - decades, 1.5, 16).view(-1, 1, 1, 1)
        stem.bias.uniform_(0, 0.3)
    norm = nn.BatchNorm2d(16, momentum=1.0, eps=1e-10)
    model = nn.Sequential(stem, activation(), nn.Conv2d(16, 16, 3, 2, groups=16), norm, nn.ReLU(), nn.Conv2d(16, 16, 1))
    model(images)
    return model, images[:16], images[16:]


@both_npus
@pytest.mark.parametrize("activation", [nn.Hardswish, nn.SiLU, nn.GELU])
def test_uneven_channels_pass_an_activation_into_a_depthwise_layer(activation, target):
    given = uneven_stem(activation, decades=3.7)
    with pytest.warns(tosac.AccuracyWarning):
        _, at_16_bits = score(*given, target, precision="a16w8", accept_loss=True)
    compiled, by_default = score(*given, target, fallback=False)
    assert at_16_bits < 20 < by_default and "finer tables" in compiled.report.notes[0]


def test_the_floor_is_held_by_the_layer_whose_bits_cost_least():
    """The dense layer has far more products than the depthwise one, but waits for its weights anyway."""
    layers = {"dense": nn.Conv2d(256, 256, 1), "depthwise": nn.Conv2d(16, 16, 3, padding=1, groups=16)}
    model = net(lambda m, x, y: m.dense(x).reshape(y.shape) + m.depthwise(y), **layers)
    samples = [(torch.randn(1, 256, 6, 6), torch.randn(1, 16, 24, 24)) for _ in range(8)]
    compiled = tosac.compile(model, samples[0], U55, samples, min_sqnr_db=41)
    assert [each.module for each in compiled.report.widths if each.width == "16-bit operands"] == ["dense"]


def squeeze_excite():
    reduce, expand = nn.Conv2d(16, 4, 1), nn.Conv2d(4, 16, 1)
    reduce.weight.data.uniform_(0.1, 0.4), reduce.bias.data.fill_(-3)
    expand.weight.data.uniform_(-0.4, 0), expand.bias.data.fill_(2)

    def body(m, x):
        x = m.conv(x).relu()
        return x * m.expand(nn.functional.silu(m.reduce(x.mean((2, 3), keepdim=True)))).sigmoid()

    conv = nn.Conv2d(16, 16, 3)
    nn.init.dirac_(conv.weight)
    return net(body, conv=conv, reduce=reduce, expand=expand)


@pytest.mark.parametrize("precision", ["int8", "a16w8"])
def test_a_gate_may_have_units_that_calibration_never_woke(precision):
    """The images have the same range, but fill more of it."""
    sparse, dense = (torch.rand(8, 16, 18, 18) ** power * 2 for power in (6, 0.5))
    sparse[::2] = torch.rand(4, 16, 18, 18) ** 2.5 * 2
    assert score(squeeze_excite(), sparse, dense, precision=precision)[1] > 28


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
def test_spare_bits_hold_louder_inputs(activation):
    model, images = nn.Sequential(nn.Conv2d(4, 8, 3), activation(), nn.Conv2d(8, 8, 3)), torch.randn(12, 4, 16, 16)
    assert score(model, images[:8], images[8:] * 3.5, precision="a16w8")[1] > 35


def hum(count):
    turns = torch.tensor([2.0, 5.0])[:, None] * torch.arange(48) / 48 + torch.rand(count, 2, 1)
    return torch.sin(2 * torch.pi * turns).sum(1) + 0.1 * torch.randn(count, 48)


SCORES = {
    "mean square": lambda error: error.square().mean(1),
    "mean magnitude": lambda error: error.abs().mean(1),
    "length": lambda error: error.norm(dim=1),
    "largest": lambda error: error.abs().amax(1),
    "map": torch.square,
}


@both_npus
@pytest.mark.parametrize("name", SCORES)
def test_an_anomaly_score_has_room_for_anomalies(name, target):
    basis = torch.linalg.svd(hum(256)).Vh[:4]
    encode, decode = nn.Linear(48, 4, bias=False), nn.Linear(4, 48, bias=False)
    encode.weight.data, decode.weight.data = basis.contiguous(), basis.T.contiguous()
    model = net(lambda m, x: SCORES[name](m.decode(m.encode(x)) - x), encode=encode, decode=decode)
    knocks = hum(8) + 1.5 * torch.cos(2.5 * torch.arange(48)) * (torch.arange(48) > 24)
    compiled, on_faults = score(model, hum(32), knocks, target)
    healthy = hum(8)
    assert on_faults > 25 and not on_cpu(compiled) and cycles_of(compiled)
    assert sqnr_db(model(healthy), torch.cat([compiled.run(x[None]) for x in healthy])) > 20
