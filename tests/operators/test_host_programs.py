"""Whole models on `portable`: the file gives eager's results on the host runner and in the stock runtime."""

import copy
import json
import os
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import while_loop
from torch.utils._pytree import tree_leaves, tree_structure, treespec_loads

from arm_passes.canonical import canonicalize
from arm_passes.errors import ArmPassError
from arm_passes.host import legalize_for_host
from exir_schema import read_program, serialize_program
from tosac.build import Body, link_methods
from tosac_tests.cases import CASES
from tosac_tests.host import pte_of, run_both
from tosac_tests.operator_samples import SAMPLES


class Net(nn.Module):
    """Runs body(self, *inputs), with the keywords as buffers."""

    def __init__(self, body, **buffers):
        super().__init__()
        self.body = body
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def canonical(model, args, kwargs=None):
    return canonicalize(torch.export.export(copy.deepcopy(model), args, kwargs), None, quantized=False)


def check(stock_runtime, model, calls):
    """Makes each call in turn on one instance. Returns the `forward` method of the file."""
    pte = pte_of(canonical(model, calls[0]))
    with torch.no_grad():
        expected = [[leaf.clone() for leaf in tree_leaves(model(*inputs))] for inputs in calls]
    for runtime, outputs in run_both(stock_runtime, pte, calls).items():
        torch.testing.assert_close(
            outputs, expected, rtol=1e-4, atol=1e-5, msg=lambda text, at=runtime: f"{at}: {text}"
        )
    return read_program(pte).method()


def random_calls(count, *shapes):
    torch.manual_seed(0)
    return [tuple(torch.randn(shape) for shape in shapes) for _ in range(count)]


@pytest.mark.parametrize("name", CASES)
def test_case(stock_runtime, name):
    model, inputs = CASES[name]()
    negated = tuple(-x if x.is_floating_point() else x + 1 for x in inputs)
    check(stock_runtime, model, [inputs, negated, inputs])


# Exporting is slow, so by default a third of the samples stand for all.
@pytest.mark.parametrize("name", list(SAMPLES)[:: 1 if os.environ.get("TOSAC_ALL_SAMPLES") else 3])
def test_operator_sample(stock_runtime, name):
    model, inputs = SAMPLES[name]()
    check(stock_runtime, model, [inputs])


def test_states_that_take_each_others_old_values(stock_runtime):
    def body(m, x):
        old_a, old_b = m.a.clone(), m.b.clone()
        m.a.copy_(old_b.reshape(2, 3))
        m.b.copy_(m.c.flatten())
        m.c.copy_(old_a + x)
        m.last.copy_(x)
        m.flag.fill_(1.0)
        return old_a, old_b.reshape(3, 2), m.c.clone(), m.last * m.flag

    buffers = {"a": torch.rand(2, 3), "b": torch.rand(6), "c": torch.rand(2, 3), "last": torch.rand(2, 3)}
    check(stock_runtime, Net(body, flag=torch.zeros(()), **buffers), random_calls(5, (2, 3)))


def test_a_branch_that_passes_the_old_state_through(stock_runtime):
    def body(m, x):
        chosen = torch.cond(x.sum() > 0, lambda state, x: state.clone(), lambda state, x: x.clone(), (m.total, x))
        m.total.add_(x)
        return chosen

    check(stock_runtime, Net(body, total=torch.rand(4)), random_calls(6, (4,)))


def test_a_branch_and_a_loop_inside_a_loop(stock_runtime):
    def body(m, x, y):
        def step(count, a, b):
            _, grown = while_loop(lambda i, t: i < count, lambda i, t: (i + 1, t * 1.1 + y), (count * 0, a))
            return count + 1, b.clone(), torch.cond(grown.sum() > 0, torch.neg, torch.tanh, (grown,))

        return while_loop(lambda count, a, b: count < m.limit + (x[0] > 0), step, (torch.tensor(0), x, x + 1))

    check(stock_runtime, Net(body, limit=torch.tensor(3)), random_calls(4, (3,), (3,)))


def test_outputs_that_nothing_computes(stock_runtime):
    net = Net(lambda m, x, unused: (x, m.table, x.flatten(), x, m.table.flatten(), x[:0]), table=torch.rand(2, 2))
    plan = check(stock_runtime, net, random_calls(2, (2, 3), (5,)))
    assert list(map(str, plan.operators)) == ["aten::copy_"]  # so that the next input does not overwrite an output


def test_views_cost_no_instruction_and_memory_is_reused(stock_runtime):
    def body(m, x):
        for rows in (2, 4, 8, 16, 32, 64, 128):
            x = x.reshape(rows, -1).sin()
        return x

    plan = check(stock_runtime, Net(body), random_calls(1, (1024,)))
    assert len(plan.chains[0].instructions) == 7
    assert plan.non_const_buffer_sizes == [0, 2 * 4096]


def test_functions_without_a_kernel_are_decomposed(stock_runtime):
    functions = F.silu, F.hardswish, F.hardsigmoid, F.mish, F.softplus, F.logsigmoid, F.selu, F.tanhshrink, torch.exp2
    net = Net(lambda m, x: [F.rms_norm(x, [9]), x.tanh().mul(0.9).erfinv(), *(each(x) for each in functions)])
    check(stock_runtime, net, random_calls(2, (4, 9)))


def test_fake_quantization_rounds_ties_and_saturates_as_torch_does(stock_runtime):
    net = Net(lambda m, x: torch.fake_quantize_per_tensor_affine(x, 0.03, 5, -128, 127))
    check(stock_runtime, net, [(torch.arange(-600, 600) * 0.015,)])


def test_random_numbers_are_drawn_when_the_program_runs(stock_runtime):
    x = torch.zeros(4000)
    pte = pte_of(canonical(Net(lambda m, x: (x + torch.rand(4000), x + torch.randn_like(x))), (x,)))
    for (uniform, normal), (again, _) in run_both(stock_runtime, pte, [[x], [x]]).values():
        assert not torch.equal(uniform, again)
        moments = torch.stack([uniform.mean(), normal.mean(), normal.std()])
        torch.testing.assert_close(moments, torch.tensor([0.5, 0.0, 1.0]), rtol=0, atol=0.12)


def test_a_predicate_that_is_a_number(stock_runtime):
    net = Net(lambda m, flag, x: torch.cond(flag, torch.sin, torch.cos, (x,)))
    check(stock_runtime, net, [(torch.tensor([flag]), torch.ones(3)) for flag in (0.0, 0.5)])


def test_a_spectrogram(stock_runtime):
    net = Net(
        lambda m, x: torch.stft(x, 16, 8, window=m.window, return_complex=True).abs(), window=torch.hann_window(16)
    )
    check(stock_runtime, net, random_calls(1, (2, 64)))


def test_an_operator_without_a_kernel_is_refused_with_its_place():
    class Inner(nn.Module):
        def forward(self, x):
            return torch.linalg.matrix_exp(x)

    program = canonical(nn.Sequential(nn.ReLU(), Inner()), (torch.randn(3, 3),))
    line = Inner.forward.__code__.co_firstlineno + 1
    with pytest.raises(ArmPassError, match=rf"matrix_exp in 1 \(Inner\) at test_host_programs.py:{line}.*no portable"):
        legalize_for_host(program)


def test_constant_methods(stock_runtime):
    program = canonical(Net(lambda m, x: x), (torch.randn(3),))
    pte = serialize_program(
        link_methods({"forward": Body(program, [])}, {"input_scale": 0.25, "input_zero_point": -128})
    )
    assert stock_runtime.run(pte, [[]], "input_scale") == [[0.25]]
    assert stock_runtime.run(pte, [[]], "input_zero_point") == [[-128]]


def test_pytree_strings_describe_the_models_structure():
    x = torch.randn(3)
    args, kwargs = ([x, x + 1],), {"bias": x + 2}
    net = Net(lambda m, pair, bias: {"sum": pair[0] + pair[1], "rest": (bias,)})
    strings = read_program(pte_of(canonical(net, args, kwargs))).method().container_meta_type
    assert treespec_loads(strings.encoded_inp_str) == tree_structure((args, kwargs))
    assert treespec_loads(strings.encoded_out_str) == tree_structure(net(*args, **kwargs))


def test_pytree_strings_are_flat_where_the_tensors_do_not_tell_the_structure():
    Pair = namedtuple("Pair", "first second")
    program = canonical(Net(lambda m, x, gain: Pair(x * gain, x)), (torch.randn(3), 2))
    strings = read_program(pte_of(program)).method().container_meta_type
    assert treespec_loads(strings.encoded_inp_str) == tree_structure(((0,), {}))
    assert json.loads(strings.encoded_out_str)[1]["type"] == "builtins.tuple"


def test_a_shared_weight_is_stored_once_and_the_bytes_repeat():
    torch.manual_seed(0)
    layer = nn.Linear(128, 128, bias=False)
    first, second = (pte_of(canonical(nn.Sequential(*[layer, nn.Tanh()] * 4), (torch.ones(1, 128),))) for _ in range(2))
    assert first == second
    assert len(first) < layer.weight.nbytes + 3000
