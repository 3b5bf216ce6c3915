"""Each detector, called alone, makes its demands where they are needed and nowhere else."""

import pytest
import torch
from small_models import Function, prepare
from torch import nn

from arm_passes import origin_of
from arm_passes.accuracy import Refinement, wider_operators
from arm_passes.quantize.angles import waves_of_positions
from arm_passes.quantize.demands import Demand, Need
from arm_passes.quantize.detectors import logits, overrides
from arm_passes.quantize.evidence import Evidence
from arm_passes.quantize.gates import pooled_gates
from arm_passes.quantize.parts import joined_parts, rare_labels, uneven_results
from arm_passes.quantize.powers import sums_of_powers
from arm_passes.quantize.scores import room_for_scores
from arm_passes.quantize.streams import massive_streams


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def noise(*shape):
    return [(torch.randn(shape),) for _ in range(8)]


def found_by(detector, model, samples, **config):
    """The user's operators, each with what the detector says that it needs."""
    prepared = prepare(model, samples, **config)
    demands = detector(Evidence.of(prepared.program, prepared.calibration, prepared.config))
    return {(origin_of(each.node).operator, each.need) for each in demands}


def test_joined_parts_get_the_width_that_the_smaller_needs():
    def joined(ratio, **config):
        return found_by(joined_parts, lambda x: torch.cat((x * ratio, x.tanh()), 1), noise(4, 16), **config)

    assert joined(0.5) == joined(1e3, io="int8") == set()
    assert joined(8) == {("cat", Need.WIDE_RESULT)}
    assert joined(1e3) == {("cat", Need.WIDE_RESULT), ("cat", Need.LONG_JOIN)}
    assert joined(1e6) == {("cat", Need.WIDE_RESULT), ("cat", Need.NO_SCALE)}


def test_an_output_is_uneven_if_its_channels_differ_much():
    layer = nn.Linear(16, 8, bias=False)
    assert found_by(uneven_results, layer, noise(4, 16)) == set()
    layer.weight.data[0] *= 1e4
    assert found_by(uneven_results, layer, noise(4, 16)) == {("linear", Need.WIDE_RESULT), ("linear", Need.LONG_RESULT)}


def test_only_labels_that_stay_near_zero_are_rare():
    model = nn.Sequential(nn.Linear(16, 8), nn.Sigmoid())
    assert found_by(rare_labels, model, noise(4, 16)) == set()
    model[0].bias.data[4:] = -8
    assert found_by(rare_labels, model, noise(4, 16)) == {("sigmoid", Need.LONG_PROBABILITY)}


def test_a_sum_of_squares_is_long_only_before_a_steep_function():
    assert found_by(sums_of_powers, lambda x: x.square().sum(1).tanh(), noise(4, 16)) == set()
    assert found_by(sums_of_powers, lambda x: x.square().sum(1).log(), noise(4, 16)) == {
        ("square", Need.LONG_POWER),
        ("sum", Need.LONG_POWER),
        ("log", Need.END_OF_POWERS),
    }


def test_a_returned_norm_gets_room_and_a_returned_mean_does_not():
    assert ("mean", Need.ROOM) in found_by(room_for_scores, lambda x: x.abs().mean(1), noise(4, 16))
    assert found_by(room_for_scores, lambda x: x.mean(1), noise(4, 16)) == set()


def test_a_gate_is_what_is_pooled_and_then_scales_a_map():
    found = found_by(pooled_gates, lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(), noise(1, 4, 8, 8))
    assert found == {("mean", Need.WIDE_IF_SMALL), ("sigmoid", Need.WIDE_IF_SMALL)}
    assert found_by(pooled_gates, lambda x: x * x.flip(1).sigmoid(), noise(1, 4, 8, 8)) == set()


def test_a_stream_is_long_if_one_token_is_massive():
    model = Function(lambda x, layer, norm: norm(x + layer(x)), layer=nn.Linear(32, 32), norm=nn.RMSNorm(32))
    samples = noise(16, 32)
    assert found_by(massive_streams, model, samples) == set()
    for (x,) in samples:
        x[0, 0] = 1e4
    assert found_by(massive_streams, model, samples) == {("linear", Need.LONG_SUM), ("add", Need.LONG_SUM)}


def test_waves_stay_in_float_only_over_far_positions():
    def waves(end):
        return found_by(waves_of_positions, lambda x: (x.float() * 0.5).sin(), [(torch.arange(end),)])

    assert waves(16) == set()
    assert ("sin", Need.FLOAT) in waves(512)


def test_logits_are_wide_unless_their_port_is_narrow():
    assert found_by(logits, nn.Linear(16, 8), noise(4, 16)) == {("linear", Need.WIDE_RESULT)}
    assert found_by(logits, nn.Linear(16, 8), noise(4, 16), io="int8") == set()


@pytest.mark.parametrize(
    ("override", "needs"),
    [("int4", []), ("float", [Need.FLOAT]), ("a16w16", [Need.WIDE_OPERANDS, Need.FINE_WEIGHTS])],
)
def test_an_override_is_a_demand(override, needs):
    found = found_by(overrides, nn.Linear(16, 8), noise(4, 16), overrides={"linear": override})
    assert found == {("linear", need) for need in needs}


def test_a_sum_of_demands_keeps_the_first_reason_and_the_last_smoothing():
    node = torch.fx.Graph().placeholder("x")
    first, second = (
        Refinement.of([Demand(node, Need.WIDE_RESULT, reason), Demand(node, Need.SMOOTHING, reason, strength)])
        for reason, strength in (("first", 0.25), ("second", 0.75))
    )
    both = first + second
    assert both.reason(node, Need.WIDE_RESULT) == "first" and both.amounts(Need.SMOOTHING) == {node: 0.75}
    assert both != first and {second: "known"}[both] == "known"  # a reason makes no new candidate of a search
    assert first + Refinement() == first and not Refinement()


def test_a_lowering_keeps_the_reasons_that_it_was_made_with():
    prepared = prepare(nn.Linear(64, 64), noise(64, 64), io="int8")
    (layer,) = prepared.program.outputs
    plain = prepared.lower()
    prepared.widening = Refinement.of([Demand(layer, Need.WIDE_OPERANDS, "a test asks for it")])
    assert wider_operators(plain) == []
    assert [(each.width, each.reason) for each in wider_operators(prepared.lower())] == [
        ("16-bit operands", "a test asks for it")
    ]
