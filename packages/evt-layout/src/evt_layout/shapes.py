"""NumPy's rules for the arguments of permute, reshape and broadcast."""

from collections.abc import Iterable
from math import prod
from operator import index

from evt_layout.errors import LayoutError

Shape = tuple[int, ...]


def checked_shape(shape: Iterable[int]) -> Shape:
    extents = tuple(map(index, shape))
    if any(extent < 0 for extent in extents):
        raise LayoutError(f"shape {extents} has a negative extent")
    return extents


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise LayoutError(f"axis {axis} is out of range for rank {rank}")
    return index(axis) % rank


def checked_axes(axes: Iterable[int], rank: int) -> Shape:
    """A permutation of `rank` axes, with negative ones counted from the end."""
    given = tuple(axes)
    order = tuple(checked_axis(axis, rank) for axis in given)
    if sorted(order) != list(range(rank)):
        raise LayoutError(f"{given} is not a permutation of {rank} axes")
    return order


def inverse_axes(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def reshaped(shape: Shape, wanted: Iterable[int]) -> Shape:
    """`wanted`, with its -1 worked out from the size of `shape`."""
    given = tuple(map(index, wanted))
    size, known = prod(shape), prod(extent for extent in given if extent != -1)
    result = given
    if given.count(-1) == 1 and known:
        result = tuple(size // known if extent == -1 else extent for extent in given)
    if prod(result) != size or min(result, default=0) < 0:
        raise LayoutError(f"cannot reshape {shape} to {given}")
    return result


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    rank = max(map(len, shapes))
    columns = [set(extents) - {1} for extents in zip(*(with_rank(shape, rank) for shape in shapes), strict=True)]
    if any(len(column) > 1 for column in columns):
        raise LayoutError(f"cannot broadcast {' and '.join(map(str, shapes))} together")
    return tuple(column.pop() if column else 1 for column in columns)


def row_major_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
