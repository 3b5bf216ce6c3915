"""Gives top-k and every kind of sort a tensor of numbers, and a positive axis."""

import torch
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.ir.nodes import Operator, aten, dtype_of, rank_of, shape_of
from arm_passes.ir.rankings import first_sorted


def _ranked(b: CoreBuilder, op: Operator, x: Node, count: int, dim: int, *rest: bool) -> list[Node]:
    if not rank_of(x):
        return [x, b.scalar(0, torch.int64)]
    numbers = b.cast(x, torch.int32) if dtype_of(x) in (torch.bool, torch.uint8) else x
    values, positions = b.results_of(b.keep(op, numbers, count, dim % rank_of(x), *rest))
    return [b.cast(values, dtype_of(x)), positions]


@reducer(aten.topk.default)
def _top_k(b: CoreBuilder, x: Node, count: int, dim: int, largest: bool, is_sorted: bool) -> list[Node]:
    return _ranked(b, aten.topk.default, x, count, dim, largest, is_sorted)


@reducer(aten.sort.default, aten.sort.stable)
def _sort(b: CoreBuilder, x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Node]:
    return _ranked(b, first_sorted, x, shape_of(x)[dim] if rank_of(x) else 1, dim, descending)
