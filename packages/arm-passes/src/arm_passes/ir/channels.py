"""A guess, before layouts are assigned, at which axis of a value will be innermost in memory."""

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.nodes import is_tensor, rank_of, variable_inputs
from arm_passes.ir.operators import Permute, Reshape

_FURTHEST = 12


def channel_axis(node: Node, reach: int = _FURTHEST) -> int:
    """Follows the value back to the operator that fixed its layout."""
    call, rank = Call.of(node), rank_of(node)
    if call.channel_axis is not None:
        return call.channel_axis % rank
    source = next((source for source in variable_inputs(node) if is_tensor(source) and rank_of(source)), None)
    if source is None or not reach:
        return 1 if rank == 4 and any(Call.of(user).channel_axis == 1 for user in node.users) else rank - 1
    axis = channel_axis(source, reach - 1)
    if isinstance(call, Reshape | Permute):
        return call.axis_after(axis)
    return axis if rank_of(source) == rank else rank - 1
