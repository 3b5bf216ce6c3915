"""Bounds that integer values are proven to keep, so that int64 can be narrowed."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, cast

import torch
from torch.fx import GraphModule, Node

from arm_passes.ir.graph import body_of, outputs_of, placeholders_of
from arm_passes.ir.nodes import COND, WHILE_LOOP, Operator, aten, constant_of, dtype_of, is_tensor, value_of

Range: TypeAlias = tuple[int, int]

_MONOTONIC: dict[Operator, Callable[[int, int], int]] = {
    aten.add.Tensor: operator.add,
    aten.sub.Tensor: operator.sub,
    aten.mul.Tensor: operator.mul,
    aten.maximum.default: max,
    aten.minimum.default: min,
}
_SHIFTS = {aten.bitwise_left_shift.Tensor: operator.lshift, aten.bitwise_right_shift.Tensor: operator.rshift}
_BITWISE = {aten.bitwise_and.Tensor, aten.bitwise_or.Tensor, aten.bitwise_xor.Tensor}
# The positions of the arguments whose elements these operators pick from.
_PICKS: dict[Operator, tuple[int, ...]] = {
    **dict.fromkeys([aten.reshape.default, aten.permute.default, aten.expand.default, aten.slice.Tensor], (0,)),
    **dict.fromkeys([aten.flip.default, aten.index_select.default, aten.gather.default, aten.cat.default], (0,)),
    **dict.fromkeys([aten.amax.default, aten.amin.default, aten.max_pool2d.default], (0,)),
    **dict.fromkeys([aten.upsample_nearest2d.default, aten._to_copy.default], (0,)),
    aten.where.self: (1, 2),
    aten.index_copy.default: (0, 3),
}


def integer_ranges(module: GraphModule) -> dict[Node, Range]:
    """The lowest and highest value of each integer or boolean tensor, in bodies too.

    Where nothing is known, or arithmetic may wrap around, they are those of its type.
    """
    ranges: dict[Node, Range] = {}
    _visit(module, ranges)
    return ranges


def _visit(module: GraphModule, ranges: dict[Node, Range]) -> None:
    for node in module.graph.nodes:
        if node.target is COND or node.target is WHILE_LOOP:
            _visit_bodies(node, ranges)
        if not is_tensor(node) or (dtype := dtype_of(node)).is_floating_point or dtype.is_complex or node in ranges:
            continue
        limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        proven = _prove(node, ranges) if dtype != torch.bool or node.op == "get_attr" else None
        ranges[node] = proven if proven is not None and limits[0] <= proven[0] <= proven[1] <= limits[1] else limits


def _visit_bodies(node: Node, ranges: dict[Node, Range]) -> None:
    """The last operands are the same in every run of a body. What a loop carries is not, and stays unknown."""
    operands = cast(Sequence[Node], node.args[3])
    for body in map(body_of, node.args[1:3] if node.target is COND else node.args[:2]):
        for placeholder, operand in zip(reversed(placeholders_of(body)), reversed(operands), strict=False):
            if operand in ranges:
                ranges[placeholder] = ranges[operand]
        _visit(body, ranges)


def _span(values: Iterable[int]) -> Range:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def _union(nodes: Sequence[Node], ranges: Mapping[Node, Range]) -> Range | None:
    return _span(bound for node in nodes for bound in ranges[node]) if all(node in ranges for node in nodes) else None


def _prove(node: Node, ranges: Mapping[Node, Range]) -> Range | None:
    if (data := constant_of(node)) is not None:
        return (int(data.min()), int(data.max())) if data.numel() else (0, 0)
    op, args = node.target, node.args
    if not callable(op) or not args:
        return None
    if op in _PICKS:
        picked = [args[position] for position in _PICKS[op]]
        return _union(cast(list[Node], picked[0] if op is aten.cat.default else picked), ranges)
    if not isinstance(x := args[0], Node):
        return None
    if op is aten.argmax.default:
        return 0, value_of(x).shape[cast(int, args[1])] - 1
    if op is operator.getitem and x.target is COND:
        return _union([outputs_of(body_of(name))[cast(int, args[1])] for name in x.args[1:3]], ranges)
    if x not in ranges:
        return None
    if len(args) > 1 and isinstance(y := args[1], Node):
        return _of_two(op, ranges[x], ranges[y]) if y in ranges else None
    return _of_one(node, x, *ranges[x])


def _of_one(node: Node, x: Node, low: int, high: int) -> Range | None:
    op = node.target
    if op is aten.neg.default:
        return -high, -low
    if op is aten.bitwise_not.default:
        return ~high, ~low
    if op is aten.abs.default:
        return max(low, -high, 0), max(-low, high)
    if op is aten.clamp.default:
        floor, ceiling = cast(tuple[int | None, int | None], node.args[1:])
        raised = (low, high) if floor is None else (max(low, floor), max(high, floor))
        return raised if ceiling is None else (min(raised[0], ceiling), min(raised[1], ceiling))
    if op is aten.constant_pad_nd.default:
        return _span([low, high, cast(int, node.args[2])])
    if op is aten.sum.dim_IntList:
        count = math.prod(value_of(x).shape[dim] for dim in cast(list[int], node.args[1]))
        return low * count, high * count
    return None


def _of_two(op: Operator, x: Range, y: Range) -> Range | None:
    if op in _MONOTONIC:
        return _span(itertools.starmap(_MONOTONIC[op], itertools.product(x, y)))
    if op in _SHIFTS and y[0] >= 0 and y[1] < 64:
        return _span(itertools.starmap(_SHIFTS[op], itertools.product(x, y)))
    if op is aten.bitwise_and.Tensor and max(x[0], y[0]) >= 0:
        return 0, min(high for low, high in (x, y) if low >= 0)
    if op in _BITWISE:
        top = 1 << max(max(bound, ~bound).bit_length() for bound in (*x, *y))
        return 0 if min(x[0], y[0]) >= 0 else -top, top - 1
    if op is aten.remainder.Tensor:
        return min(y[0] + 1, 0), max(y[1] - 1, 0)
    if op is aten.div.Tensor_mode:
        divisors = [value for value in (*y, -1, 1) if value and y[0] <= value <= y[1]] or [1]
        quotients = [(a // b, -(-a // b) if a * b < 0 else a // b) for a, b in itertools.product(x, divisors)]
        return _span(itertools.chain(*quotients))  # rounded down, and towards zero
    return None
