"""Every part of a sensor model's result is right by default, at a sane cost; and the report sees one that is not."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosac_tests.host_firmware import HostFirmware
from tosac_tests.judging import U55, U85, cycles_of, net, on_cpu, on_unseen, scores
from tosac_tests.sensors import (
    MAINS_LEVELS,
    MAINS_SWINGS,
    SENSORS,
    WEATHER,
    Sensor,
    compiled_for,
    dense,
    halving,
    mains_parts,
    measured,
    never_forgetting,
    photo,
    rare_head,
    tones,
    with_statistics,
)

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LIMITS_ON_THE_U55 = {
    "patch_bank_cdist": (cycles_of, 400_000),
    "bilstm_projected": (lambda compiled: compiled.report.memory.flash, 150_000),
    "segmenter_bytes_to_bytes": (lambda compiled: compiled.report.memory.ram, 300_000),
    "phase_of_iq": (lambda compiled: len(on_cpu(compiled)), 0),
}
SLOW = ("bilstm_projected", "lstm_cell_grows")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def least_db(sensor, target=U55):
    return min(measured(sensor, target)[1].values())


def features():
    return (torch.randn(1, 16),)


@pytest.mark.parametrize(
    ("name", "target"), [(name, U55) for name in SENSORS] + [(name, U85) for name in SENSORS if name not in SLOW]
)
def test_every_part_is_right_by_default(name, target):
    compiled, parts = measured(SENSORS[name](), target)
    assert min(parts.values()) >= (30 if name == "raw_window_batchnorm" else 20), parts
    if target == U55 and name in LIMITS_ON_THE_U55:
        cost, limit = LIMITS_ON_THE_U55[name]
        assert cost(compiled) <= limit


def test_a_batch_norm_of_raw_readings_is_not_folded_into_a_linear_layer():
    def draw():
        return (WEATHER[0] + WEATHER[1] * torch.randn(1, 6),)

    assert least_db(Sensor(with_statistics(nn.Sequential(nn.BatchNorm1d(6), dense(6, 32, 8)), draw), draw)) > 30


def test_mildly_uneven_readings_stay_on_the_npu():
    def draw():
        return (torch.tensor([[100.0], [20], [0], [1]]) + torch.tensor([[6.0], [4], [1], [1]]) * tones(4, 1024),)

    model = with_statistics(nn.Sequential(nn.BatchNorm1d(4), *halving(1, 4, 16)), draw)
    compiled, parts = measured(Sensor(model, draw, calls=2), U55)
    assert min(parts.values()) > 33 and not on_cpu(compiled)


def test_a_spiky_signal_that_goes_straight_to_a_layer_costs_nothing_more():
    def draw():
        return (torch.randn(1, 4, 1024) ** 5,)

    compiled = compiled_for(Sensor(nn.Conv1d(4, 8, 5), draw), U55, accept_loss=True)
    assert [value.dtype.bits for value in compiled.partitions[0].graph.inputs] == [8]


def in_mains_units():
    return Sensor(
        net(lambda m, x: m.layers(x) * MAINS_SWINGS + MAINS_LEVELS, layers=dense(16, 32, 4)), features, mains_parts
    )


def test_a_layer_keeps_a_channel_that_barely_leaves_its_offset():
    compiled, parts = measured(in_mains_units(), U55)
    assert min(parts.values()) > 25 and not on_cpu(compiled)


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: torch.cat([0.1 * m.first(x) + 50, 1000 * m.second(x)], 1),
        lambda m, x: 0.03 * m.first(x).tanh() + 50,
    ],
    ids=["joined", "after a function"],
)
def test_an_offset_is_kept_however_it_is_added(body):
    model = net(body, first=dense(16, 32, 1), second=dense(16, 32, 1))
    assert least_db(Sensor(model, features, lambda y: {"hertz": y[:, 0] - 50})) > 25


def rare_labels(activation, logit=-8, rows=1):
    model = net(lambda m, x: activation(m.head(x)), head=rare_head(16, 10, 30, logit))
    return Sensor(model, lambda: (torch.randn(rows, 16),), lambda y: {"common": y[:, :10], "rare": y[:, 10:]})


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.sigmoid, -5),
        (torch.sigmoid, -13),
        (lambda x: x.softmax(1),),
        (lambda x: x.sigmoid().mean(0, keepdim=True), -8, 6),
    ],
    ids=["uncommon", "very rare", "softmax", "pooled"],
)
def test_rare_labels_keep_their_probabilities(arguments):
    assert least_db(rare_labels(*arguments)) > 25


@pytest.mark.parametrize(
    ("build", "where"), [(in_mains_units, r"\[:, 1\] less its mean"), (lambda: rare_labels(torch.sigmoid), r"\[:, ")]
)
def test_a_part_that_a_byte_cannot_hold_is_seen(build, where):
    with pytest.raises(tosac.AccuracyError, match=where) as refusal:
        compiled_for(build(), U55, io="int8")
    assert refusal.value.report.sqnr_db > 30


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid(), nn.Softmax(1)], ids=lambda last: type(last).__name__)
def test_results_that_hardly_depend_on_the_input_raise_no_alarm(last):
    sensor = Sensor(nn.Sequential(dense(16, *[32] * 8, 10), last), features)
    assert compiled_for(sensor, U55, io="int8").report.warnings == []


def test_an_angle_is_right_on_the_axes_and_at_any_scale():
    model = net(lambda _, y, x: (torch.atan2(y.relu(), 100 * x.relu()), torch.atan2(y.relu(), x[:1])))
    _, want, got = on_unseen(model, lambda: tuple(torch.randn(2, 8, 32)), U55)
    assert min(scores(want, got)) > 50


def test_the_report_compares_angles_on_the_circle():
    def just_below_the_cut():
        return torch.cat([torch.randn(32), torch.full([32], -1e-7)]), -1 - torch.rand(64)

    model = net(lambda _, y, x: torch.atan2(y, x) * (180 / torch.pi))
    assert compiled_for(Sensor(model, just_below_the_cut), U55).report.sqnr_db > 50


@pytest.mark.parametrize("target", [U55, U85])
def test_near_points_far_from_the_origin_keep_their_distances(target):
    bank = torch.randn(64, 24) + 20

    def body(m, x, y):
        written_out = (x[:, None] - m.bank).square().mean(-1).amin(1).sqrt()
        return written_out, torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")

    def draw():
        return bank[:20] + 0.02 * torch.randn(20, 24), torch.randn(12, 24) + 20

    compiled, want, got = on_unseen(net(body, bank=bank), draw, target)
    assert min(scores(want, got)) > 35 and compiled.report.memory.ram < 20 * 64 * 24


def test_a_maximum_of_squares_is_no_sum():
    _, want, got = on_unseen(net(lambda _, x: x.square().amax(1).log()), lambda: (torch.randn(8, 20),), U55)
    assert min(scores(want, got)) > 50


def test_cells_grow_within_one_call_too():
    lstm = nn.LSTM(8, 16, batch_first=True)
    never_forgetting(lstm.bias_ih_l0, 3)
    model = net(lambda m, x: m.lstm(x)[0][:, -1, 3:], lstm=lstm)
    assert least_db(Sensor(model, lambda: (torch.randn(1, 32, 8),), calibration=16, calls=4)) > 25


def test_firmware_keeps_cells_of_32_bits(tmp_path):
    sensor = replace(SENSORS["lstm_cell_grows"](), calibration=40)
    compiled = compiled_for(sensor, U55)
    assert "int32" in [state.dtype for state in compiled.report.states]
    compiled.save_firmware(tmp_path / "cells", "none")
    firmware = HostFirmware(tmp_path / "cells")
    for call in (sensor.draw() for _ in range(5)):
        assert torch.equal(firmware.run(call)[0], compiled.run(*call))


def test_labels_are_found_before_a_nearest_resize():
    def segmenter(factor):
        body = lambda m, x: F.interpolate(m.layer(x), scale_factor=factor).argmax(1).byte()  # noqa: E731
        return Sensor(net(body, layer=layer), lambda: (photo(16) - 0.5,), calls=2)

    layer = nn.Conv2d(3, 21, 1)
    (small, _), (large, parts) = (measured(segmenter(factor), U55) for factor in (1, 4))
    assert min(parts.values()) > 20 and cycles_of(large) < 4 * cycles_of(small)


def test_the_advice_on_packed_sequences_applies():
    def packed(m, x, lengths):
        return m.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))[1][0]

    def padded(m, x, lengths):
        return m.gru(x)[0][torch.arange(len(lengths)), lengths - 1]

    gru = nn.GRU(4, 8, batch_first=True)
    sensor = Sensor(net(packed, gru=gru), lambda: (torch.randn(2, 5, 4), torch.randint(1, 6, (2,))))
    with pytest.raises(tosac.TosacError, match=r"output\[torch.arange\(len\(lengths\)\), lengths - 1\]"):
        compiled_for(sensor, U55)
    compiled, call = compiled_for(replace(sensor, model=net(padded, gru=gru)), U55), sensor.draw()
    assert min(scores(sensor.model(*call), compiled.simulate(*call))) > 25
