"""Distances between all pairs of points, from `cdist` or written out, without the tensor of their differences."""

import math

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.norm_patterns import is_square
from arm_passes.forms.affine import FuseChannelAffinePass
from arm_passes.forms.base import FormPass
from arm_passes.ir.distances import squared_distances
from arm_passes.ir.nodes import aten, constant_of, is_float, rank_of, shape_of, size_of, sole_user, source_of
from arm_passes.ir.operators import Arithmetic, Reduction

# Below these, the differences cost little, and are more exact.
_LEAST_DIFFERENCES, _LEAST_POINTS = 4096, 8
_LEAST_DEPTH = 16  # for two run-time sets


class PairwiseDistancesPass(FormPass):
    """A sum of squared differences, in which each operand is broadcast against the other."""

    _passes_ordered_after = frozenset({FuseChannelAffinePass})
    target_ops = (aten.sum.dim_IntList, aten.mean.dim)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        total = Reduction.of(node)
        if (pair := _subtracted(total.x)) is None:
            return None
        x, y = sorted(pair.data, key=lambda each: constant_of(each) is not None)
        shape, summed = shape_of(total.x), list(total.axes)
        in_x, in_y = (_own_axes(each, len(shape)) for each in (x, y))
        batch, rows, columns = (sorted(axes.difference(summed)) for axes in (in_x & in_y, in_x - in_y, in_y - in_x))

        def count(axes: list[int]) -> int:
            return math.prod(shape[axis] for axis in axes)

        is_bank = constant_of(y) is not None and not batch
        is_worth_it = is_bank or (count(rows) >= _LEAST_POINTS and total.count >= _LEAST_DEPTH)
        if not (is_worth_it and count(columns) >= _LEAST_POINTS and (in_x & in_y).issuperset(summed)):
            return None

        def points(value: Node, own: list[int]) -> Node:
            order = [*batch, *own, *summed]
            value = make.reshape(value, [shape[axis] for axis in sorted(order)])
            value = make.permute(value, [sorted(order).index(axis) for axis in order])
            return make.reshape(value, [count(batch), count(own), total.count])

        x, y = points(x, rows), points(y if pair.target is aten.sub.Tensor else make(aten.neg.default, y), columns)
        # What all points have in common would take bits from what tells them apart.
        centre = make(aten.mean.dim, y, [1], True)
        squares = make.keep(squared_distances, *(make(aten.sub.Tensor, each, centre) for each in (x, y)))
        kept = [*batch, *rows, *columns]
        squares = make.permute(make.reshape(squares, [shape[a] for a in kept]), [kept.index(a) for a in sorted(kept)])
        squares = make.reshape(squares, shape_of(node))
        return make(aten.mul.Tensor, squares, 1 / total.count) if node.target is aten.mean.dim else squares


class ExtremeBeforeRootPass(FormPass):
    """The least of many roots is the root of the least, so only the nearest point's is taken."""

    target_ops = (aten.amin.default, aten.amax.default)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        root = source_of(node)
        if root.target is not aten.sqrt.default or sole_user(root) is not node:
            return None
        return make.keep(aten.sqrt.default, make.keep(Reduction.of(node).target, source_of(root), *node.args[1:]))


def _subtracted(square: Node) -> Arithmetic | None:
    """The large difference that it is the square of. A subtracted constant is an added one by now."""
    if square.op != "call_function" or not is_float(square) or size_of(square) < _LEAST_DIFFERENCES:
        return None
    if len(square.all_input_nodes) != 1 or not is_square(square, difference := square.all_input_nodes[0]):
        return None
    call = Arithmetic.match(difference)
    if call is None or not (sole_user(square) and sole_user(difference)):
        return None
    is_shift = call.target is aten.add.Tensor and constant_of(call.y) is not None
    return call if is_shift or call.target is aten.sub.Tensor else None


def _own_axes(node: Node, rank: int) -> set[int]:
    """Those of a result of that rank along which the operand is not broadcast."""
    return {axis for axis, extent in enumerate(shape_of(node), rank - rank_of(node)) if extent > 1}
