"""What runs where, and why; and the searches that ask Vela."""

import re

import pytest
import torch
from torch import nn

import tosac
from arm_passes import Lowering, Quantized, Refused, rule
from ethosu_backend.vela import run_vela
from tosa_opt import BackendRejected
from tosa_spec import Op, read_graph
from tosac_tests.judging import FP, U55, U85, checked_by_reference, net, on_cpu, scores


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compile_and_check(model, x, target=U85, **options):
    compiled = tosac.compile(model, (x,), target, [(x,)], **options)
    with checked_by_reference(compiled):
        assert min(scores(model(x), compiled.run(x))) > 25
    return compiled


def two_branches():
    def body(m, x):
        return m.c(m.a(x).topk(4).values + m.b(x).topk(4).values) + m.a(x)

    return net(body, a=nn.Linear(8, 8), b=nn.Linear(8, 8), c=nn.Linear(4, 8))


def test_parallel_fallbacks_share_one_gap_between_delegates():
    compiled = compile_and_check(two_branches(), torch.randn(5, 8))
    assert len(compiled.partitions) == 2
    assert on_cpu(compiled) == {"topk": "TOSA has no top-k or sort"}


def test_no_fallback_names_the_operator_and_its_line():
    with pytest.raises(tosac.TosacError, match=r"needed for topk at \w+\.py:\d+: TOSA has no top-k or sort"):
        compile_and_check(two_branches(), torch.randn(5, 8), fallback=False)


def test_no_delegate_only_moves_data():
    model = net(lambda m, x: m.a(x).topk(4).values.flip(0).T.topk(2).values.T, a=nn.Linear(8, 8))
    assert len(compile_and_check(model, torch.randn(5, 8)).partitions) == 1


def test_an_operator_that_vela_rejects_is_found_and_falls_back(monkeypatch):
    def dislikes_pools(tosa, config, budget):
        if any(operator.op is Op.MAX_POOL2D for operator in read_graph(tosa).operators):
            raise BackendRejected("Vela rejected the graph: no pools today")
        return run_vela(tosa, config, budget)

    monkeypatch.setattr("ethosu_backend.compiler.run_vela", dislikes_pools)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.MaxPool2d(2), nn.Conv2d(8, 2, 1)).eval()
    compiled = compile_and_check(model, torch.randn(1, 3, 10, 10), U55)
    assert on_cpu(compiled) == {"max_pool2d": "Vela rejected the graph: no pools today"}
    assert len(compiled.partitions) == 2


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Conv1d(1, 8, 400, 160, 200), (1, 1, 4000)),
        (lambda: nn.Conv2d(4, 4, (70, 1), groups=4), (1, 4, 90, 3)),
        (lambda: nn.Conv2d(4, 4, 5, 4, 2, groups=4), (1, 4, 21, 21)),
        (lambda: nn.MaxPool2d(5, 4, 2), (1, 4, 21, 21)),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (3, 2, 4, 5)),
        (lambda: net(lambda m, x: x.amin((0, 3))), (2, 3, 2, 3, 2, 4)),
        (lambda: net(lambda m, x: (x + 1).sum(-1)), (2, 70_001)),
    ],
)
def test_the_u55s_limits_are_met_by_rewriting(build, shape):
    compile_and_check(build().eval(), torch.randn(shape), U55, fallback=False)


def test_a_users_rule_lowers_or_refuses_an_operator():
    @rule(torch.ops.aten.softplus.default)
    def as_is(lowering: Lowering, node) -> Quantized:
        if node.meta["val"].numel() > 100:
            raise Refused("too large for this rule")
        return lowering.quantized(node.args[0])

    model, x = nn.Sequential(nn.Linear(8, 8), nn.Softplus()).eval(), torch.randn(5, 8)
    compiled = tosac.compile(model, (x,), U85, [(x,)], rules=[as_is], accept_loss=True)
    assert min(scores(model[0](x), compiled.run(x))) > 30
    assert on_cpu(compile_and_check(model, torch.randn(50, 8), rules=[as_is])) == {
        "softplus": "too large for this rule"
    }


def wide_cnn():
    return nn.Sequential(nn.Conv2d(8, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 8, 3, 2, 1)).eval(), torch.randn(
        1, 8, 48, 48
    )


def test_an_sram_limit_is_met_or_the_shortfall_is_named():
    model, x = wide_cnn()
    roomy = compile_and_check(model, x, U55).report.memory.npu_sram
    assert compile_and_check(model, x, U55, max_sram=roomy // 2).report.memory.npu_sram <= roomy // 2
    assert compile_and_check(model, x, U55, optimize="size").report.memory.npu_sram < roomy // 2
    with pytest.raises(
        tosac.TosacError, match=r"more than the limit of 1,000\. The largest tensors are [\d,]+ bytes for"
    ):
        compile_and_check(model, x, U55, max_sram=1000)


def test_a_flash_limit_names_the_largest_weights():
    model, x = wide_cnn()
    with pytest.raises(tosac.TosacError) as error:
        compile_and_check(model, x, max_flash=5000)
    assert re.search(r"bytes of flash.* [45],\d{3} bytes for conv2d in 0 ", str(error.value))


def test_cycles_are_counted_under_the_convolution_not_its_relu():
    cycles = {layer.module: layer.cycles for layer in compile_and_check(*wide_cnn()).report.operators}
    assert cycles["0"] > cycles["1"] == 0


def test_training_the_model_further_does_not_change_what_was_compiled():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.PReLU(8)).eval(), torch.randn(5, 8)
    compiled, want = tosac.compile(model, (x,), FP), model(x)
    for parameter in model.parameters():
        parameter.data += 1
    assert min(scores(want, compiled.run(x))) > 100


def test_compiling_twice_gives_the_same_bytes(tmp_path):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(1, 9, 16)
    for name in "ab":
        tosac.compile(model, (x,), U85, [(x,)]).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
