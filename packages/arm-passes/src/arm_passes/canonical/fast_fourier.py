"""Fourier transforms as FFTs, where a device has those and they cost less than a product with constant weights."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.ir.nodes import aten, rank_of, shape_of
from arm_passes.ir.spectra import real_spectra
from arm_passes.ir.symbols import is_dynamic
from tosa_spec import Device, RealFft

_MOST_WEIGHTS = 32 * 1024


def prefers_fft(devices: Sequence[Device], size: int, x: Node) -> bool:
    """For frames of `x` of that size. An NPU keeps a product whose weights take little flash, and spares the CPU."""
    if is_dynamic(x, size) or not any(device.has_library for device in devices) or not RealFft.radices(size):
        return False
    first, weights = devices[0], size * (size + 2)
    is_faster = size * math.log2(size) * first.prices.butterfly < 2 * weights / first.prices.macs_per_cycle
    return weights > _MOST_WEIGHTS or (first.has_library and is_faster)


def short_time(b: CoreBuilder, wave: Node, window: Tensor, hop: int) -> list[Node]:
    """Both parts of each frame's spectrum, as (..., frames, bins)."""
    *batch, samples = shape_of(wave)
    both = b.keep(real_spectra, b.reshape(wave, [-1, samples]), b.constant(window.float()), hop)
    return [b.reshape(b.slice(both, 0, part, part + 1), [*batch, *shape_of(both)[2:]]) for part in (0, 1)]


def forward(b: CoreBuilder, x: Node, axis: int, gain: float) -> list[Node]:
    """Both parts of the one-sided spectrum along that axis."""
    size, last = shape_of(x)[axis], rank_of(x) - 1
    parts = short_time(b, rows := b(aten.transpose.int, x, axis, last), torch.full([size], gain), size)
    return [b(aten.transpose.int, b.reshape(part, [*shape_of(rows)[:-1], -1]), axis, last) for part in parts]


def inverse(b: CoreBuilder, real: Node, imaginary: Node, axis: int, gain: float) -> Node:
    """The real signal of a one-sided spectrum. The Hartley transform is its own inverse, so a forward FFT gives it."""
    last = rank_of(real) - 1
    spectrum = b.trace(_hartley, *(b(aten.transpose.int, part, axis, last) for part in (real, imaginary)))
    return b(aten.transpose.int, b.trace(_hartley, *forward(b, spectrum, last, gain)), axis, last)


def _hartley(real: Tensor, imaginary: Tensor) -> Tensor:
    """The whole Hartley spectrum, from one side of the Fourier spectrum."""
    inner, turned = real[..., 1:-1], imaginary[..., 1:-1]
    return torch.cat([real[..., :1], inner - turned, real[..., -1:], (inner + turned).flip(-1)], -1)


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """From (batch, frames, size) to (batch, time). Each run of `hop` samples is shifted to its place, and added."""
    batch, count, size = frames.shape
    runs = torch.constant_pad_nd(frames, [0, -size % hop]).split(hop, 2)
    shifted = [torch.constant_pad_nd(run, [0, 0, i, len(runs) - 1 - i]) for i, run in enumerate(runs)]
    return torch.stack(shifted).sum(0).reshape(batch, -1)[:, : (count - 1) * hop + size]
