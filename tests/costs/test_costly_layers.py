"""Layers that Vela would run far too slowly as they are written."""

import math
import random
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosa_spec import Op
from tosac_tests.judging import U55, U85, cycles_of, net, on_unseen, run_both, sqnr_db

DILATES = "arm_passes.lowering.dilation.is_too_wide"
JOINS = "arm_passes.lowering.folding.pixels_at_once"
POOLS = "arm_passes.lowering.maxima.pool_cycles"


def _two(draw):
    return draw(), draw()


def dilated(rng):
    channels, sizes = rng.choice([1, 6, 16]), [rng.randint(1, 3), rng.randint(1, 4)]
    steps, shape = [rng.randint(1, 9), rng.randint(3, 9)], [rng.randint(6, 16), rng.randint(8, 20)]
    if rng.random() < 0.2:
        sizes[0] = shape[0] = 1
    spans = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    padding = [rng.randint(max((span + 2 - extent) // 2, 0), span) for span, extent in zip(spans, shape, strict=True)]
    groups = rng.choice([1, 1, math.gcd(channels, 2), channels])
    outputs = channels * rng.choice([1, 1, 2])
    return nn.Conv2d(channels, outputs, sizes, 1, padding, steps, groups), [channels, *shape]


def narrow(rng):
    channels, sizes = rng.choice([1, 1, 2, 3]), _two(lambda: rng.choice([1, 3, 5]))
    groups, padding = rng.choice([1, channels]), [rng.randint(0, sizes[0] // 2), sizes[1] // 2]
    return nn.Conv2d(channels, groups * rng.randint(1, 2), sizes, 1, padding, 1, groups), [channels, 40, 48]


def strided(rng):
    sizes, strides = _two(lambda: rng.randint(1, 7)), [rng.randint(1, 9), rng.randint(4, 9)][:: rng.choice([1, -1])]
    window, ceil_mode = (sizes, strides, [rng.randint(0, size // 2) for size in sizes]), rng.random() < 0.3
    layers = nn.MaxPool2d(*window, ceil_mode=ceil_mode), nn.AvgPool2d(*window, ceil_mode=ceil_mode)
    layers += tuple(nn.Conv2d(16, 16, *window, rng.choice([1, 1, 2]), groups) for groups in (1, 2, 16))
    return rng.choice(layers), [16, *(rng.choice([4 * step + 8, 4 * step, 33]) + 8 for step in strides)]


def large_pool(rng):
    sizes = _two(lambda: rng.randint(4, 15))
    kind, padding = rng.choice([nn.MaxPool2d, nn.MaxPool2d, nn.AvgPool2d]), [rng.randint(0, k // 2) for k in sizes]
    return kind(sizes, 1, padding), [rng.choice([3, 64]), *(size + rng.randint(0, 12) for size in sizes)]


def adaptive_pool(rng):
    kind, shape = rng.choice([nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d]), _two(lambda: rng.choice([9, 13, 24, 27]))
    return kind(_two(lambda: rng.choice([2, 5, 18]))), [8, *shape]


def resize(rng):
    factor, mode = rng.choice([0.2, 0.3, 0.4, 0.75, 8, 16]), rng.choice(["nearest", "bilinear", "bilinear"])
    shape = _two(lambda: rng.choice([20, 40]) if factor < 1 else rng.randint(2, 4))
    return nn.Upsample(scale_factor=factor, mode=mode), [16, *shape]


def steps(rng):
    rows, columns = _two(lambda: slice(rng.randint(0, 7), rng.randint(12, 30), rng.randint(1, 5)))
    return net(lambda _, x: x[..., 1:, :][..., rows, columns] * 0.5), [rng.choice([1, 16]), 20, rng.randint(20, 25)]


def drawn(kind, seed):
    """A layer, and what it is compiled with. The last sample is not among those of calibration."""
    rng, _ = random.Random(f"{kind.__name__} {seed}"), torch.manual_seed(seed)
    (model, shape), batch = kind(rng), rng.choice([1, 1, 2])
    # Bounded values, so that no unseen one is clipped, and off centre, so that padding is not a stored zero.
    *samples, unseen = [(torch.randn(batch, *shape).clamp(-3, 3) + 0.5,) for _ in range(5)]
    return model.eval(), (samples[0], [U55, U85][seed % 2], samples, rng.choice(["int8", "int8", "a16w8"])), unseen


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [dilated, narrow, strided, large_pool, adaptive_pool, resize, steps])
def test_the_payload_of_a_random_costly_layer_computes_what_pytorch_does(kind, seed):
    model, options, unseen = drawn(kind, seed)
    compiled = tosac.compile(model, *options, fallback=False, accept_loss=True)
    assert sqnr_db(model(*unseen), run_both(compiled, *unseen)) > 28


@pytest.mark.parametrize("seed", range(4, 8))
@pytest.mark.parametrize(
    ("kind", "choice", "plain"), [(dilated, DILATES, False), (narrow, JOINS, 1), (large_pool, POOLS, 0)]
)
def test_another_form_of_a_layer_keeps_every_bit(kind, choice, plain, seed):
    model, options, unseen = drawn(kind, seed)
    got = run_both(tosac.compile(model, *options, accept_loss=True), *unseen)
    with mock.patch(choice, return_value=plain):
        assert torch.equal(got, tosac.compile(model, *options, verify=False, accept_loss=True).run(*unseen))


@pytest.mark.parametrize(("kind", "dilation", "shape"), [(nn.Conv1d, 128, [1024]), (nn.Conv2d, 9, [36, 36])])
def test_a_wide_dilation_costs_far_less_than_an_operation_for_each_remainder(kind, dilation, shape):
    model, x = kind(32, 32, 3, 1, dilation, dilation).eval(), torch.randn(1, 32, *shape)
    with mock.patch(DILATES, return_value=False):
        split = tosac.compile(model, (x,), U55, [x], verify=False)
    assert cycles_of(tosac.compile(model, (x,), U55, [x])) < cycles_of(split) / 5


def test_the_dilations_of_an_atrous_pyramid_share_one_padded_copy():
    torch.manual_seed(0)
    branches = nn.ModuleList(nn.Conv2d(32, 64, 3, 1, step, step) for step in (5, 7, 11, 20))
    model = net(lambda m, x: torch.cat([branch(x) for branch in m.branches], 1), branches=branches)
    compiled, want, got = on_unseen(model, lambda: (torch.randn(1, 32, 13, 13),), U55, fallback=False)
    assert sqnr_db(want, got) > 30
    operators = compiled.partitions[0].graph.operators
    assert [operator.op for operator in operators].count(Op.PAD) == 1
    # The widest reads nothing but padding beside its centre.
    kernels = sorted(operator.inputs[1].shape[1:] for operator in operators if operator.op is Op.CONV2D)
    assert kernels == [(1, 1, 32), *[(3, 1, 96)] * 3]


def focus(x, starts=((0, 0), (1, 0), (0, 1), (1, 1))):
    return torch.cat([x[..., row::2, column::2] for row, column in starts], 1)


MOVES = {
    "focus": (focus, True),
    "unshuffle": (lambda x: F.pixel_unshuffle(x, 2), True),
    "columns alone": (lambda x: torch.cat([x[..., start::4] for start in (3, 0, 2, 1)], 1), True),
    "a phase twice": (lambda x: focus(x, ((0, 0), (1, 0), (0, 1), (0, 1))), False),
    "quadrants": (lambda x: torch.cat([part for half in x.chunk(2, 2) for part in half.chunk(2, 3)], 1), False),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("window", [(3, 1, 1), (2, 2, 0)])
def test_pixels_moved_into_channels_are_read_where_they_were(name, window):
    torch.manual_seed(0)
    move, is_folded = MOVES[name]
    model = net(lambda m, x: m.conv(move(x)), conv=nn.Conv2d(12, 8, *window))
    compiled, want, got = on_unseen(model, lambda: (torch.randn(1, 3, 20, 24),), U55, fallback=False)
    assert sqnr_db(want, got) > 32
    assert ({layer.operator for layer in compiled.report.operators} == {"conv2d"}) == is_folded


@pytest.mark.parametrize("kind", [nn.AvgPool2d, nn.MaxPool2d])
def test_a_long_stride_beside_a_window_that_overhangs_the_input(kind):
    model = kind((3, 3), (4, 3), ceil_mode=True).eval()
    _, want, got = on_unseen(model, lambda: (torch.randn(1, 9, 12, 1),), U55, fallback=False)
    assert sqnr_db(want, got) > 30


def every_other_column(x):
    y = x.clone()
    y[..., 1::2] = x[..., 1::2] * 0.5
    return y


# With the most cycles for each element of the input or the result, whichever is larger.
LAYERS = {
    "bilinear by 4": (nn.Upsample(scale_factor=4, mode="bilinear"), (1, 16, 8, 12), 2),
    "nearest by 3": (nn.Upsample(scale_factor=3), (1, 16, 8, 12), 2),
    "linear by 2": (nn.Upsample(scale_factor=2, mode="linear"), (1, 16, 2000), 3),
    "linear to any length": (nn.Upsample(1301, mode="linear"), (1, 16, 900), 10),
    "large maximum": (nn.MaxPool2d(13, 1, 6), (1, 16, 20, 24), 4.5),
    "depthwise dilation": (nn.Conv2d(16, 16, 3, 1, 8, 8, 16), (1, 16, 24, 24), 2.5),
    "long stride": (nn.Conv2d(16, 16, 3, 8, 1), (1, 16, 40, 40), 1.2),
    "adaptive maximum": (nn.AdaptiveMaxPool2d(15), (1, 16, 24, 24), 2.5),
    "one channel": (nn.Conv2d(1, 1, 3, 1, 1), (1, 1, 64, 64), 1.5),
    "large mean": (nn.AvgPool2d(13, 1, 6), (1, 16, 20, 24), 6),
    "channel multiplier": (nn.Conv2d(12, 36, 3, 1, 1, groups=12), (1, 12, 20, 24), 3),
    "strided write": (net(lambda _, x: every_other_column(x)), (1, 16, 20, 24), 2.5),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_a_few_cycles_for_each_element(name):
    model, shape, most = LAYERS[name]
    compiled, want, got = on_unseen(model.eval(), lambda: (torch.randn(shape),), U55, fallback=False)
    assert sqnr_db(want, got) > 30
    assert cycles_of(compiled) < most * max(want[0].numel(), math.prod(shape))
