"""Orders a graph into as few delegates as its CPU calls allow."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import is_float, size_of
from arm_passes.ir.operators import Cast, FakeQuantize, GetItem, Reshape
from arm_passes.ir.pointwise import Pointwise
from tosa_spec import Prices

_CONVERSIONS = Cast.targets | FakeQuantize.targets | GetItem.targets
_HOST = -1


@dataclass
class Stage:
    """Calls on the CPU, then at most one delegate for each device, in the devices' order."""

    host: list[Node] = field(default_factory=list)
    delegated: dict[int, list[Node]] = field(default_factory=dict)


def into_stages(devices: Mapping[Node, int | None], stored: Collection[Node] = ()) -> list[Stage]:
    """`devices` has the calls in their order, each with its device's number, or None for the CPU.

    Each call runs as early as it can, so a new stage starts only where a call needs the result of a later device.
    The `stored` values are states, and writes to them. Those and what is made of them alone run as late as they can:
    a write then follows the readers of the old rows, and a cache is not copied from one delegate to the next.
    """
    turns = {node: _HOST if device is None else device for node, device in devices.items()}
    levels: dict[Node, int] = {}
    late = set(stored)
    for node, turn in turns.items():
        sources = (source for source in node.all_input_nodes if source in levels)
        levels[node] = max((levels[source] + (turn < turns[source]) for source in sources), default=0)
        operands = [source for source in node.all_input_nodes if source.op != "get_attr"]
        if operands and turn != _HOST and is_float(node) and late.issuperset(operands):
            late.add(node)
    end = max((level + (turns[node] != _HOST) for node, level in levels.items()), default=0)
    for node in filter(late.__contains__, reversed(turns)):
        needed = (levels[user] - (turns[user] < turns[node]) for user in node.users if user in levels)
        levels[node] = min(needed, default=end if turns[node] == _HOST else levels[node])
    stages = [Stage() for _ in range(max(levels.values(), default=-1) + 1)]
    for node in sorted(turns, key=turns.__getitem__):
        stage = stages[levels[node]]
        (stage.host if turns[node] == _HOST else stage.delegated.setdefault(turns[node], [])).append(node)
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


def is_cheaper_on(cpu: Prices, npu: Prices, delegated: Sequence[Node]) -> bool:
    """Whether work on single elements takes the CPU less time than the NPU, with the call of that."""
    if not all(
        Call.of(node).is_pointwise or node.target in Pointwise.targets or _only_moves(node) for node in delegated
    ):
        return False
    sizes = [size_of(node) for node in delegated if node.target not in Reshape.targets]
    return sum(sizes) * cpu.elementwise < npu.call + sum(npu.command + size * npu.elementwise for size in sizes)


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
