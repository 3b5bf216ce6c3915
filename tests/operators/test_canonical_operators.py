"""Every operator sample and case reduces to core operators, and still computes what eager PyTorch does."""

import pytest
import torch
from small_models import assert_agrees, calls_in, checked, operators_in

from arm_passes import canonicalize
from arm_passes.canonical import CORE_OPERATORS, UNARY_FUNCTIONS
from arm_passes.lowering.integer_ranges import integer_ranges
from arm_passes.program import evaluate
from tosa_spec import TosaSpecification
from tosac_tests.cases import CASES
from tosac_tests.operator_samples import SAMPLES

MODELS = SAMPLES | CASES
SPEC = TosaSpecification.create_from_string("TOSA-1.0+INT+FP")
aten = torch.ops.aten
FLOAT_FUNCTIONS = "abs neg ceil floor exp log sin cos tanh sigmoid erf reciprocal rsqrt clamp".split()  # noqa: SIM905
NOT_IN_TOSA = {aten.layer_norm.default, aten.rms_norm.default, aten._softmax.default, aten.div.Tensor}
NOT_IN_TOSA |= {aten.fmod.Tensor, *UNARY_FUNCTIONS} - {getattr(aten, name).default for name in FLOAT_FUNCTIONS}


@pytest.mark.parametrize("name", MODELS)
def test_reduces_to_the_core(name):
    exported = torch.export.export(*MODELS[name]())
    for quantized, allowed in ((True, CORE_OPERATORS), (False, CORE_OPERATORS - NOT_IN_TOSA)):
        model, inputs = MODELS[name]()
        program = canonicalize(exported, SPEC, quantized=quantized)
        assert {node.target for node in calls_in(program.module)} <= allowed
        assert_agrees(program, model, inputs)

    ranges = integer_ranges(program.module)

    def check_range(node, value):
        if not value.is_floating_point():
            assert ranges[node][0] <= int(value.min()) <= int(value.max()) <= ranges[node][1]

    evaluate(program.module, [*inputs, *(state.initial for state in program.states)], check_range)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("conv2d_batch_norm", "convolution"),
        ("conv_transpose2d_groups_batch_norm", "convolution"),
        ("conv1d_batch_norm_relu", "reshape convolution clamp reshape"),
        ("linear_batch_norm", "linear"),
        ("linear_batch_norm_other_axis", "linear mul add"),
        ("addmm_constant", "linear"),
        ("rms_norm_by_hand", "rms_norm"),
        ("layer_norm_by_hand", "permute layer_norm permute"),
        ("adaptive_avg_pool2d_global", "mean"),
        ("adaptive_avg_pool2d_even", "avg_pool2d"),
        ("slice_stepped", "slice slice"),
        ("div_scalar", "mul"),
        ("dropout", "tanh"),
    ],
)
def test_operators_that_remain(name, expected):
    model, inputs = SAMPLES[name]()
    assert operators_in(checked(model, *inputs)) == expected.split()


@pytest.mark.parametrize("name", ["lstm", "conv_then_attention", "batch_norm", "streaming_conv_state"])
def test_programs_that_were_decomposed_before(name):
    exported = torch.export.export(*MODELS[name]()).run_decompositions()
    program = canonicalize(exported, None, quantized=True)
    assert {node.target for node in calls_in(program.module)} <= CORE_OPERATORS
    assert_agrees(program, *MODELS[name]())
