"""Resizing, pools and strided writes keep PyTorch's result at any size, with graphs and weights linear in it."""

import random
from functools import partial

import pytest
import torch
from small_models import U55, U85, Function, decibels
from torch.nn import functional as F

from arm_passes import PreparedProgram, QuantizationConfig, canonicalize
from arm_passes.program import evaluate


def formed(function, x, spec=U55):
    """The graph in its forms, once it has given the function's result."""
    program = canonicalize(torch.export.export(Function(function), (x,)), spec, quantized=True)
    module = PreparedProgram(program, spec, QuantizationConfig()).program.module
    assert decibels(function(x), *evaluate(module, [x])) > 90
    return module


def random_resize(rng):
    mode = rng.choice(["nearest", "nearest-exact", "bilinear", "bilinear", "bicubic"])
    options = {"mode": mode}
    if mode.startswith("bi"):
        options |= {"align_corners": rng.random() < 0.25, "antialias": rng.random() < 0.25}
    if rng.random() < 0.3:
        return partial(F.interpolate, size=(rng.randint(1, 30), rng.randint(1, 400)), **options)
    return partial(F.interpolate, scale_factor=rng.choices([0.25, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0, 4.0], k=2), **options)


def random_pool(rng):
    size, step = rng.randint(3, 4), rng.randint(1, 5)
    return rng.choice(
        [
            partial(F.adaptive_avg_pool2d, output_size=(rng.randint(1, 5), rng.randint(17, 500))),
            partial(F.adaptive_max_pool2d, output_size=(rng.randint(1, 5), rng.randint(129, 500))),
            partial(F.max_pool2d, kernel_size=(size, 7), stride=step, padding=(1, 3), ceil_mode=rng.random() < 0.5),
        ]
    )


def random_write(rng):
    axis, start, step = rng.choice([2, 3]), rng.randint(0, 3), rng.randint(2, 5)
    index = (slice(None),) * axis + (slice(start, rng.choice([None, -1]), step),)

    def write(x):
        y = x.clone()
        y[index] = x[index] * 2
        return y

    return write


def random_dilation(rng):
    weight, step = torch.randn(2, 2, 3, 3), rng.randint(2, 4)
    dilation = step * rng.randint(1, 3), rng.choice([3, 4, 6])
    return lambda x: F.conv2d(x, weight, None, step, dilation, dilation)


@pytest.mark.parametrize(
    ("draw", "seed"),
    [(random_resize, seed) for seed in range(30)]
    + [(draw, seed) for draw in (random_pool, random_write, random_dilation) for seed in range(7)],
)
def test_random_shapes(draw, seed):
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    x = torch.randn(rng.randint(1, 2), 2, rng.choice([4, 5, 12]), rng.choice([8, 13, 36, 700]))
    formed(draw(rng), x, rng.choice([U55, U85]))


LONG = {
    "nearest by 40": partial(F.interpolate, scale_factor=(1, 40)),
    "nearest-exact": partial(F.interpolate, size=(1, 11_001), mode="nearest-exact"),
    "linear": partial(F.interpolate, size=(1, 22_051), mode="bilinear"),
    "antialiased": partial(F.interpolate, size=(1, 301), mode="bicubic", antialias=True),
    "mean": partial(F.adaptive_avg_pool2d, output_size=(1, 7001)),
    "maximum": partial(F.adaptive_max_pool2d, output_size=(1, 1501)),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_signal_takes_few_operators_and_weights(name):
    module = formed(LONG[name], torch.randn(1, 1, 1, 16_000))
    constants = [node.meta["constant"] for node in module.graph.nodes if node.op == "get_attr"]
    assert len(module.graph.nodes) < 2000 and sum(map(torch.numel, constants)) < 500 * 16_000
