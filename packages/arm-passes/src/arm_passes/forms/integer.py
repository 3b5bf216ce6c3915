"""Small forms that integer arithmetic needs."""

import itertools
from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.norm_patterns import is_square, normalized_over
from arm_passes.forms.base import FormPass
from arm_passes.forms.pointwise import FusePointwisePass
from arm_passes.ir.nodes import aten, constant_of, is_float, scalar_of, source_of
from arm_passes.ir.operators import Arithmetic, Binary, Clamp, Indexed, Quotient, Sum

_LARGE_TABLE = 1 << 14
_NEGLIGIBLE = 1e-6


class UnitVectorsPass(FormPass):
    """Dividing by the Euclidean length is an RMS norm, whose sum of squares has 32 bits rather than 16."""

    _passes_required_after = frozenset({FusePointwisePass})
    target_ops = (aten.div.Tensor,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        x, length = Quotient.of(node).data
        guard: float | None = 0.0
        if (clamp := Clamp.match(length)) and clamp.high is None:
            length, guard = clamp.x, clamp.low
        elif length.target in (aten.maximum.default, aten.add.Tensor):
            length, guard = source_of(length), scalar_of(Binary.of(length).y)
        if guard is None or not 0 <= guard <= _NEGLIGIBLE or length.target is not aten.sqrt.default:
            return None
        if (total := Sum.match(source_of(length))) is None or not is_square(total.x, x):
            return None
        unit = normalized_over(make, aten.rms_norm.default, x, list(total.axes), max(guard**2 / total.count, 1e-30))
        return make(aten.mul.Tensor, unit, total.count**-0.5)


class ProductToQuotientPass(FormPass):
    """One divisor near zero would set a reciprocal's range. A quotient needs no range but its own."""

    _passes_required_after = frozenset({UnitVectorsPass, FusePointwisePass})
    target_ops = (aten.mul.Tensor,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        for x, factor in itertools.permutations(Arithmetic.of(node).data):
            if factor.target is aten.reciprocal.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, source_of(factor))
            if factor.target is aten.rsqrt.default and x.op != "get_attr":
                return make.keep(aten.div.Tensor, x, make.keep(aten.sqrt.default, source_of(factor)))
        return None


class ByteEmbeddingsPass(FormPass):
    """A large table is stored as int8 with a scale for each row, even where the CPU does the look-up."""

    target_ops = (aten.index_select.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        look_up = Indexed.of(node)
        table = constant_of(look_up.x)
        if table is None or not is_float(node) or look_up.axis != 0 or (parts := in_bytes(table)) is None:
            return None
        rows, steps = (make.keep_call(replace(look_up, x=make.constant(part))) for part in parts)
        return make.keep(aten.mul.Tensor, make.cast(rows, torch.float32), steps)


def in_bytes(table: Tensor) -> tuple[Tensor, Tensor] | None:
    """A table as int8, and each row's scale. None if that is not worth it."""
    if table.dim() != 2 or table.numel() < _LARGE_TABLE or table.shape[1] < 8:
        return None
    scales = torch.maximum(table.amax(1, True), -table.amin(1, True)).clamp(min=1e-30) / 127
    return (table.div(scales).round_().to(torch.int8), scales) if scales.isfinite().all() else None
