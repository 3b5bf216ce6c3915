"""Which int64 values may be held as int32."""

from collections.abc import Mapping, Sequence

import torch
from torch.fx import Node

from arm_passes.ir.call import Call, Copies, Range
from arm_passes.ir.encoding import Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import is_tensor, origin_of
from arm_passes.ir.operators import Indexed
from arm_passes.ir.origin import Origin
from arm_passes.lowering.integer_ranges import fits_int32

_WRAPS_NEAR_ZERO = 3 << 30  # Less than that wraps to a magnitude above 2**30, which is no position.


def narrowable(nodes: Sequence[Node], ranges: Mapping[Node, Range]) -> tuple[set[Node], set[Node]]:
    """The values with proven bounds, and those that end up as indices, which the CPU checks.

    Then those indices that the model computes from integers, and that could wrap around to a valid one.
    """
    found = {node for node, bounds in ranges.items() if fits_int32(bounds)}
    positions: set[Node] = set()
    within: dict[Node, Origin] = {}  # positions, by the indexing operator that they are for
    for node in reversed(nodes):
        if not is_tensor(node, torch.int64):
            continue
        for user in node.users:
            is_position = (indexed := Indexed.match(user)) is not None and indexed.index is node
            # Indexing itself wraps negative positions and merges several, and their parts are bounded too.
            if is_position or (within.get(user) == origin_of(user) and not _moves(user)):
                within[node] = origin_of(user)
            elif user in within and Call.of(user).copies is Copies.ALL:
                within[node] = within[user]
        if node in within or (node.users and all(user in positions and _moves(user) for user in node.users)):
            positions.add(node)
    computed = (node for node, user in within.items() if node.op == "call_function" and origin_of(node) != user)
    return found | positions, {node for node in computed if _may_alias(node, ranges)}


def _may_alias(node: Node, ranges: Mapping[Node, Range]) -> bool:
    call = Call.of(node)
    is_arithmetic = not call.copies and bool(call.data) and all(source in ranges for source in call.data)
    return is_arithmetic and max(map(abs, ranges[node])) >= _WRAPS_NEAR_ZERO


def _moves(node: Node) -> bool:
    return Meta(node).role is Role.MOVES and not Call.of(node).is_pointwise
