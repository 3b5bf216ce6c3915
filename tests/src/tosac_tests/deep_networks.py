"""Seeded networks that are deep enough for 8-bit rounding to add up to a poor result."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from tosac_tests.judging import sqnr_db

_ACTIVATIONS = (nn.ReLU, nn.ReLU, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh, nn.LeakyReLU)


@dataclass(frozen=True)
class DeepNetwork:
    model: nn.Module
    calibration: list[tuple[torch.Tensor]]
    unseen: list[tuple[torch.Tensor]]

    @torch.no_grad()
    def unseen_db(self, run: Callable[[torch.Tensor], torch.Tensor]) -> float:
        return sqnr_db(*(torch.cat([each(*sample) for sample in self.unseen]) for each in (self.model, run)))


def deep_network(seed: int) -> DeepNetwork:
    """Dense, one-dimensional or two-dimensional. Batch norms with real statistics keep each layer's signal alive."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rank, width, depth = draw.randrange(3), draw.choice([12, 16, 24, 32]), draw.randint(8, 20)
    shape, activation = (width, *[(), (24,), (8, 8)][rank]), draw.choice(_ACTIVATIONS)
    norm, convolution = ((nn.BatchNorm1d, None), (nn.BatchNorm1d, nn.Conv1d), (nn.BatchNorm2d, nn.Conv2d))[rank]
    layers: list[nn.Module] = []
    for _ in range(depth):
        groups = width if draw.random() < 0.3 else 1
        layer = convolution(width, width, 3, padding=1, groups=groups) if convolution else nn.Linear(width, width)
        layers += [layer, norm(width, momentum=1.0), activation()]
    features = torch.Size(shape).numel()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, draw.choice([4, 10, 32])))
    with torch.no_grad():
        model(torch.randn(256, *shape))
    calibration, unseen = ([(x[None],) for x in torch.randn(n, *shape)] for n in (draw.choice([8, 16, 32, 64]), 64))
    return DeepNetwork(model.eval(), calibration, unseen)
