"""Small changes of form that integer arithmetic needs."""

import math

import torch
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.norm_patterns import is_square, normalized_over
from arm_passes.forms.base import FormPass
from arm_passes.ir.arguments import float_arg, ints_arg, node_arg
from arm_passes.ir.nodes import aten, constant_of, is_float, scalar_of, shape_of, source_of

_LARGE_TABLE = 1 << 14
_NEGLIGIBLE = 1e-6


class ProductToQuotientPass(FormPass):
    """One divisor near zero would set a reciprocal's range. A quotient needs no range but its own."""

    target_ops = (aten.mul.Tensor,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        for x, factor in (source_of(node), node_arg(node, 1)), (node_arg(node, 1), source_of(node)):
            if factor.target is aten.reciprocal.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, factor.args[0])
            if factor.target is aten.rsqrt.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, make.keep(aten.sqrt.default, factor.args[0]))
        return None


class UnitVectorsPass(FormPass):
    """Dividing by the Euclidean length is an RMS norm, whose sum of squares has 32 bits rather than 16."""

    target_ops = (aten.div.Tensor,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        x, length, guard = source_of(node), node_arg(node, 1), 0.0
        if length.target in (aten.clamp.default, aten.maximum.default, aten.add.Tensor) and not any(length.args[2:]):
            least = float_arg(length, 1) if length.target is aten.clamp.default else scalar_of(length.args[1])
            if least is None or not 0 <= least <= _NEGLIGIBLE:
                return None
            length, guard = source_of(length), least
        if length.target is not aten.sqrt.default or (total := source_of(length)).target is not aten.sum.dim_IntList:
            return None
        if not is_square(source_of(total), x):
            return None
        count = math.prod(shape_of(x)[axis] for axis in ints_arg(total, 1))
        unit = normalized_over(make, aten.rms_norm.default, x, ints_arg(total, 1), max(guard**2 / count, 1e-30))
        return make(aten.mul.Tensor, unit, count**-0.5)


class ByteEmbeddingsPass(FormPass):
    """A large table is stored as int8 with a scale for each row, even where the CPU does the look-up."""

    target_ops = (aten.index_select.default,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        table = constant_of(node.args[0])
        if table is None or not is_float(node) or node.args[1] != 0 or table.dim() != 2:
            return None
        if table.numel() < _LARGE_TABLE or table.shape[1] < 8:
            return None
        scales = torch.maximum(table.amax(1, True), -table.amin(1, True)).clamp(min=1e-30) / 127
        if not scales.isfinite().all():
            return None
        stored = table.div(scales).round_().to(torch.int8)
        rows, steps = (
            make.keep(aten.index_select.default, make.constant(t), 0, node.args[2]) for t in (stored, scales)
        )
        return make.keep(aten.mul.Tensor, make.cast(rows, torch.float32), steps)
