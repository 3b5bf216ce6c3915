"""Orders a graph into as few delegates as its CPU calls allow."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import is_float
from arm_passes.ir.operators import Cast, FakeQuantize, GetItem

_CONVERSIONS = Cast.targets | FakeQuantize.targets | GetItem.targets


@dataclass
class Stage:
    """Calls on the CPU, then one delegate."""

    host: list[Node] = field(default_factory=list)
    delegated: list[Node] = field(default_factory=list)


def into_stages(calls: Sequence[Node], on_host: Collection[Node], stored: Collection[Node] = ()) -> list[Stage]:
    """Each call runs as early as it can, so a new stage starts only where a CPU call needs a delegate's result.

    The `stored` values are states, and writes to them. Those and what is made of them alone run as late as they can:
    a write then follows the readers of the old rows, and a cache is not copied from one delegate to the next.
    """
    levels: dict[Node, int] = {}
    late = set(stored)
    for node in calls:
        sources = (source for source in node.all_input_nodes if source in levels)
        levels[node] = max((levels[s] + (node in on_host and s not in on_host) for s in sources), default=0)
        operands = [source for source in node.all_input_nodes if source.op != "get_attr"]
        if operands and node not in on_host and is_float(node) and late.issuperset(operands):
            late.add(node)
    end = max((level + (node not in on_host) for node, level in levels.items()), default=0)
    for node in filter(late.__contains__, reversed(calls)):
        users = (user for user in node.users if user in levels)
        needed = (levels[user] - (user in on_host and node not in on_host) for user in users)
        levels[node] = min(needed, default=end if node in on_host else levels[node])
    stages = [Stage() for _ in range(max(levels.values(), default=-1) + 1)]
    for node, level in levels.items():
        (stages[level].host if node in on_host else stages[level].delegated).append(node)
    return stages


def mere_movers(delegated: Sequence[Node]) -> list[Node]:
    """The nodes that are not connected, within the delegate, to any computation."""
    return _cut_off(delegated, set(filter(_only_moves, delegated)))


def mere_scraps(delegated: Sequence[Node], refused: Iterable[Node]) -> list[Node]:
    """The pointwise parts of operators that need the CPU anyway, where the delegate has no other work joined to them.

    Converting their operands and results would cost the CPU as much as computing them.
    """
    split = {id(Meta(node).origin) for node in refused if Meta(node).origin}  # one object for each call of the user's
    scraps = {node for node in delegated if id(Meta(node).origin) in split and Call.of(node).is_pointwise}
    return _cut_off(delegated, scraps | set(filter(_only_moves, delegated))) if scraps else []


def _only_moves(node: Node) -> bool:
    return Meta(node).role is Role.MOVES or node.target in _CONVERSIONS


def _cut_off(delegated: Sequence[Node], slight: set[Node]) -> list[Node]:
    """Those of `slight` that are connected to no other node of the delegate."""
    pending = [node for node in delegated if node not in slight]
    while pending:
        node = pending.pop()
        reached = slight.intersection((*node.all_input_nodes, *node.users))
        slight -= reached
        pending += reached
    return [node for node in delegated if node in slight]
