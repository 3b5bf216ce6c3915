"""Layers that Vela would run far too slowly as they are written."""

import math
import random
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosac_tests.judging import U55, U85, cycles_of, net, on_unseen, run_both, sqnr_db

SORTS = "arm_passes.lowering.dilation.is_worth_sorting"


@pytest.mark.parametrize("seed", range(12))
def test_sorting_by_phase_keeps_every_bit(seed):
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    sizes, steps = [rng.randint(1, 3), rng.randint(2, 4)], [rng.randint(1, 5), rng.randint(3, 7)]
    shape = [rng.randint(15, 20), rng.randint(24, 30)]
    if seed % 3 == 0:
        sizes[0] = shape[0] = 1
    padding = [rng.randint(0, (size - 1) * step) for size, step in zip(sizes, steps, strict=True)]
    model = nn.Conv2d(6, 6, sizes, 1, padding, steps, rng.choice([1, 2, 6])).eval()
    samples = [(torch.randn(1 + seed % 2, 6, *shape) + 1,) for _ in range(3)]
    options = samples[0], rng.choice([U55, U85]), samples[:2], rng.choice(["int8", "a16w8"])
    with mock.patch(SORTS, return_value=True):
        got = run_both(tosac.compile(model, *options), *samples[2])
    with mock.patch(SORTS, return_value=False):
        assert torch.equal(got, tosac.compile(model, *options, verify=False).run(*samples[2]))


@pytest.mark.parametrize(("kind", "dilation", "shape"), [(nn.Conv1d, 128, [1024]), (nn.Conv2d, 9, [36, 36])])
def test_a_wide_dilation_costs_far_less_than_a_kernel_filled_with_zeros(kind, dilation, shape):
    model, x = kind(32, 32, 3, 1, dilation, dilation).eval(), torch.randn(1, 32, *shape)
    with mock.patch(SORTS, return_value=False):
        filled = tosac.compile(model, (x,), U55, [x], verify=False)
    assert cycles_of(tosac.compile(model, (x,), U55, [x])) < cycles_of(filled) / 5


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
    "large maximum": (nn.MaxPool2d(13, 1, 6), (1, 16, 20, 24), 10),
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
