"""The cheapest operators that put a tensor's elements in a new order."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, combinations_with_replacement, permutations
from math import inf, isqrt, prod
from operator import mul
from typing import NamedTuple

from evt_layout import Layout
from tosa_spec import Operator
from tosac.layout.costs import shuffle_cycles, transpose_cycles
from tosac.layout.operators import BINARY, MAX_RANK, Shape, is_pixelwise

_MOVES = [perms for perms in permutations(range(3)) if perms != (0, 1, 2)]
_BEAM = 3
_RESHAPE_PENALTY = 1.3
_MAX_SHUFFLED_CHANNELS = 512
_MAX_SHUFFLED_ROWS = 16
_MAX_STRIDE = 3


class Permute(NamedTuple):
    """A TRANSPOSE of the tensor, reshaped to `shape`."""

    shape: Shape
    perms: Shape


class Shuffle(NamedTuple):
    """A convolution with weights of 0 and 1. It reads `rows` rows of an image, and lists each column in `order`."""

    shape: Shape
    rows: int
    order: Layout


class Plan(NamedTuple):
    cost: float
    steps: tuple[Permute | Shuffle, ...]


@lru_cache(maxsize=4096)
def plan_transpose(npu: str | None, layout: Layout, itemsize: int, numeric: bool = True) -> Plan:
    """`numeric` says that a convolution accepts the element type."""
    if layout.is_identity:
        return Plan(0, ())
    size = prod(layout.shape) * itemsize
    if npu is None and len(layout.shape) <= MAX_RANK:
        return Plan(size + 1, (Permute(*layout),))

    # A move has to bring two axes together, so the search ends. One such move always exists.
    moves = []
    for cost, move, rest in _moves(npu, layout, itemsize):
        if cost < inf and rest is not None and len(rest.shape) < len(layout.shape):
            moves.append((cost + size * (len(rest.shape) // 2), cost, move, rest))
    plans = []
    for _, cost, move, rest in sorted(moves)[:_BEAM]:
        later = plan_transpose(npu, rest, itemsize, numeric)
        plans.append(Plan(cost + later.cost, (move, *later.steps)))
    if npu and numeric and itemsize <= 2:
        for shuffle in _shuffles(layout):
            _, height, width, depth = shuffle.shape
            pixels = height // shuffle.rows * width
            plans.append(Plan(shuffle_cycles(npu, pixels, shuffle.rows, depth, itemsize), (shuffle,)))
    return min(plans, key=lambda plan: plan.cost)


def is_good_form(npu: str, step: Permute, itemsize: int) -> bool:
    """Whether `step` is near enough the cheapest plan to be taken instead, where that spares a reshape."""
    best = plan_transpose(npu, Layout.of(*step), itemsize).cost
    return transpose_cycles(npu, *step, itemsize) <= _RESHAPE_PENALTY * best


def fused_form(npu: str | None, producer: Operator, layout: Layout, itemsize: int) -> Permute | None:
    """The TRANSPOSE that U85 does for nothing, as `producer` writes a result of its shape."""
    if npu != "u85" or layout.axes not in ((1, 0), (0, 2, 1)):
        return None
    step = Permute((1, *layout.shape)[-3:], (0, 2, 1))
    pixelwise = is_pixelwise(producer) and producer.outputs[0].shape[3] == step.shape[2]
    return step if (pixelwise or producer.op in BINARY) and is_good_form(npu, step, itemsize) else None


def on_axes_of(shape: Shape, layout: Layout) -> Permute | None:
    """The TRANSPOSE that gives `layout` to a tensor of `shape` as it is, if one does."""
    ends = list(accumulate(layout.shape, mul))
    reached = list(accumulate(shape, mul))
    if not set(ends) <= set(reached):
        return None
    ranks = [layout.axes.index(sum(end < size for end in ends)) if size > 1 else -1 for size in reached]
    return Permute(shape, tuple(sorted(range(len(shape)), key=ranks.__getitem__)))


def _moves(npu: str | None, layout: Layout, itemsize: int) -> Iterator[tuple[float, Permute, Layout | None]]:
    """Each transpose of rank 3, with its cost and what would be left to do."""
    if len(layout.shape) == 2:
        rows, columns = layout.shape
        moves = [Permute((1, rows, columns), (0, 2, 1)), Permute((rows, 1, columns), (2, 1, 0))]
        moves += [Permute((rows // part, part, columns), (2, 0, 1)) for part in _divisors(rows)]
        moves += [Permute((rows, columns // part, part), (1, 2, 0)) for part in _divisors(columns)]
    else:
        cuts = combinations_with_replacement(range(1, len(layout.shape)), 2)
        shapes = [(prod(layout.shape[:a]), prod(layout.shape[a:b]), prod(layout.shape[b:])) for a, b in cuts]
        moves = [Permute(shape, perms) for shape in shapes for perms in _MOVES]
    for move in moves:
        cost = transpose_cycles(npu, *move, itemsize) if npu else prod(move.shape) * itemsize + 1
        yield cost, move, Layout.of(*move).inverse().then(layout) if cost < inf else None


def _shuffles(layout: Layout) -> Iterator[Shuffle]:
    """A transpose wastes the NPU where an axis is short. A convolution can take several short lines at once."""
    shape, axes = layout
    if axes[0] == 0 and (depth := prod(shape[1:])) <= _MAX_SHUFFLED_CHANNELS:
        yield Shuffle(_image(shape[0], depth), 1, Layout.of(shape[1:], [axis - 1 for axis in axes[1:]]))
    if axes in ((1, 0), (0, 2, 1)):
        batch, rows, length = (1, *shape)[-3:]
        if rows <= (_MAX_STRIDE if batch > 1 else _MAX_SHUFFLED_ROWS):
            for depth in _divisors(length):
                if rows * depth <= _MAX_SHUFFLED_CHANNELS:
                    yield Shuffle((1, batch * rows, length // depth, depth), rows, Layout.of((rows, depth), (1, 0)))


def _image(pixels: int, depth: int) -> Shape:
    height = max(part for part in _divisors(pixels) if part * part <= pixels)
    return 1, height, pixels // height, depth


def _divisors(number: int) -> list[int]:
    small = [part for part in range(1, isqrt(number) + 1) if number % part == 0]
    return sorted({*small, *(number // part for part in small)})
