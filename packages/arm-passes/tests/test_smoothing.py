"""The scales that SmoothQuant gives a value with outlier channels."""

import torch
from small_models import prepare
from torch import nn

from arm_passes.accuracy.roundings import rounded


def test_steady_outliers_are_not_clipped_and_leave_no_steps_unused():
    torch.manual_seed(0)
    sizes = torch.ones(48).index_fill(0, torch.tensor([3, 7]), 40)
    unseen, *samples = (torch.rand(17, 32, 48) * 2 - 1) * sizes
    prepared = prepare(nn.Linear(48, 8), [(x,) for x in samples])
    encoding = prepared.plan().smoothing.smoothed(prepared.program.inputs[0], 8, strength=0.5)
    errors = (rounded(unseen, encoding) - unseen).abs()
    assert errors[:, 3].max() < 1.05 * 40 / 255
    assert errors[:, 0].max() < 0.25 * 40 / 255
