"""Fourier transforms of fixed size, as products with constant weights. Torch's own transforms give the weights."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import aten, rank_of, shape_of

LONGEST_INSTEAD_OF_KERNEL = 1024
"""A real transform has a kernel on the CPU, which is the better choice once the weights would pass a megabyte."""
_MOST_WEIGHTS = 1 << 24


def transform(b: CoreBuilder, parts: Sequence[Node], axis: int, function: Callable[[Tensor], Tensor]) -> list[Node]:
    """Applies a linear `function` of rows along that axis. Operand and result are one real part, or two."""
    last, length = rank_of(parts[0]) - 1, shape_of(parts[0])[axis]
    weights = _weights(length, len(parts), function)
    joined = b(aten.cat.default, [b(aten.transpose.int, part, axis, last) for part in parts], last)
    product = b(aten.linear.default, joined, b.constant(torch.cat(weights)), None)
    return [b(aten.transpose.int, part, axis, last) for part in _split(b, product, last, len(weights))]


def short_time_transform(
    b: CoreBuilder, wave: Node, size: int, hop: int, of_one_frame: Callable[[Tensor], Tensor]
) -> list[Node]:
    """A convolution reads the overlapping frames in place."""
    weights = torch.cat(_weights(size, 1, of_one_frame))[:, None]
    spectra = b(aten.conv1d.default, b.reshape(wave, [-1, 1, shape_of(wave)[-1]]), b.constant(weights), None, [hop])
    return [b.reshape(part, [*shape_of(wave)[:-1], *shape_of(part)[1:]]) for part in _split(b, spectra, 1, 2)]


def overlap_add(
    b: CoreBuilder, parts: Sequence[Node], window: Tensor, hop: int, to_frame: Callable[[Tensor], Tensor]
) -> Node:
    """The sum of the windowed frames, as (batch, time)."""
    *_, bins, frames = shape_of(parts[0])
    (weights,) = _weights(bins, len(parts), lambda spectra: to_frame(spectra) * window)
    joined = b(aten.cat.default, [b.reshape(part, [-1, bins, frames]) for part in parts], 1)
    wave = b(aten.conv_transpose1d.default, joined, b.constant(weights.T[:, None].contiguous()), None, [hop])
    return b.reshape(wave, [-1, shape_of(wave)[-1]])


def _weights(length: int, parts: int, function: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """(outputs, inputs) for each part of the result: the response to each unit impulse."""
    if 2 * parts * length**2 > _MOST_WEIGHTS:
        raise ArmPassError(
            f"a transform of {length} values would take over {_MOST_WEIGHTS:,} weights: use shorter frames"
        )
    impulses = torch.eye(length, dtype=torch.float64)
    responses = function(impulses if parts == 1 else torch.cat((impulses + 0j, impulses * 1j))).T
    found = (responses.real, responses.imag) if responses.is_complex() else (responses,)
    return [torch.where(part.abs() < 1e-14, 0.0, part).float().contiguous() for part in found]


def _split(b: CoreBuilder, x: Node, axis: int, count: int) -> list[Node]:
    size = shape_of(x)[axis] // count
    return [b.slice(x, axis, index * size, (index + 1) * size) for index in range(count)]
