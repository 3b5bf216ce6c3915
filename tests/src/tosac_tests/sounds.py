"""Signals whose spectra span as many decibels as speech."""

import math

import torch


def voice(length: int, loudness: float = 1.0) -> torch.Tensor:
    """A buzz with falling overtones, 40 dB above a hiss, as (1, length)."""
    overtones, phases = torch.arange(1, 13)[:, None], torch.rand(12, 1)
    turns = (0.01 + 0.01 * torch.rand(())) * overtones * torch.arange(length) + phases
    buzz = (torch.sin(2 * math.pi * turns) / overtones**1.5).sum(0)
    return (loudness * (0.5 + torch.rand(())) * (0.2 * buzz + 0.002 * torch.randn(length)))[None]


def mel_bands(bins: int, count: int) -> torch.Tensor:
    """Triangles that widen with frequency, as (count, bins)."""
    edges = torch.logspace(math.log10(4), math.log10(bins + 2), count + 2) - 4
    rising, falling = ((torch.arange(bins) - edges[:-2, None]), (edges[2:, None] - torch.arange(bins)))
    return torch.minimum(rising / edges.diff()[:-1, None], falling / edges.diff()[1:, None]).clamp(min=0)
