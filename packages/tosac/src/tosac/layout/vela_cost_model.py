"""A model of the cycles that Vela estimates, with each NPU's prices. It is not measured on hardware.

It only has to rank alternatives. The tests compare it with Vela.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from math import inf, prod, sqrt

from evt_layout import Frame
from tosa_spec import Npu, Op
from tosac.layout.operators import COPIES, REDUCTIONS, Shape, target_frame

_FIRST_SWAPS: dict[Shape, Shape] = {(1, 2, 0): (1, 0, 2), (2, 0, 1): (2, 1, 0)}


def round_up(extent: int, unit: int) -> int:
    return -(-extent // unit) * unit


@lru_cache(maxsize=4096)
def transpose_cycles(npu: Npu, shape: Shape, perms: Shape, itemsize: int) -> float:
    """One TRANSPOSE of rank 3, or infinity for a variant that is never the best."""
    cycles = (_native_transpose if npu.has_native_transpose else _transpose_by_copies)(npu, shape, perms, itemsize)
    oversized = sum(extent > limit for extent, limit in zip(shape, axis_limits(npu, perms, itemsize), strict=True))
    return cycles + oversized * 2 * _pass_over(npu, shape, 8, npu.prices.copy)  # a slice and a concatenation


def axis_limits(npu: Npu, perms: Shape, itemsize: int) -> Shape:
    """The longest axes that a TRANSPOSE of rank 3 takes."""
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


def shuffle_cycles(npu: Npu, pixels: int, rows: int, depth: int, itemsize: int) -> float:
    """A convolution that reorders `rows` by `depth` elements into each of `pixels` results."""
    channels = rows * depth
    per_channel = max(npu.prices.copy, rows * round_up(depth, 8) * itemsize / npu.prices.macs_per_cycle)
    flash = 500 + channels * (10 + channels / 32)
    return pixels * round_up(channels, 16) * per_channel + flash


def matmul_cycles(npu: Npu, batch: int, rows: int, columns: int, depth: int) -> float:
    """The part of a MATMUL's cost that depends on which operand comes first."""
    if npu.has_native_matmul:
        return (
            batch * round_up(rows, 2) * round_up(columns, 16) * max(depth / npu.prices.macs_per_cycle, npu.prices.copy)
        )
    return (
        batch * columns * (0.8 * round_up(rows, 2) * depth + 4 * npu.prices.command)
    )  # two operations for each column


@lru_cache(maxsize=256)
def operator_cost(npu: Npu | None, op: Op, itemsize: int) -> Callable[[Frame], float]:
    """What an operator that works in any layout costs in each."""

    @lru_cache(maxsize=1024)
    def cost(proposed: Frame) -> float:
        frame = target_frame(npu, op, proposed)
        if frame is None:
            return inf
        if npu is None:
            return 0
        if op in REDUCTIONS:
            return _reduction(npu, op, frame.shapes[0], frame.axes[0], itemsize)
        if op in COPIES:
            moved = frame.shapes[:-1] if op is Op.CONCAT else frame.shapes[-1:]
            return sum(_pass_over(npu, shape, 8, npu.prices.copy) for shape in moved)
        return _pass_over(npu, frame.shapes[-1], npu.brick_depth, npu.prices.elementwise)

    return cost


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
