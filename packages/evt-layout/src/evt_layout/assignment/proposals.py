"""The layouts worth trying: each one that some node wants, carried as far as it goes without a transpose."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from evt_layout.assignment.dataflow import Buffer, Node, Option, option_for
from evt_layout.layout import Layout

# These keep the work linear. Permutes in a cycle can make a node's layouts endless, and a proposal can run on
# through ground that an earlier one has covered.
MAX_CHOICES = 24
MAX_REPEATS = 24


@dataclass(eq=False, slots=True)
class Choice:
    """An option, with the layouts that it implies for the buffers behind the node's ports."""

    option: Option
    held: list[Layout]


Proposal = dict[Node, Choice]


class Proposer:
    """Lists the proposals for a graph, and each node's `initial` choice."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._choices: dict[Node, dict[Option, Choice | None]] = {node: {} for node in nodes}
        self._proposed: set[Choice] = set()
        self._repeats = 0
        self._crossed: set[tuple[Buffer, Layout]] = set()
        self.initial = {node: choice for node in nodes if (choice := self._choice(node, node.options[0]))}

    def proposals(self) -> Iterator[Proposal]:
        for node, option in self._seeds():
            choice = self._choice(node, option)
            if choice is None or choice in self._proposed:
                continue
            if _is_rigid(node):
                # Its ports do not constrain one another, so each starts a proposal of its own.
                for operand, layout in zip(node.ports, choice.held, strict=True):
                    if operand.buffer and (operand.buffer, layout) not in self._crossed:
                        yield self._spread({}, deque([(operand.buffer, layout)]))
            else:
                proposal: Proposal = {}
                front: deque[tuple[Buffer, Layout]] = deque()
                self._take(node, choice, proposal, front)
                yield self._spread(proposal, front)

    def choices_of(self, node: Node) -> list[Choice]:
        return [choice for choice in self._choices[node].values() if choice]

    def _seeds(self) -> Iterator[tuple[Node, Option]]:
        nodes = list(self._choices)
        yield from ((node, option) for node in nodes if not node.space for option in node.options)
        yield from ((node, node.options[0]) for node in nodes if node.space)
        for node in nodes:
            if node.space and node.cost and node.space.suggestions:
                best = min((option_for(node, other) for other in node.space.suggestions), key=lambda o: o.cost)
                if best.cost < node.options[0].cost:
                    yield node, best

    def _spread(self, proposal: Proposal, front: deque[tuple[Buffer, Layout]]) -> Proposal:
        # A port that is broadcast or reduced says little about the node's other axes, so it is heard last.
        vague: deque[tuple[Node, int, Layout]] = deque()
        crossed: set[Buffer] = set()
        self._repeats = 0
        while front or vague:
            if not front:
                self._offer(*vague.popleft(), proposal, front)
                continue
            buffer, layout = front.popleft()
            if buffer in crossed:
                continue
            crossed.add(buffer)
            self._crossed.add((buffer, layout))
            for node, port in ((buffer.producer, buffer.port), *buffer.uses):
                if node in proposal or _is_rigid(node):
                    continue
                if not node.space or port in node.space.spanning_ports:
                    self._offer(node, port, layout, proposal, front)
                elif self.initial[node].held[port] != layout:
                    vague.append((node, port, layout))
        return proposal

    def _offer(
        self, node: Node, port: int, held: Layout, proposal: Proposal, front: deque[tuple[Buffer, Layout]]
    ) -> None:
        if node in proposal:
            return
        layout = node.ports[port].view.inverse().then(held)
        if layout is None:
            return
        if node.space:
            arrangement = node.arrangement_for(port, layout)
            option = arrangement and option_for(node, arrangement)
        else:
            option = min((o for o in node.options if o.layouts[port] == layout), key=lambda o: o.cost, default=None)
        known = self._choices[node]
        if option and (option in known or len(known) < MAX_CHOICES) and (choice := self._choice(node, option)):
            self._repeats += choice in self._proposed
            if choice not in self._proposed or self._repeats <= MAX_REPEATS:
                self._take(node, choice, proposal, front)

    def _take(self, node: Node, choice: Choice, proposal: Proposal, front: deque[tuple[Buffer, Layout]]) -> None:
        proposal[node] = choice
        self._proposed.add(choice)
        for operand, layout in zip(node.ports, choice.held, strict=True):
            if operand.buffer:
                front.append((operand.buffer, layout))

    def _choice(self, node: Node, option: Option) -> Choice | None:
        known = self._choices[node]
        if option not in known:
            pairs = zip(node.ports, option.layouts, strict=True)
            held = [layout for operand, wanted in pairs if (layout := operand.view.then(wanted)) is not None]
            known[option] = Choice(option, held) if len(held) == len(node.ports) and option.cost < inf else None
        return known[option]


def _is_rigid(node: Node) -> bool:
    return not node.space and len(node.options) == 1
