"""A model of the cycles that Vela estimates, with each NPU's prices. It is not measured on hardware.

It only has to rank alternatives. The tests compare it with Vela.
"""

import sys
from dataclasses import dataclass
from functools import lru_cache
from math import inf, prod, sqrt

from ethosu_backend.npus import Npu
from ethosu_backend.products.terms import LARGEST_WEIGHT
from tosa_opt.layout import Frame, round_up
from tosa_opt.layout.operators import COPIES, MAX_RANK, REDUCTIONS, Shape
from tosa_spec import Op

_WAITS = 1500  # between the operations of a product with weights made at run time
_FIRST_SWAPS: dict[Shape, Shape] = {(1, 2, 0): (1, 0, 2), (2, 0, 1): (2, 1, 0)}


@dataclass(frozen=True)
class VelaCosts:
    """The `LayoutCosts` of one family of NPUs."""

    device: Npu

    def transpose(self, shape: Shape, perms: Shape, itemsize: int) -> float:
        return _transpose(self.device, shape, perms, itemsize)

    def longest_axes(self, perms: Shape, itemsize: int) -> Shape:
        return _longest_axes(self.device, perms, itemsize)

    def shuffle(self, pixels: int, rows: int, depth: int, itemsize: int) -> float:
        channels, prices = rows * depth, self.device.prices
        per_channel = max(prices.copy, rows * round_up(depth, 8) * itemsize / prices.macs_per_cycle)
        flash = 500 + channels * (10 + channels / 32)
        return pixels * round_up(channels, 16) * per_channel + flash

    def matmul(self, batch: int, rows: int, columns: int, depth: int, zero_point: int) -> float:
        prices = self.device.prices
        if self.device.has_native_matmul:
            return batch * round_up(rows, 2) * round_up(columns, 16) * max(depth / prices.macs_per_cycle, prices.copy)
        # Each column takes two operations.
        by_columns = batch * columns * (0.8 * round_up(rows, 2) * depth + 4 * prices.command)
        terms = -(-(LARGEST_WEIGHT + abs(zero_point)) // LARGEST_WEIGHT)
        # The stream of at least eight columns must fit where Vela keeps one column's products.
        if not self.device.has_runtime_weights or batch * rows * 4 * depth < 8 * terms * round_up(depth, 32) + 128:
            return by_columns
        per_result = max(terms * round_up(depth, 32) / prices.macs_per_cycle, prices.copy)
        copies = terms * columns * round_up(depth, 8) * prices.weight_copy
        return min(by_columns, batch * (max(rows, 16) * round_up(columns, 8) * per_result + copies + _WAITS))

    def frame(self, op: Op, proposed: Frame) -> Frame | None:
        npu, shape, axes = self.device, proposed.shapes[0], proposed.axes
        if not npu.has_native_argmax and op is Op.ARGMAX and prod(shape[:-3]) > 1:
            return None
        if not npu.can_reverse_last_axis and op is Op.REVERSE and axes[0] == len(shape) - 1 < MAX_RANK - 1:
            return Frame(((*shape, 1), (*shape, 1)), axes)
        if npu.microblocks and op in (Op.REDUCE_MAX, Op.REDUCE_MIN) and prod(shape[: axes[0]]) == 1:
            # A result of several pixels fills the NPU's blocks better than one deep pixel.
            length, inner = shape[axes[0]], prod(shape[axes[0] + 1 :])
            if width := next((width for width in (4, 3, 2) if inner % width == 0 and inner >= 16 * width), 0):
                return Frame(((length, width, inner // width), (1, width, inner // width)), (0,))
        return proposed

    def operator(self, op: Op, frame: Frame, itemsize: int) -> float:
        npu = self.device
        if op in REDUCTIONS:
            return _reduction(npu, op, frame.shapes[0], frame.axes[0], itemsize)
        if op in COPIES:
            moved = frame.shapes[:-1] if op is Op.CONCAT else frame.shapes[-1:]
            return sum(_pass_over(npu, shape, 8, npu.prices.copy) for shape in moved)
        return _pass_over(npu, frame.shapes[-1], npu.brick_depth, npu.prices.elementwise)


@lru_cache(maxsize=4096)
def _transpose(npu: Npu, shape: Shape, perms: Shape, itemsize: int) -> float:
    cycles = (_native_transpose if npu.has_native_transpose else _transpose_by_copies)(npu, shape, perms, itemsize)
    oversized = sum(extent > limit for extent, limit in zip(shape, _longest_axes(npu, perms, itemsize), strict=True))
    return cycles + oversized * 2 * _pass_over(npu, shape, 8, npu.prices.copy)  # a slice and a concatenation


def _longest_axes(npu: Npu, perms: Shape, itemsize: int) -> Shape:
    longest = npu.max_transposed_axis
    if longest is None:
        return (sys.maxsize,) * 3
    return longest, longest, longest // 4 if itemsize == 4 and perms[0] == 1 else longest


def _transpose_by_copies(npu: Npu, shape: Shape, perms: Shape, itemsize: int) -> float:
    if first := _FIRST_SWAPS.get(perms):
        between = tuple(shape[axis] for axis in first)
        return _transpose_by_copies(npu, shape, first, itemsize) + _transpose_by_copies(
            npu, between, (0, 2, 1), itemsize
        )
    # It swaps two axes in each command, and repeats the command along the third unless that one is last.
    repeats = 1 if perms[2] == 2 else shape[0] if perms[0] == 0 else shape[1] if itemsize < 4 else inf
    line = shape[2] * itemsize
    per_byte = 1 if line < 8 else 0.5 if line < 16 else 0.375 if itemsize == 1 else 0.25
    return prod(shape) * itemsize * per_byte + npu.prices.command * repeats


def _native_transpose(npu: Npu, shape: Shape, perms: Shape, itemsize: int) -> float:
    height, width, depth = shape
    result = [shape[axis] for axis in perms]
    microblock = min(npu.microblocks, key=lambda block: prod(map(round_up, shape, block)))
    compute = prod(map(round_up, result, microblock)) * itemsize / 2
    # Vela picks a block for the input's shape, then reads it once for each such block in the result's shape.
    area, (least_rows, least_columns, _) = 2048 // min(round_up(depth, 16), 64), microblock
    tall, wide = round_up(height, least_rows), round_up(width, least_columns)
    columns = min(wide, 64, max(least_columns, min(area // least_rows, round(sqrt(area * wide / tall)))))
    rows = min(tall, 128, max(least_rows, area // columns))
    pixels = min(rows, height) * min(columns, width) * -(-result[0] // rows) * -(-result[1] // columns)
    read = pixels * max(depth * itemsize, 64) / 20
    # Of variants that are otherwise equal, those with one very long axis turn out slower.
    return max(compute, read, 2 * height * width) + npu.prices.command + max(shape) / 16


def _reduction(npu: Npu, op: Op, shape: Shape, axis: int, itemsize: int) -> float:
    inner = prod(shape[axis + 1 :])
    if op is not Op.REDUCE_SUM:  # a pooling, which works on eight channels at once
        outer, width = prod(shape[:axis]), prod(shape[axis + 1 : -1])
        pixels = round_up(outer, 2) * 2 / outer if outer > 1 else round_up(width, 2 * itemsize) / width
        rate = max(0.13 * itemsize * pixels, 0.5 if inner == 1 else 0) if npu.microblocks else 0.5 * itemsize
        return prod(shape) * round_up(inner, 8) / inner * rate
    if inner == 1:
        return _pass_over(npu, shape[: axis + 1], 8, npu.prices.sum_last_axis)
    return prod(shape) * npu.prices.sum_other_axis


def _pass_over(npu: Npu, shape: Shape, granule: int, per_element: float) -> float:
    """The last axis is padded to a whole `granule`, and each image of a batch is an operation of its own."""
    padded = prod(shape[:-1]) * round_up(prod(shape[-1:]), granule)
    return padded * per_element + npu.prices.command * prod(shape[:-3])
