"""The order in which the MAC array consumes weights, which is their order in a stream.

The array works on one block of output channels at a time, so a stream is a series of such blocks. Within one, the
loops below run outermost first. Wherever a loop is wider than the kernel, the stream holds zeros as filler.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.errors import DamagedPayloadError
from ethosu_sim.npu import Npu

Traversal = Literal["depth_first", "part_kernel", "depthwise"]

_FILLER = -1


@dataclass(frozen=True)
class Order:
    """The order of a kernel's weights in a stream. Pairs are (rows, columns). A depthwise kernel has one input."""

    npu: Npu
    traversal: Traversal
    inputs: int
    kernel: tuple[int, int]
    sub_kernel: tuple[int, int]
    """A larger kernel is applied in parts of this size."""
    stride: tuple[int, int]
    input_bits: int
    block: int
    """Output channels that one pass over the input produces."""
    group: int
    """Output channels that are computed in the same cycle."""
    sparse: bool = False

    @property
    def input_block(self) -> int:
        """Input channels that are held in the NPU's RAM at a time."""
        if self.traversal != "depth_first":
            return 16 if self.traversal == "part_kernel" else 1
        if self.npu.family != "u85":
            return 16 if self.input_bits == 16 else 32
        if self.sparse:
            return 128 if self.input_bits == 8 else 64
        return 32 if self.npu.macs <= 256 and self.group == 16 else 64

    @property
    def lanes(self) -> int:
        """Input channels that are multiplied in the same cycle."""
        return 1 if self.traversal == "depthwise" else 16 if self.sparse else 8

    @property
    def input_step(self) -> int:
        """Input channels that each tap takes before the next tap's turn."""
        is_narrow = self.npu.family != "u85" or (self.input_bits == 16 and not self.sparse)
        return 8 if self.traversal == "part_kernel" and is_narrow else self.input_block

    @property
    def tap_group(self) -> int:
        """Taps that are applied together."""
        if self.traversal == "depth_first":
            return 1
        is_wide = self.traversal == "part_kernel" and self.input_bits == 16
        if self.npu.family != "u85":
            return 2 if is_wide else 4
        return 10 if is_wide or self.sparse or self.traversal == "depthwise" else 5

    @property
    def idle_taps(self) -> int:
        """Filler after each group of taps."""
        if self.npu.family != "u85" or self.traversal != "depthwise":
            return 0
        return 0 if self.input_bits == 8 and self.npu.macs <= 256 else 2 if self.npu.macs <= 512 else 6

    def length(self, outputs: int) -> int:
        """The weights of so many output channels, with filler."""
        rows, columns = (_parts(size, most) for size, most in zip(self.kernel, self.sub_kernel, strict=True))
        groups = sum(i * j * math.ceil(height * width / self.tap_group) for height, i in rows for width, j in columns)
        channels = sum(count * _round_up(size, self.group) for size, count in _parts(outputs, self.block))
        return groups * (self.tap_group + self.idle_taps) * _round_up(self.inputs, self.input_step) * channels

    def arrange(self, weights: Array, outputs: int) -> Array:
        """From the hardware's order to (output, row, column, input)."""
        result = np.empty((outputs, self.kernel[0] * self.kernel[1] * self.inputs), weights.dtype)
        start = 0
        for number, first in enumerate(range(0, outputs, self.block)):
            # The U85 keeps the last input block for the next pass, so every second pass runs backwards.
            backwards = self.npu.family == "u85" and number % 2 == 1 and self.inputs > self.input_block
            positions, length = _positions(self, min(self.block, outputs - first), backwards)
            result[first : first + self.block] = weights[start : start + length].take(positions)
            start += length
        if np.count_nonzero(result) != np.count_nonzero(weights):
            raise DamagedPayloadError("a weight stream has weights where the kernel has none")
        return result.reshape(outputs, *self.kernel, self.inputs)

    def merge(self, streams: Sequence[Array]) -> Array:
        """The U85 deals each group's output channels to its decoders in fours. This collects them again."""
        return np.hstack([stream.reshape(-1, 4 * self.lanes) for stream in streams]).ravel()

    def split_fast(self, stream: Array) -> list[Array]:
        """A fast stream holds the decoders' shares in turn, one group of taps at a time."""
        decoders = self.npu.weight_decoders
        turns = stream.reshape(-1, decoders, self.group * self.input_step * self.tap_group // decoders)
        return [turns[:, decoder] for decoder in range(decoders)]

    def sub_kernels(self) -> Iterator[list[int]]:
        """For each, its taps in order, numbered row by row through the whole kernel."""
        (height, width), (tall, wide) = self.kernel, self.sub_kernel
        corners = list(itertools.product(range(0, height, tall), range(0, width, wide)))
        for top, left in sorted(corners, key=lambda corner: corner[1]) if self.npu.family == "u85" else corners:
            rows, columns = range(top, min(top + tall, height)), range(left, min(left + wide, width))
            taps = [row * width + column for row, column in self._walk(rows, columns)]
            taps += [_FILLER] * (-len(taps) % self.tap_group)
            groups = (taps[first : first + self.tap_group] for first in range(0, len(taps), self.tap_group))
            yield [tap for group in groups for tap in (*group, *[_FILLER] * self.idle_taps)]

    def _walk(self, rows: range, columns: range) -> Iterator[tuple[int, int]]:
        """The U55 reads row by row. The U85 takes one phase of the stride at a time, and snakes through it."""
        if self.npu.family != "u85":
            yield from itertools.product(rows, columns)
            return
        down, across = (1, 1) if self.traversal == "depth_first" else self.stride
        for top, left in itertools.product(range(down), range(across)):
            for number, row in enumerate(rows[top::down]):
                yield from ((row, column) for column in columns[left::across][:: -1 if number % 2 else 1])


@lru_cache(maxsize=16)
def _positions(order: Order, outputs: int, backwards: bool) -> tuple[Array, int]:
    """Where each weight of one block stands in the stream, and the block's length."""
    step, lanes, groups = order.input_step, order.lanes, math.ceil(outputs / order.group)
    inputs, sub_kernels = _round_up(order.inputs, step), list(order.sub_kernels())
    # The spare last tap collects the filler.
    positions = np.empty((groups * order.group, order.kernel[0] * order.kernel[1] + 1, inputs), np.intp)
    start = 0
    for first in range(0, inputs, order.input_block)[:: -1 if backwards else 1]:
        depth = min(order.input_block, inputs - first)
        for taps in sub_kernels:
            loops = depth // step, groups, len(taps), step // lanes, order.group, lanes
            part = np.arange(start, start := start + math.prod(loops)).reshape(loops)
            positions[:, taps, first : first + depth] = part.transpose(1, 4, 2, 0, 3, 5).reshape(-1, len(taps), depth)
    return positions[:outputs, :-1, : order.inputs].reshape(outputs, -1), start


def _parts(size: int, most: int) -> list[tuple[int, int]]:
    """The sizes into which `size` splits, each with how often it occurs."""
    return [(most, size // most), (size % most, 1)]


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
