"""The cheapest operators that put a tensor's elements in a new order."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import accumulate, chain, combinations_with_replacement, pairwise, permutations
from math import inf, isqrt, prod
from operator import mul
from typing import NamedTuple

from evt_layout import Layout
from tosa_opt.layout.costs import LayoutCosts
from tosa_opt.layout.operators import MAX_RANK, Shape

_MOVES = [perms for perms in permutations(range(3)) if perms != (0, 1, 2)]
_BEAM = 3
_WORTH_TRYING = 1.15
_RESHAPE_PENALTY = 1.3
_MAX_SHUFFLED_CHANNELS = 512
_MAX_SHUFFLED_ROWS = 16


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
def plan_transpose(costs: LayoutCosts | None, layout: Layout, itemsize: int, numeric: bool = True) -> Plan:
    """The cheapest steps to that layout. `numeric` says that a convolution accepts the element type."""
    if layout.is_identity:
        return Plan(0, ())
    size = prod(layout.shape) * itemsize
    if costs is None and len(layout.shape) <= MAX_RANK:
        return Plan(size + 1, (Permute(*layout),))

    best = Plan(inf, ())
    if costs and numeric and itemsize <= 2:
        for shuffle in _shuffles(costs, layout):
            _, height, width, depth = shuffle.shape
            cost = costs.shuffle(height // shuffle.rows * width, shuffle.rows, depth, itemsize)
            best = min(best, Plan(cost, (shuffle,)), key=lambda plan: plan.cost)
    # A move is judged by its cost and by one more good pass over the tensor for each two axes that it leaves.
    good_pass = size * (costs.device.prices.transposed_byte if costs else 1)
    moves = [(_move_cost(costs, move, itemsize), rank // 2 * good_pass, move) for rank, move in _moves(layout)]
    for cost, hoped, move in nsmallest(_BEAM, moves, key=lambda entry: entry[0] + entry[1]):
        if cost + hoped * _WORTH_TRYING < best.cost:
            rest = Layout.of(*move).inverse().then(layout)
            assert rest is not None, "a move keeps the factors of the layout whole"
            later = plan_transpose(costs, rest, itemsize, numeric)
            best = min(best, Plan(cost + later.cost, (move, *later.steps)), key=lambda plan: plan.cost)
    return best


def is_good_variant(costs: LayoutCosts, step: Permute, itemsize: int) -> bool:
    """Whether `step` is near enough the cheapest plan to be taken instead, where that spares a reshape."""
    best = plan_transpose(costs, Layout.of(*step), itemsize).cost
    return costs.transpose(*step, itemsize) <= _RESHAPE_PENALTY * best


def on_axes_of(shape: Shape, layout: Layout) -> Permute | None:
    """The TRANSPOSE that gives `layout` to a tensor of `shape` as it is, if one does."""
    ends = list(accumulate(layout.shape, mul))
    reached = list(accumulate(shape, mul))
    if not set(ends) <= set(reached):
        return None
    ranks = [layout.axes.index(sum(end < size for end in ends)) if size > 1 else -1 for size in reached]
    return Permute(shape, tuple(sorted(range(len(shape)), key=ranks.__getitem__)))


def _move_cost(costs: LayoutCosts | None, move: Permute, itemsize: int) -> float:
    return costs.transpose(*move, itemsize) if costs else prod(move.shape) * itemsize + 1


def _moves(layout: Layout) -> Iterator[tuple[int, Permute]]:
    """The transposes of rank 3 that bring two axes together for good, and the rank that each leaves to do."""
    shape, rank = layout.shape, len(layout.shape)
    if rank == 2:
        rows, columns = shape
        yield 1, Permute((1, rows, columns), (0, 2, 1))
        yield 1, Permute((rows, 1, columns), (2, 1, 0))
        yield from ((1, Permute((rows // part, part, columns), (2, 0, 1))) for part in _divisors(rows))
        yield from ((1, Permute((rows, columns // part, part), (1, 2, 0))) for part in _divisors(columns))
        return
    neighbours = set(pairwise(layout.axes))
    for a, b in combinations_with_replacement(range(1, rank), 2):
        groups = (range(a), range(a, b), range(b, rank))
        merged = (prod(shape[:a]), prod(shape[a:b]), prod(shape[b:]))
        for perms in _MOVES:
            if joined := len(neighbours.intersection(pairwise(chain(*(groups[group] for group in perms))))):
                yield rank - joined, Permute(merged, perms)


def _shuffles(costs: LayoutCosts, layout: Layout) -> Iterator[Shuffle]:
    """A transpose wastes a wide device where an axis is short. A convolution can take several short lines at once."""
    shape, axes = layout
    if axes[0] == 0 and (depth := prod(shape[1:])) <= _MAX_SHUFFLED_CHANNELS:
        yield Shuffle(_image(shape[0], depth), 1, Layout.of(shape[1:], [axis - 1 for axis in axes[1:]]))
    if axes in ((1, 0), (0, 2, 1)):
        batch, rows, length = (1, *shape)[-3:]
        lines = [(length // depth, depth, (1, 0)) for depth in _divisors(length)]
    elif axes in ((1, 0, 2), (0, 2, 1, 3)):
        batch, rows, width, depth = (1, *shape)[-4:]
        lines = [(width, depth, (0, 1))]
    else:
        return
    for width, depth, order in lines if rows <= (costs.device.max_stride if batch > 1 else _MAX_SHUFFLED_ROWS) else ():
        if rows * depth <= _MAX_SHUFFLED_CHANNELS:
            yield Shuffle((1, batch * rows, width, depth), rows, Layout.of((rows, depth), order))


def _image(pixels: int, depth: int) -> Shape:
    height = max(part for part in _divisors(pixels) if part * part <= pixels)
    return 1, height, pixels // height, depth


def _divisors(number: int) -> list[int]:
    small = [part for part in range(1, isqrt(number) + 1) if number % part == 0]
    return sorted({*small, *(number // part for part in small)})
