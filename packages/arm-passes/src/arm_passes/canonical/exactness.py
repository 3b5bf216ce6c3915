"""Finds where the last bit of a float decides a result: before it is rounded to a whole number, or compared."""

import torch
from torch.fx import Node

from arm_passes.canonical.schemas import has_tag, is_view
from arm_passes.ir.nodes import dtype_of, is_tensor, target_of

_JUMPS = frozenset(["floor", "ceil", "round", "trunc", "fix", "frac", "remainder", "fmod", "floor_divide", "sign"])
_PASSES_ON = frozenset(["cat", "stack", "to", "_to_copy", "clone", "getitem", "index_select", "gather", "amax", "amin"])
_MOST_VISITED = 64


def meets_a_jump(node: Node) -> bool:
    """Whether the value reaches such an operator, through pointwise operators and moves. It may not be canonical."""
    reached = list(node.users)
    for user in reached:
        op = target_of(user)
        name = getattr(op, "__name__", "").partition(".")[0].removesuffix("_")
        is_whole = is_tensor(user) and not (dtype_of(user).is_floating_point or dtype_of(user).is_complex)
        if name in _JUMPS or is_whole or user.kwargs.get("rounding_mode"):
            return True
        if (name in _PASSES_ON or is_view(op) or has_tag(op, torch.Tag.pointwise)) and len(reached) < _MOST_VISITED:
            reached += [later for later in user.users if later not in reached]
    return False
