"""Functions that TOSA's float profile lacks are computed from those that it has."""

import math

import pytest
import torch
from small_models import Function, assert_agrees, checked, operators_in
from torch.nn import functional as F

from arm_passes import canonicalize
from arm_passes.canonical import expand_for_float
from arm_passes.program import evaluate
from tosa_spec import TosaSpecification

SPEC = TosaSpecification.create_from_string("TOSA-1.0+INT+FP")
aten = torch.ops.aten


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
