"""Bounds that integer values are proven to keep, so that int64 can be narrowed."""

from collections.abc import Collection, Mapping

import torch
from torch.fx import GraphModule, Node

from arm_passes.ir.call import Call, Range, union_of
from arm_passes.ir.graph import outputs_of, placeholders_of
from arm_passes.ir.nodes import constant_of, dtype_of, is_tensor
from arm_passes.ir.operators import Cond, GetItem, Loop


def integer_ranges(module: GraphModule) -> dict[Node, Range]:
    """The lowest and highest value of each integer or boolean tensor, in bodies too.

    Where nothing is known, or arithmetic may wrap around, they are those of its type.
    """
    ranges: dict[Node, Range] = {}
    _visit(module, ranges)
    return ranges


def _visit(module: GraphModule, ranges: dict[Node, Range]) -> None:
    for node in module.graph.nodes:
        if call := Cond.match(node) or Loop.match(node):
            _visit_bodies(call, ranges)
        if not is_tensor(node) or (dtype := dtype_of(node)).is_floating_point or dtype.is_complex or node in ranges:
            continue
        limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        proven = _prove(node, ranges) if dtype != torch.bool or node.op == "get_attr" else None
        ranges[node] = proven if proven is not None and limits[0] <= proven[0] <= proven[1] <= limits[1] else limits


def _visit_bodies(call: Cond | Loop, ranges: dict[Node, Range]) -> None:
    """The shared operands are the same in every run of a body. What a loop carries is not, and stays unknown."""
    for body in call.bodies:
        for placeholder, operand in zip(reversed(placeholders_of(body)), reversed(call.shared), strict=False):
            if operand in ranges:
                ranges[placeholder] = ranges[operand]
        _visit(body, ranges)


def _prove(node: Node, ranges: Mapping[Node, Range]) -> Range | None:
    if (data := constant_of(node)) is not None:
        return (int(data.min()), int(data.max())) if data.numel() else (0, 0)
    call = Call.of(node)
    if isinstance(call, GetItem) and (cond := Cond.match(call.results)):
        return union_of([ranges[outputs_of(body)[call.position]] for body in cond.bodies])
    if isinstance(call, GetItem):
        maker = Call.of(call.results)
        return maker.result_range(call.position, [ranges[source] for source in maker.data if source in ranges])
    known = [ranges[source] for source in call.data if source in ranges]
    return call.integer_range(known) if len(known) == len(call.data) else None


def fits_int32(bounds: Range) -> bool:
    return bounds[0] >= -(2**31) and bounds[1] < 2**31


def is_unbounded(node: Node, bounds: Range) -> bool:
    """Whether the value is an int32 or an int64 of which nothing is known, so that it may have wrapped around."""
    dtype = dtype_of(node)
    return dtype in (torch.int32, torch.int64) and bounds == (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def wrapping(ranges: Mapping[Node, Range], narrowed: Collection[Node]) -> set[Node]:
    """The values whose arithmetic may wrap around in their own type. An int64 that is narrowed is checked instead."""
    unbounded = (node for node, bounds in ranges.items() if is_unbounded(node, bounds))
    return {node for node in unbounded if dtype_of(node) == torch.int32 or node not in narrowed}
