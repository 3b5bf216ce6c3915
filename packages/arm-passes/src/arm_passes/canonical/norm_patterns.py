"""Finds RMS norms and layer norms that are written out by hand."""

import math

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.builder_pass import BuilderPass, ExpandForFloatPass
from arm_passes.canonical.operators.normalization import LAYER_NORM, RMS_NORM, normalized
from arm_passes.ir.nodes import Operator, aten, constant_of, rank_of, shape_of, source_of
from arm_passes.ir.operators import Arithmetic, Reduction


class RecognizeNormsPass(BuilderPass):
    """Replaces `x * rsqrt(mean(x ** 2) + eps)` by an RMS norm, or by a layer norm if `x` is `y - mean(y)`."""

    _passes_ordered_after = frozenset({ExpandForFloatPass})
    target_ops = frozenset({aten.mul.Tensor})

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        left, right = Arithmetic.of(node).data
        return _norm(make, left, right) or _norm(make, right, left)


def is_square(square: Node, x: Node) -> bool:
    return (square.target, square.args) in ((aten.pow.Tensor_Scalar, (x, 2.0)), (aten.mul.Tensor, (x, x)))


def _norm(b: CoreBuilder, x: Node, factor: Node) -> Node | None:
    if factor.target is not aten.rsqrt.default or (total := source_of(factor)).target is not aten.add.Tensor:
        return None
    mean, eps = source_of(total), constant_of(Arithmetic.of(total).y)
    if mean.target is not aten.mean.dim or eps is None or eps.ndim or eps <= 0 or not is_square(source_of(mean), x):
        return None
    axes, op = list(Reduction.of(mean).axes), RMS_NORM
    if x.target is aten.sub.Tensor:
        y, centre = Arithmetic.of(x).data
        if centre.target is aten.mean.dim and (source_of(centre), Reduction.of(centre).axes) == (y, axes):
            x, op = y, LAYER_NORM
    return normalized_over(b, op, x, axes, eps.item())


def normalized_over(b: CoreBuilder, op: Operator, x: Node, axes: list[int], eps: float) -> Node:
    order = [axis for axis in range(rank_of(x)) if axis not in axes] + axes
    rows = normalized(b, op, b.permute(x, order), math.prod(shape_of(x)[axis] for axis in axes), eps)
    return b.permute(rows, [order.index(axis) for axis in range(len(order))])
