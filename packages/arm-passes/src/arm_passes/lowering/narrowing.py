"""Which int64 values may be held as int32."""

from collections.abc import Mapping, Sequence

import torch
from torch.fx import Node

from arm_passes.lowering.rule import Role, Rule
from arm_passes.program import Operator
from arm_passes.quantize.structure import role_of
from arm_passes.rules.indexing import INDEXED


def narrowable(
    nodes: Sequence[Node], ranges: Mapping[Node, tuple[int, int]], rules: Mapping[Operator, Rule]
) -> set[Node]:
    """Those with proven bounds, and those that end up as positions: PyTorch refuses a position out of bounds."""
    found = {node for node, (low, high) in ranges.items() if low >= -(2**31) and high < 2**31}
    positions: set[Node] = set()
    for node in reversed(nodes):
        if getattr(node.meta.get("val"), "dtype", None) == torch.int64:
            uses = [
                (user.target in INDEXED and user.args[2] is node)
                or (user in positions and role_of(user, rules) is Role.MOVES)
                for user in node.users
            ]
            # A value that is itself a position is in bounds for its other users too.
            direct = any(user.target in INDEXED and user.args[2] is node for user in node.users)
            if direct or (uses and all(uses)):
                positions.add(node)
    return found | positions
