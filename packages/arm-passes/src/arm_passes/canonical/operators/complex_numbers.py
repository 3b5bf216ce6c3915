"""Complex products between `view_as_complex` and `view_as_real`, as in rotary embeddings, become real ones."""

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.ir.nodes import aten, constant_of, shape_of, source_of
from arm_passes.ir.operators import Binary


@reducer(aten.view_as_real.default)
def _as_pairs(b: CoreBuilder, x: Node) -> Node | None:
    if (data := constant_of(x)) is not None:
        return b.constant(torch.view_as_real(data.resolve_conj()).float())
    if x.target is aten.view_as_complex.default:
        return source_of(x)
    if x.target is aten.reshape.default and (pairs := _as_pairs(b, source_of(x))):
        return b.reshape(pairs, [*shape_of(x), 2])
    if x.target is aten.mul.Tensor and (left := _as_pairs(b, Binary.of(x).x)):
        return (right := _as_pairs(b, Binary.of(x).y)) and b.trace(_product, left, right)
    return None


def _product(x: Tensor, y: Tensor) -> Tensor:
    real, imaginary = y[..., :1], y[..., 1:]
    return x * real + x.flip(-1) * torch.cat([-imaginary, imaginary], -1)
