"""Small changes of form that integer arithmetic needs."""

import torch
from torch.fx import Node

from arm_passes.canonical.builder import Builder
from arm_passes.forms.base import FormPass
from arm_passes.lowering.arguments import is_float, node_arg
from arm_passes.program import constant_of

aten = torch.ops.aten

_LARGE_TABLE = 1 << 14


class ProductToQuotientPass(FormPass):
    """One divisor near zero would set a reciprocal's range. A quotient needs no range but its own."""

    target_ops = (aten.mul.Tensor,)

    def replacement(self, make: Builder, node: Node) -> Node | None:
        for x, factor in (node_arg(node), node_arg(node, 1)), (node_arg(node, 1), node_arg(node)):
            if factor.target is aten.reciprocal.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, factor.args[0])
            if factor.target is aten.rsqrt.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, make.keep(aten.sqrt.default, factor.args[0]))
        return None


class ByteEmbeddingsPass(FormPass):
    """A large table is stored as int8 with a scale for each row, even where the CPU does the look-up."""

    target_ops = (aten.index_select.default,)

    def replacement(self, make: Builder, node: Node) -> Node | None:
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
