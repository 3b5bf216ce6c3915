"""Each form computes what the model does."""

import pytest
import torch
from small_models import U55, Function, decibels, operators_in, prepare
from torch import nn
from torch.nn import functional as F

from arm_passes.program import evaluate


def shuffled(x, stem, branches, depthwise, head):
    x = stem(x)
    for branch in branches:
        left, right = x.chunk(2, 1)
        x = torch.cat([left, branch(right)], 1).view(1, 2, 8, 6, 6).transpose(1, 2).reshape(1, 16, 6, 6)
    return head(depthwise(x))


def attention(x, mask, norm, qkv):
    q, k, v = qkv(norm(x)).reshape(2, -1, 3, 4, 4).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, mask)


def attention_net():
    return Function(attention, norm=nn.LayerNorm(16), qkv=nn.Linear(16, 48))


FORMS = {
    "shuffle": (
        lambda: Function(
            shuffled,
            stem=nn.Conv2d(3, 16, 1),
            branches=nn.ModuleList(nn.Conv2d(8, 8, 1) for _ in range(3)),
            depthwise=nn.Conv2d(16, 16, 3, groups=16),
            head=nn.Conv2d(16, 4, 1),
        ),
        [(1, 3, 6, 6)],
        {"permute": 0, "index_select": 0},
    ),
    "small attention": (attention_net, [(2, 9, 16), (2, 1, 1, 9)], {"linear": 3, "addcmul": 0, "_softmax": 1}),
    "large attention": (attention_net, [(2, 120, 16), (2, 1, 1, 120)], {"_softmax": 4}),
    "packed projection": (
        lambda: Function(lambda x, layer: layer(x, x, x)[0], layer=nn.MultiheadAttention(16, 2, batch_first=True)),
        [(2, 9, 16)],
        {"linear": 4, "slice": 0},
    ),
    "gate": (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.GLU(1)), [(2, 3, 5, 5)], {"convolution": 2, "slice": 0}),
    "slices of pixels": (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.GLU(2)), [(2, 3, 6, 6)], {"convolution": 1}),
    "pointwise chain": (
        lambda: Function(lambda x: torch.where(x > 0, x, 0.5 * x * (1 + torch.tanh(x + 0.04 * x**3)))),
        [(4, 9)],
        {"pointwise": 1, "mul": 0, "where": 0},
    ),
    "exclusive or": (
        lambda: Function(lambda x: torch.where((x > -1) ^ (x > 1), x, 0.5) + (x.int() << 1)),
        [(4, 9)],
        {"pointwise": 1, "logical_xor": 0, "bitwise_left_shift": 0},
    ),
    "channel affine": (lambda: nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(3)), [(1, 3, 6, 6)], {"addcmul": 1}),
    "quotient": (
        lambda: Function(lambda x, y: x * torch.rsqrt(y.square() + 1)),
        [(4, 9), (4, 1)],
        {"div": 1, "mul": 0},
    ),
    "run-time weights": (
        lambda: Function(lambda x, weight, bias: F.conv2d(x, weight, bias, (2, 1), (1, 2), (1, 2), 2)),
        [(2, 4, 7, 8), (6, 2, 3, 2), (6,)],
        {"convolution": 0, "bmm": 1},
    ),
    "centred weights": (
        lambda: Function(
            lambda x, stem, norm: norm(stem(x).flatten(2).transpose(1, 2)),
            stem=nn.Conv2d(3, 8, 2),
            norm=nn.LayerNorm(8),
        ),
        [(2, 3, 4, 5)],
        {"layer_norm": 0, "rms_norm": 1},
    ),
    "a norm over pixels": (
        lambda: nn.Sequential(nn.Conv2d(3, 5, 1), nn.LayerNorm(5)),
        [(1, 3, 5, 5)],
        {"layer_norm": 1},
    ),
    "tiled pool": (lambda: nn.AvgPool2d(5), [(1, 3, 17, 20)], {"avg_pool2d": 0, "mean": 1}),
    "bilinear": (lambda: nn.Upsample(scale_factor=4, mode="bilinear"), [(1, 3, 5, 4)], {"upsample_bilinear2d": 0}),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_keeps_the_float_result(name):
    torch.manual_seed(0)
    build, shapes, counts = FORMS[name]
    model, inputs = build().eval(), [torch.randn(shape) for shape in shapes]
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    program = prepare(model, [tuple(inputs)], U55).program
    assert {operator: operators_in(program).count(operator) for operator in counts} == counts
    assert decibels(model(*inputs), *evaluate(program.module, inputs)) > 100
