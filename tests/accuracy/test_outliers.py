"""Massive activations and outlier channels stay on the NPU, and cost the other values little."""

import pytest
import torch
from torch import nn

import tosac
from tosa_spec import DType, Op
from tosac_tests.judging import U55, U85, net, on_cpu, on_unseen, sqnr_db

WIDTH, TOKENS = 48, 24
both_npus = pytest.mark.parametrize("target", [U55, U85])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tokens():
    """Channel 0 marks one token, anywhere in the sequence."""
    x = torch.randn(1, TOKENS, WIDTH)
    x[..., 0] = 20.0 * (torch.arange(TOKENS) == torch.randint(TOKENS, ()))
    return (x,)


class Block(nn.Module):
    """With `massive`, one hidden unit fires for the marked token alone, and adds about that much to one channel."""

    def __init__(self, norm, massive=0.0):
        super().__init__()
        self.norm = norm(WIDTH)
        self.gate, self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)
        if massive:
            for layer in self.gate, self.up:
                layer.weight.data[0], layer.bias.data[0] = 0, -20
                layer.weight.data[0, 0] = 12
            self.down.weight.data[:, 0] = 0
            self.down.weight.data[5, 0] = massive / 3000

    def forward(self, x):
        y = self.norm(x)
        return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y))


def language_model(norm, massive):
    return nn.Sequential(Block(norm, massive), Block(norm), Block(norm), norm(WIDTH), nn.Linear(WIDTH, 32)).eval()


def operand_widths(compiled):
    operators = (operator for partition in compiled.partitions for operator in partition.graph.operators)
    return [operator.inputs[0].dtype for operator in operators if operator.op is Op.CONV2D]


@both_npus
@pytest.mark.parametrize(("norm", "massive"), [(nn.RMSNorm, 3e4), (nn.LayerNorm, -3e3), (nn.LayerNorm, 3e4)])
def test_a_massive_activation_leaves_every_token_accurate(norm, massive, target):
    _, want, got = on_unseen(language_model(norm, massive), tokens, target, evaluation=[tokens()], fallback=False)
    assert min(map(sqnr_db, want.flatten(0, 2), got.flatten(0, 2))) > 22


@both_npus
@pytest.mark.parametrize("norm", [nn.RMSNorm, nn.LayerNorm])
def test_a_norm_of_a_32_bit_sum_holds_rows_of_any_size(norm, target):
    """The smallest rows are ruled by epsilon."""
    sizes = torch.tensor([0, 0.01, 0.1, 1, 1, 1, 30, 1e3])[:, None]
    model = net(lambda m, a, b: m.norm(a * sizes.clamp(max=1) + b), norm=norm(WIDTH, 1e-3, elementwise_affine=False))

    def draw():
        return torch.randn(8, WIDTH), torch.randn(8, WIDTH) * sizes * (sizes > 1)

    _, want, got = on_unseen(model, draw, target, fallback=False)
    assert not got[:, 0].any()
    assert min(sqnr_db(want[:, row], got[:, row]) for row in range(1, 8)) > 30


def test_a_sum_whose_terms_cancel_a_massive_activation():
    first, last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    first.weight.data[5, 0], last.weight.data[5, 0] = 500, -500
    model = net(lambda m, x: m.norm(x + m.first(x) + m.last(x)), first=first, last=last, norm=nn.RMSNorm(WIDTH))
    compiled, want, got = on_unseen(model, tokens, U85)
    assert not on_cpu(compiled) and sqnr_db(want, got) > 22


def plain():
    return (torch.randn(1, TOKENS, WIDTH),)


def test_only_a_model_with_outliers_pays_for_them():
    usual = tosac.compile(language_model(nn.RMSNorm, 0), plain(), U85, [plain() for _ in range(8)])
    assert set(operand_widths(usual)) == {DType.INT8}
    massive = operand_widths(
        tosac.compile(language_model(nn.RMSNorm, 3e4), tokens(), U85, [tokens() for _ in range(8)])
    )
    assert 0 < massive.count(DType.INT16) < massive.count(DType.INT8)


def test_an_override_keeps_its_widths():
    samples = [tokens() for _ in range(8)]
    compiled = tosac.compile(language_model(nn.RMSNorm, 3e4), tokens(), U85, samples, overrides={"linear": "int8"})
    assert operand_widths(compiled) == [DType.INT8] * 10


def test_the_program_does_not_depend_on_the_callers_gradient_mode():
    model, samples = language_model(nn.RMSNorm, 3e4), [tokens() for _ in range(8)]
    exported = torch.export.export(model, samples[0])
    (usual,) = tosac.compile(exported, None, U85, samples).partitions
    with torch.inference_mode():
        (inferring,) = tosac.compile(exported, None, U85, [(x.clone(),) for (x,) in samples]).partitions
    assert usual.tosa == inferring.tosa and all(parameter.grad is None for parameter in model.parameters())


@both_npus
def test_a_layer_norm_finds_the_mean_of_rows_far_below_its_streams_limit(target):
    """Weights that could add up to a huge sum make the stream's step coarse, though real sums cancel."""
    layer = nn.Linear(WIDTH, 256, bias=False)
    layer.weight.data[:] = 0
    layer.weight.data[5, 0] = 3000
    model = net(lambda m, x, y: m.norm(y + m.layer(x)), layer=layer, norm=nn.LayerNorm(256))
    _, want, got = on_unseen(
        model, lambda: (*tokens(), 0.1 * torch.randn(1, TOKENS, 256) + 0.15), target, fallback=False
    )
    assert min(map(sqnr_db, want.flatten(0, 2), got.flatten(0, 2))) > 30
