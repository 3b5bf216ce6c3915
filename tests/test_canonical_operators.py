"""Every operator sample and case reduces to core operators, and still computes what eager PyTorch does."""

import math

import pytest
import torch
from torch.nn import functional as F

from arm_passes import canonicalize
from arm_passes.canonical import CORE_OPERATORS, UNARY_FUNCTIONS, expand_for_float
from arm_passes.lowering.integer_ranges import integer_ranges
from arm_passes.program import evaluate
from tosa_spec import TosaSpecification
from tosac_tests.canonical import assert_agrees, calls_in, checked, operators_in
from tosac_tests.cases import CASES
from tosac_tests.operator_samples import SAMPLES, Function

MODELS = SAMPLES | CASES
SPEC = TosaSpecification.create_from_string("TOSA-1.0+INT+FP")
aten = torch.ops.aten
FLOAT_FUNCTIONS = "abs neg ceil floor exp log sin cos tanh sigmoid erf reciprocal rsqrt clamp".split()  # noqa: SIM905
NOT_IN_TOSA = {aten.layer_norm.default, aten.rms_norm.default, aten._softmax.default, aten.div.Tensor} | (
    UNARY_FUNCTIONS - {getattr(aten, name).default for name in FLOAT_FUNCTIONS}
)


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


def magnitudes(low, high):
    return torch.logspace(math.log10(low), math.log10(high), 2001)


def both_signs(x):
    return torch.cat([-x, torch.zeros(1), x])


ANYWHERE, MODERATE = both_signs(magnitudes(1e-20, 1e20)), both_signs(magnitudes(1e-20, 80))
WITHIN_ONE = both_signs(torch.cat([magnitudes(1e-20, 0.9), 1 - magnitudes(1e-7, 0.1), torch.ones(1)]))
DOMAINS = {
    **dict.fromkeys([torch.atan, torch.asinh, torch.sign, torch.trunc, F.elu, F.selu, F.leaky_relu], ANYWHERE),
    **dict.fromkeys([torch.expm1, torch.sinh, torch.cosh, F.softplus, F.logsigmoid, F.mish, F.silu], MODERATE),
    **dict.fromkeys([torch.asin, torch.acos, torch.atanh, torch.erfinv, torch.log1p, torch.tan], WITHIN_ONE),
    **dict.fromkeys([torch.sqrt, torch.log10, lambda x: x**0.3], ANYWHERE.abs()),
    torch.acosh: 1 + ANYWHERE.abs(),
    torch.round: torch.arange(-40, 40) / 4,
    (lambda x: x // 41): torch.arange(-4000.0, 4000.0),
    (lambda x: x % -41): torch.arange(-4000.0, 4000.0),
    (lambda x: x ** x.round()): torch.arange(-20, 20) / 4,
}


@pytest.mark.parametrize("function", DOMAINS, ids=lambda function: function.__name__)
def test_float_expansions_hold_for_each_element_of_the_domain(function):
    x = DOMAINS[function]
    program = canonicalize(torch.export.export(Function(function), (x,)), SPEC, quantized=False)
    tolerance = 3e-3 if function is torch.erfinv else 1e-4
    torch.testing.assert_close(
        evaluate(program.module, [x])[0], function(x.double()).float(), rtol=tolerance, atol=1e-30
    )


def test_only_the_chosen_nodes_are_expanded():
    model, x = Function(lambda x: F.silu(F.mish(x))), torch.randn(5)
    program = checked(model, x)
    expand_for_float(program.module, program.module.graph.find_nodes(op="call_function", target=aten.silu.default))
    assert operators_in(program) == ["mish", "sigmoid", "mul"]
    assert_agrees(program, model, [x])


def test_an_operator_that_cannot_be_reduced_stays():
    program = checked(lambda x: (x.topk(2).indices, F.max_pool2d(x, 2, return_indices=True)), torch.randn(1, 4, 4))
    assert {"topk", "max_pool2d_with_indices"} <= set(operators_in(program))


@pytest.mark.parametrize("name", ["lstm", "conv_then_attention", "batch_norm", "streaming_conv_state"])
def test_programs_that_were_decomposed_before(name):
    exported = torch.export.export(*MODELS[name]()).run_decompositions()
    program = canonicalize(exported, None, quantized=True)
    assert {node.target for node in calls_in(program.module)} <= CORE_OPERATORS
    assert_agrees(program, *MODELS[name]())
