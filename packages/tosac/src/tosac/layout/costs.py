"""Cycle estimates that follow Vela's, for an NPU of each family with 128 (U55) or 256 (U85) MACs.

They only have to rank alternatives. The tests compare them with those of Vela.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from math import inf, prod, sqrt

from evt_layout import Frame
from tosa_spec import Op
from tosac.layout.operators import COPIES, REDUCTIONS, Shape, target_frame

COMMAND = 20  # what one more NPU operation costs, mostly in flash
_MAX_AXIS = 2**16
_U55_FIRST_SWAPS: dict[Shape, Shape] = {(1, 2, 0): (1, 0, 2), (2, 0, 1): (2, 1, 0)}
_U85_MICROBLOCKS = ((1, 2, 16), (1, 4, 8), (2, 2, 8))


def round_up(extent: int, unit: int) -> int:
    return -(-extent // unit) * unit


@lru_cache(maxsize=4096)
def transpose_cycles(npu: str, shape: Shape, perms: Shape, itemsize: int) -> float:
    """One TRANSPOSE of rank 3, or infinity for a form that is never the best."""
    cycles = (_u85_transpose if npu == "u85" else _u55_transpose)(shape, perms, itemsize)
    oversized = sum(extent > limit for extent, limit in zip(shape, axis_limits(npu, perms, itemsize), strict=True))
    return cycles + oversized * 2 * _pass_over(shape, 8, 0.5)  # a slice and a concatenation


def axis_limits(npu: str, perms: Shape, itemsize: int) -> Shape:
    """The longest axes that a TRANSPOSE of rank 3 takes. For U85, Vela itself splits longer ones."""
    if npu == "u85":
        return (sys.maxsize,) * 3
    return _MAX_AXIS, _MAX_AXIS, _MAX_AXIS // 4 if itemsize == 4 and perms[0] == 1 else _MAX_AXIS


def _u55_transpose(shape: Shape, perms: Shape, itemsize: int) -> float:
    if first := _U55_FIRST_SWAPS.get(perms):
        between = tuple(shape[axis] for axis in first)
        return _u55_transpose(shape, first, itemsize) + _u55_transpose(between, (0, 2, 1), itemsize)
    # It swaps two axes in each command, and repeats the command along the third unless that one is last.
    repeats = 1 if perms[2] == 2 else shape[0] if perms[0] == 0 else shape[1] if itemsize < 4 else inf
    line = shape[2] * itemsize
    per_byte = 1 if line < 8 else 0.5 if line < 16 else 0.375 if itemsize == 1 else 0.25
    return prod(shape) * itemsize * per_byte + COMMAND * repeats


def _u85_transpose(shape: Shape, perms: Shape, itemsize: int) -> float:
    height, width, depth = shape
    result = [shape[axis] for axis in perms]
    microblock = min(_U85_MICROBLOCKS, key=lambda block: prod(map(round_up, shape, block)))
    compute = prod(map(round_up, result, microblock)) * itemsize / 2
    # Vela picks a block for the input's shape, then reads it once for each such block in the result's shape.
    area, (least_rows, least_columns, _) = 2048 // min(round_up(depth, 16), 64), microblock
    tall, wide = round_up(height, least_rows), round_up(width, least_columns)
    columns = min(wide, 64, max(least_columns, min(area // least_rows, round(sqrt(area * wide / tall)))))
    rows = min(tall, 128, max(least_rows, area // columns))
    pixels = min(rows, height) * min(columns, width) * -(-result[0] // rows) * -(-result[1] // columns)
    read = pixels * max(depth * itemsize, 64) / 20
    # Of forms that are otherwise equal, those with one very long axis turn out slower.
    return max(compute, read, 2 * height * width) + COMMAND + max(shape) / 16


def shuffle_cycles(npu: str, pixels: int, rows: int, depth: int, itemsize: int) -> float:
    """A convolution that reorders `rows` by `depth` elements into each of `pixels` results."""
    channels, macs, store = rows * depth, *((256, 0.25) if npu == "u85" else (128, 0.5))
    per_channel = max(store, rows * round_up(depth, 8) * itemsize / macs)
    flash = 500 + channels * (10 + channels / 32)
    return pixels * round_up(channels, 16) * per_channel + flash


def matmul_cycles(npu: str, batch: int, rows: int, columns: int, depth: int) -> float:
    """The part of a MATMUL's cost that depends on which operand comes first."""
    if npu == "u85":
        return batch * round_up(rows, 2) * round_up(columns, 16) * max(depth / 256, 0.25)
    return batch * columns * (0.8 * round_up(rows, 2) * depth + 4 * COMMAND)  # two operations for each column


@lru_cache(maxsize=256)
def operator_cost(npu: str | None, op: Op, itemsize: int) -> Callable[[Frame], float]:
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
            return sum(_pass_over(shape, 8, 0.25 if npu == "u85" else 0.5) for shape in moved)
        return _pass_over(frame.shapes[-1], 16, 0.25 if npu == "u85" else 1.5)

    return cost


def _reduction(npu: str, op: Op, shape: Shape, axis: int, itemsize: int) -> float:
    inner = prod(shape[axis + 1 :])
    if op is not Op.REDUCE_SUM:  # a pooling, which works on eight channels at once
        outer, width = prod(shape[:axis]), prod(shape[axis + 1 : -1])
        pixels = round_up(outer, 2) * 2 / outer if outer > 1 else round_up(width, 2 * itemsize) / width
        rate = max(0.13 * itemsize * pixels, 0.5 if inner == 1 else 0) if npu == "u85" else 0.5 * itemsize
        return prod(shape) * round_up(inner, 8) / inner * rate
    # On any axis but the last, Vela first transposes it there, and not always in a good form.
    last, other = (0.25, 3.5) if npu == "u85" else (0.5, 1.6)
    return _pass_over(shape[: axis + 1], 8, last) if inner == 1 else prod(shape) * other


def _pass_over(shape: Shape, granule: int, per_element: float) -> float:
    """The last axis is padded to a whole `granule`, and each image of a batch is an operation of its own."""
    return prod(shape[:-1]) * round_up(prod(shape[-1:]), granule) * per_element + COMMAND * prod(shape[:-3])
