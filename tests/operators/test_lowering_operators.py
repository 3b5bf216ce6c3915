"""Every operator on every kind of target, against eager PyTorch, Arm's reference model and the executed payload."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from arm_passes.canonical.suppression import Suppression
from arm_passes.ir.rankings import Ranked
from arm_passes.ir.spectra import RealSpectra
from arm_passes.rules import rule_table
from tosac_tests import operator_table
from tosac_tests.cases import CASES, NEEDS_INT16, STATEFUL
from tosac_tests.judging import FP, U55, U85, checked_by_reference, run_both, scores
from tosac_tests.operator_samples import Function
from tosac_tests.operator_scores import SETTINGS, measure, recorded
from tosac_tests.packs import PACKS

STEPS = ("ceil", "floor", "round", "trunc", "div_trunc")  # an operand within one step of a jump can fall the other way
ONE_BIT_DB = 6


@pytest.mark.parametrize("index", range(len(PACKS)))
def test_no_sample_loses_a_bit(index):
    for setting in *SETTINGS[:3], SETTINGS[3 + index % 2], *SETTINGS[5:] * (index % 3 == 0):
        got, before = measure(index, setting), recorded(setting)
        assert got.keys() <= before.keys(), "run python -m tosac_tests.operator_scores"
        assert {name: score for name, score in got.items() if not score > before[name] - ONE_BIT_DB} == {}, setting


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_recorded_scores_suit_the_precision(setting):
    """So that recording a fault does not make it pass."""
    smooth, stepped = (100, 100) if FP in setting else (45, 22) if "a16w8" in setting else (28, 22)
    for name, score in recorded(setting).items():
        assert score >= (stepped if name.startswith(STEPS) else smooth), name


def test_every_rule_fires_and_the_operator_table_is_current():
    pt2e = {torch.ops.aten.fake_quantize_per_tensor_affine.default}  # it would change how its whole pack is quantized
    of_symbols = {torch.ops.aten.arange.default, torch.ops.aten.scalar_tensor.default}  # in test_symbolic.py
    only_on_a_cpu = Ranked.targets | RealSpectra.targets | Suppression.targets  # in test_beside_the_npu.py
    assert rule_table().keys() - operator_table.lowered_operators() == pt2e | of_symbols | only_on_a_cpu
    assert operator_table.table() in operator_table.PAGE.read_text(), "run python -m tosac_tests.operator_table"


@pytest.mark.parametrize("name", CASES)
def test_cases(name):
    model, inputs = CASES[name]()
    exported = torch.export.export(model, inputs)
    calls = [inputs]
    if name in STATEFUL:
        calls += [tuple(torch.randn_like(x) if x.is_floating_point() else x + step for x in inputs) for step in (1, 2)]
    settings = [(target, "int8") for target in ("portable", FP, U55, U85)]
    for target, precision in settings + [(U55, "a16w8"), (U85, "a16w8")] * (name in NEEDS_INT16):
        reference, _ = CASES[name]()
        compiled = tosac.compile(exported, target=target, calibration=calls, precision=precision)
        with checked_by_reference(compiled), torch.no_grad():
            for call in calls:
                assert min(scores(reference(*call), run_both(compiled, *call))) >= (
                    18 if target in (U55, U85) else 60
                ), target


def random_layers(rng):
    """Layers with random arguments, each with a shape that it takes."""

    def two(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    def image(channels):
        return rng.choice([1, 1, 2]), channels, *two(17, 26)

    groups, kernel = rng.choice([1, 1, 2, 3]), two(2, 5)
    channels, halves = groups * rng.randint(1, 5), tuple(rng.randint(0, size // 2) for size in kernel)
    shape = tuple(rng.randint(2, 6) for _ in range(rng.randint(1, 5)))
    axes = rng.sample(range(-len(shape), 0), rng.randint(1, len(shape)))
    start, step, size = rng.randint(0, 5), rng.randint(2, 5), two(5, 40)
    ceil_mode, include_pad = rng.random() < 0.5, rng.random() < 0.5
    return [
        (nn.Conv2d(channels, groups * 4, kernel, two(1, 6), two(0, 3), rng.choice([1, 1, 2]), groups), image(channels)),
        (nn.Conv2d(4, 4, kernel, two(1, 5), halves, groups=4), image(4)),
        (
            nn.ConvTranspose2d(channels, groups * 2, kernel, two(1, 4), halves, 0, groups, True, two(1, 2)),
            image(channels),
        ),
        (nn.AvgPool2d(kernel, two(1, 3), halves, ceil_mode, include_pad), image(3)),
        (nn.MaxPool2d(kernel, two(1, 3), halves, rng.choice([1, 2]), ceil_mode=ceil_mode), image(3)),
        (nn.Upsample(size, mode=rng.choice(["nearest", "bilinear"])), image(2)),
        (Function(lambda x: (x.mean(axes), x.amax(axes), x.softmax(axes[0]), x.flip(axes))), shape),
        (
            Function(lambda x: (x[..., start::step], F.layer_norm(x, x.shape[-1:]), x.amin(-1))),
            (3, rng.randint(17, 99)),
        ),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_on_unseen_inputs(seed):
    torch.manual_seed(seed)
    layers, shapes = zip(*random_layers(random.Random(seed)), strict=True)
    model = Function(lambda *inputs: [layer(x) for layer, x in zip(layers, inputs, strict=True)])
    model.layers = nn.ModuleList(layers)
    *samples, unseen = (tuple(torch.randn(shape) for shape in shapes) for _ in range(9))
    exported = torch.export.export(model.eval(), unseen)
    for target in U55, U85, FP:
        compiled = tosac.compile(exported, target=target, calibration=samples, fallback=False)
        with checked_by_reference(compiled):
            assert min(scores(model(*unseen), run_both(compiled, *unseen))) >= (60 if target == FP else 25), target
