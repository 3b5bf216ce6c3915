"""Comparisons, masks, and logical and bitwise operators."""

import math
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, decomposition, reducer
from arm_passes.canonical.operators.broadcasting import AND, OR, XOR, Term, register_binary, typed, where
from arm_passes.ir.nodes import aten, dtype_of, shape_of, source_of
from arm_passes.ir.operators import Comparison

for _op in Comparison.targets:
    register_binary(_op, cast(torch._ops.OpOverload, _op).overloadpacket.Scalar)
for _op in (AND, OR, XOR):
    register_binary(_op, dtype=torch.bool)
for _name in ("and", "or", "xor"):
    _named, _symbol = getattr(aten, f"bitwise_{_name}"), getattr(aten, f"__{_name}__")
    register_binary(_named.Tensor, _named.Scalar, _named.Scalar_Tensor, _symbol.Tensor, _symbol.Scalar)
for _named, _symbol in ((aten.bitwise_left_shift, aten.__lshift__), (aten.bitwise_right_shift, aten.__rshift__)):
    register_binary(_named.Tensor, _named.Tensor_Scalar, _named.Scalar_Tensor, _symbol.Tensor, _symbol.Scalar)


@reducer(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(b: CoreBuilder, x: Node, mask: Node, value: Term) -> Node:
    return where(b, mask, typed(b, value, dtype_of(x)), x)


@reducer(aten.logical_not.default)
def _not(b: CoreBuilder, x: Node) -> Node:
    if x.target is aten.logical_not.default:
        return source_of(x)
    if x.target is aten.expand.default:
        return b.expand(_not(b, source_of(x)), shape_of(x))
    return b.keep(aten.logical_not.default, b.cast(x, torch.bool))


@reducer(aten.bitwise_not.default)
def _bitwise_not(b: CoreBuilder, x: Node) -> Node | None:
    return _not(b, x) if dtype_of(x) == torch.bool else None


@decomposition(aten.isnan.default)
def _isnan(x: Tensor) -> Tensor:
    return x != x


@decomposition(aten.isinf.default)
def _isinf(x: Tensor) -> Tensor:
    return x.abs() == math.inf if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)
