"""Resampling along one axis. Each result reads a few neighbouring values, so time and memory stay linear."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.ir.nodes import aten, dtype_of, rank_of, shape_of

Resample: TypeAlias = Callable[[Tensor], Tensor]
"""A linear function of each row of a matrix."""

_MOST_WEIGHTS = 1 << 16  # in one layer
_PROBES_AT_ONCE = 64


class Taps(NamedTuple):
    """A filter that resamples one axis.

    Result `j` is the sum of `weights[j]` times the values from `starts[j]` on. The starts never fall.
    """

    starts: Tensor
    weights: Tensor

    @staticmethod
    def of(resample: Resample, length: int, width: int) -> "Taps":
        """For a filter whose taps lie within the `width` values around its centre.

        A ramp shows the centres. A comb with teeth `width` apart meets one tap of each result, and shows its weight.
        """
        width, positions = min(width, length), torch.arange(length)
        centres = resample(positions[None].float())[0].round().long().cummax(0).values
        starts = (centres - width // 2).clamp(0, length - width)
        combs = ((positions % width == some[:, None]).float() for some in torch.arange(width).split(_PROBES_AT_ONCE))
        by_phase = torch.cat(list(map(resample, combs))).T
        return Taps(starts, by_phase.gather(1, (starts[:, None] + torch.arange(width)) % width))

    def matrix(self, results: slice) -> tuple[int, Tensor]:
        """The first value that those results read, and their weights over the values from there on."""
        starts, weights = self.starts[results], self.weights[results]
        columns = (starts - starts[0])[:, None] + torch.arange(weights.shape[1])
        return int(starts[0]), weights.new_zeros(len(starts), int(columns.max()) + 1).scatter(1, columns, weights)


def resampled(make: CoreBuilder, x: Node, axis: int, taps: Taps) -> Node:
    """Linear layers, each for one run of results and the values that it reads."""
    length, (count, width), last = shape_of(x)[axis], taps.weights.shape, rank_of(x) - 1
    run = count
    while run > 1 and run * min(length, math.ceil(run * length / count) + width) > _MOST_WEIGHTS:
        run = 1 << ((run - 1).bit_length() - 1)
    rows, parts = make(aten.transpose.int, x, axis, last), []
    for first in range(0, count, run):
        start, matrix = taps.matrix(slice(first, first + run))
        read = make.slice(rows, last, start, start + matrix.shape[1])
        parts.append(make.keep(aten.linear.default, read, make.constant(matrix.to(dtype_of(x))), None))
    return make(aten.transpose.int, make(aten.cat.default, parts, last), axis, last)
