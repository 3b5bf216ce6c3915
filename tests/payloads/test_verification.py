"""No compile returns a payload that differs from its graph, whatever Vela does."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import tosac
from ethosu_backend.packing import pack_blocks
from ethosu_backend.vela import run_vela
from ethosu_sim import Simulator, read_blocks
from tosa_spec import Op, read_graph, write_graph
from tosac_tests.cases import CASES
from tosac_tests.judging import U55, U85, net, on_cpu, run_both, scores
from tosac_tests.random_models import SIZES, Input, Job, Model, Step, judge, random_jobs, shrunk
from tosac_tests.vela_cases import VELA_CASES

torch.manual_seed(0)
IMAGES = [(torch.randn(1, 3, 10, 10),) for _ in range(5)]
CNN = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.MaxPool2d(2), nn.Conv2d(8, 2, 1)).eval()


def agree(compiled, *inputs):
    try:
        torch.testing.assert_close(compiled.simulate(*inputs), compiled.run(*inputs), rtol=0, atol=0)
    except (AssertionError, tosac.TosacError):
        return False
    return True


@pytest.fixture
def no_workarounds(monkeypatch):
    monkeypatch.setattr("ethosu_backend.rewrites.faults.VELA_FAULTS", ())
    monkeypatch.setattr("ethosu_backend.backend.avoid_pools", lambda graph, has_wide_pools: None)
    monkeypatch.setattr("arm_passes.lowering.fixed_point._FIXED_FACTOR_INT8", 1 << 14)


@pytest.mark.parametrize("name", VELA_CASES)
def test_repair_alone_mends_the_known_faults(no_workarounds, name):
    compiled = (case := VELA_CASES[name]).compile(fallback=False)
    assert compiled.report.verified and compiled.report.repairs
    assert agree(compiled, *case.unseen(compiled))


def test_without_verification_a_fault_gets_through(no_workarounds):
    compiled = (case := VELA_CASES["add_scale_mode"]).compile(verify=False)
    assert compiled.report.verified is False and not agree(compiled, *case.unseen(compiled))


@pytest.fixture
def miscompile(monkeypatch):
    """From then on, Vela compiles what `damage` makes of a graph, and `tamper` has a go at its blocks."""

    def install(damage=lambda graph: None, tamper=lambda graph, blocks: None):
        def wrongly(tosa, config, budget):
            damage(graph := read_graph(tosa))
            output = run_vela(write_graph(graph), config, budget)
            blocks = {name: bytes(data) for name, data in read_blocks(output.payload)}
            tamper(graph, blocks)
            return SimpleNamespace(payload=pack_blocks(blocks), estimate=output.estimate)

        monkeypatch.setattr("ethosu_backend.compiler.run_vela", wrongly)

    return install


def pools(graph):
    return [operator for operator in graph.operators if operator.op is Op.MAX_POOL2D]


def shrink_windows(graph):
    for pool in pools(graph):
        pool.attrs |= {"kernel": (1, 1), "pad": (0, 0, 0, 0)}
        x = pool.inputs[0]
        size = (1, x.shape[1] - 1, x.shape[2] - 1, x.shape[3])
        pool.inputs[0] = graph.add(Op.SLICE, x, graph.shape([0] * 4), graph.shape(size))
        graph.operators.insert(graph.operators.index(pool), graph.operators.pop())


def test_an_operator_that_no_form_mends_moves_to_the_cpu(miscompile):
    miscompile(shrink_windows)
    compiled = tosac.compile(CNN, IMAGES[0], U55, IMAGES[1:])
    assert list(on_cpu(compiled)) == ["max_pool2d"] and "values wrong" in on_cpu(compiled)["max_pool2d"]
    assert agree(compiled, *IMAGES[0]) and min(scores(CNN(*IMAGES[0]), compiled.simulate(*IMAGES[0]))) > 25
    with pytest.raises(tosac.TosacError, match=r"fall-back is off.*max_pool2d.*values wrong"):
        tosac.compile(CNN, IMAGES[0], U55, IMAGES[1:], fallback=False)


def test_a_fault_that_only_extreme_inputs_show_is_found(miscompile):
    def clamp_short(graph):
        for pool in pools(graph):
            pool.inputs[0] = graph.add(Op.CLAMP, pool.inputs[0], min_val=-128, max_val=126)
            graph.operators.insert(graph.operators.index(pool), graph.operators.pop())

    miscompile(clamp_short)
    quiet_first = [(IMAGES[0][0] / 10,), *IMAGES]
    assert agree(tosac.compile(CNN, IMAGES[0], U55, quiet_first, verify=False), *quiet_first[0])
    assert list(on_cpu(tosac.compile(CNN, IMAGES[0], U55, quiet_first))) == ["max_pool2d"]


def test_a_lost_port_is_found_even_without_verification(miscompile):
    miscompile(tamper=lambda graph, blocks: pools(graph) and blocks.update(outputs=bytes(4)))
    compiled = tosac.compile(CNN, IMAGES[0], U55, IMAGES, verify=False)
    assert on_cpu(compiled) == {"max_pool2d": "Vela's program has 0 outputs where the graph has 1"}


def test_the_report_has_the_fast_scratch_that_branches_use():
    def branch(m, x):
        return torch.cond(x.mean() > 0, lambda x: m.a(m.b(x).relu()), lambda x: m.b(m.a(x)), (x,))

    samples = [(torch.randn(1, 16, 24, 24) + shift,) for shift in (-1, 1)]
    model = net(branch, a=nn.Conv2d(16, 16, 3, padding=1), b=nn.Conv2d(16, 16, 3, padding=1))
    compiled = tosac.compile(model, samples[0], U85, samples, memory_mode="Dedicated_Sram")
    used = max(Simulator(partition.payload.data).fast_scratch_used() for partition in compiled.partitions)
    assert 0 < used <= compiled.report.memory.fast_scratch
    for sample in samples:
        run_both(compiled, *sample)


def test_simulate_keeps_a_state_of_its_own():
    model, inputs = CASES["streaming_conv_state"]()
    compiled = tosac.compile(model, inputs, U55, [inputs])
    first, second = compiled.simulate(*inputs), compiled.simulate(*inputs)
    assert not torch.equal(first, second) and torch.equal(compiled.run(*inputs), first)
    compiled.reset()
    assert torch.equal(compiled.simulate(*inputs), first) and torch.equal(compiled.run(*inputs), first)


@pytest.mark.parametrize("target", ["portable", "TOSA-1.0+INT"])
def test_where_the_graph_is_the_payload_nothing_needs_verifying(target):
    compiled = tosac.compile(CNN, IMAGES[0], target, IMAGES)
    assert compiled.report.verified is None and agree(compiled, *IMAGES[0])


@pytest.mark.parametrize("seed", range(10_000, 10_024))
def test_random_models(seed):
    for job in random_jobs(seed, [list(SIZES)[seed % 3], "u85" if seed % 3 < 2 else "u55"]):
        assert not judge(job).failure, job


def test_a_failing_model_shrinks_to_its_faulty_layer(miscompile):
    miscompile(shrink_windows)
    steps = {number: Step(layer, (number - 1,)) for number, layer in enumerate(CNN[:4], 1)}
    values = {0: Input((1, 3, 10, 10))} | steps | {5: Step(nn.Tanh(), (4,)), 6: Step(nn.Sigmoid(), (2,))}
    job = Job(Model(values, [5, 6]), U55, {"verify": False, "io": "int8"})
    smallest = shrunk(job, lambda job: judge(job).failure.startswith("payload"))
    assert [type(layer) for layer in smallest.model.layers.values()] == [nn.MaxPool2d]
    assert smallest.options == {"verify": False}
