"""One node with its neighbours as a small TOSA graph, on which a back end can quickly price the node's forms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torch.fx import Node

from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import all_nodes
from arm_passes.ir.meta import Meta
from arm_passes.ir.program import Program
from arm_passes.lowering.context import Setting
from arm_passes.lowering.strategy import Strategy
from arm_passes.partition.boundary import Format
from arm_passes.partition.delegate import lower_delegate
from tosa_spec import Graph, TosaLoweringContext

_REACH = 4


class Neighbourhoods:
    """`delegated` names the nodes that may take part."""

    def __init__(self, program: Program, setting: Setting, delegated: Iterable[str]) -> None:
        names = set(delegated)
        self._setting = setting
        self._nodes = {node.name: node for node in all_nodes(program.module) if node.name in names}

    def graph(self, name: str, strategy: Strategy) -> Graph | None:
        """None if the nodes cannot be lowered apart from the rest."""
        node, refusals = self._nodes[name], dict[Node, str]()
        members = {node, *self._along(node, lambda n: n.all_input_nodes), *self._along(node, lambda n: n.users)}

        def departures(member: Node) -> list[Format | None]:
            return [] if members.issuperset(member.users) else [None]

        with TosaLoweringContext(self._setting.device.spec):
            setting = replace(self._setting, strategy=strategy)
            delegate = lower_delegate(sorted(members), setting, lambda _: None, departures, refusals)
        return None if refusals or not delegate.inputs else delegate.graph

    def _along(self, node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
        """As far as the next product, which fixes the layout in which the node's value is made or read."""
        for _ in range(_REACH):
            if (found := next((n for n in neighbours(node) if n.name in self._nodes), None)) is None:
                return
            yield (node := found)
            if Meta(node).role is Role.MULTIPLIES:
                return
