"""Chooses an option for every node, by expansion moves: a minimum cut picks the nodes that adopt each proposal.

With two layouts the cost is submodular, and a move towards each ends at the optimum. With more, a term that a
cut cannot express is replaced by a bound that is exact for the present choices, so no move makes things worse.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

from evt_layout.assignment.dataflow import Buffer, Dataflow, Node, Option
from evt_layout.assignment.mincut import Cut
from evt_layout.assignment.proposals import Choice, Proposal, Proposer
from evt_layout.errors import LayoutError
from evt_layout.layout import Layout

MAX_SWEEPS = 8
MAX_POLISHED_USES = 32  # polishing each user of a buffer looks at all the others

TransposeCost = Callable[[Buffer, Layout, Layout], float]


class Transpose(NamedTuple):
    """A copy of `buffer` from its producer's layout to one that users need. They share the copy."""

    buffer: Buffer
    source: Layout
    target: Layout
    cost: float


@dataclass(frozen=True)
class Assignment:
    """The option chosen for each node, and the transposes that those choices need."""

    options: Mapping[Node, Option]
    transposes: tuple[Transpose, ...]

    @property
    def cost(self) -> float:
        return sum(option.cost for option in self.options.values()) + sum(copy.cost for copy in self.transposes)


def bytes_moved(buffer: Buffer, source: Layout, target: Layout) -> float:
    return sum(prod(step.shape) for step in source.steps_to(target)) * buffer.itemsize


def assign(flow: Dataflow, cost: TransposeCost = bytes_moved) -> Assignment:
    """The cheapest layouts found for `flow`. `cost` prices copying a buffer from one layout to another."""
    proposer = Proposer(flow.nodes)
    solver = _Solver(dict(proposer.initial), cost)
    proposals = [proposal for proposal in proposer.proposals() if proposal]
    tried = [-1] * len(proposals)
    polished = -1
    for _ in range(MAX_SWEEPS):
        before = solver.clock
        for index, proposal in enumerate(proposals):
            if any(solver.disturbed[node] > tried[index] for node in proposal):
                solver.expand(proposal)
                tried[index] = solver.clock
        # A bound can hide a gain that one node makes alone.
        since, polished = polished, solver.clock
        for node in flow.nodes:
            if solver.disturbed[node] > since and len(choices := proposer.choices_of(node)) > 2:
                solver.polish(node, choices)
        if solver.clock == before:
            break
    return solver.assignment()


class _Solver:
    def __init__(self, chosen: Proposal, cost: TransposeCost) -> None:
        self._chosen = chosen
        self._cost = cost
        self._prices: dict[tuple[Buffer, Layout, Layout], float] = {}
        self.clock = 0
        self.disturbed = dict.fromkeys(chosen, 0)  # when each node, or one that shares a buffer with it, last changed

    def assignment(self) -> Assignment:
        buffers = (operand.buffer for node in self._chosen for operand in node.outputs if operand.buffer)
        transposes = (copy for buffer in buffers for copy in self._transposes(buffer))
        return Assignment({node: choice.option for node, choice in self._chosen.items()}, tuple(transposes))

    def expand(self, proposal: Proposal) -> None:
        chosen, cut = self._chosen, Cut()
        variables = {
            node: cut.variable(choice.option.cost - chosen[node].option.cost)
            for node, choice in proposal.items()
            if choice is not chosen[node]
        }
        for buffer in dict.fromkeys(port.buffer for node in variables for port in node.ports if port.buffer):
            self._charge(buffer, proposal, variables, cut)
        adopts = cut.solve()
        self._adopt({node: proposal[node] for node, variable in variables.items() if adopts[variable]})

    def polish(self, node: Node, choices: list[Choice]) -> None:
        """Gives `node` the best of `choices`, with every other node as it is."""
        present = self._chosen[node]
        buffers = dict.fromkeys(port.buffer for port in node.ports if port.buffer)

        def cost_with(choice: Choice) -> float:
            self._chosen[node] = choice
            return choice.option.cost + sum(copy.cost for buffer in buffers for copy in self._transposes(buffer))

        if any(len(buffer.uses) > MAX_POLISHED_USES for buffer in buffers):
            return
        if cost_with(present) > min(choice.option.cost for choice in choices):
            best = min([present, *choices], key=cost_with)
            self._chosen[node] = present
            self._adopt({} if best is present else {node: best})

    def _transposes(self, buffer: Buffer) -> list[Transpose]:
        source = self._chosen[buffer.producer].held[buffer.port]
        targets = dict.fromkeys(self._chosen[user].held[port] for user, port in buffer.uses)
        return [Transpose(buffer, source, to, self._price(buffer, source, to)) for to in targets if to != source]

    def _adopt(self, changed: Proposal) -> None:
        self.clock += bool(changed)
        self._chosen.update(changed)
        for buffer in {port.buffer for node in changed for port in node.ports if port.buffer}:
            self.disturbed[buffer.producer] = self.clock
            for user, _ in buffer.uses:
                self.disturbed[user] = self.clock

    def _charge(self, buffer: Buffer, proposal: Proposal, variables: Mapping[Node, int], cut: Cut) -> None:
        """Adds the transposes of `buffer` to `cut`: one for each layout that any user ends up needing."""
        certain: dict[Layout, None] = {}
        leaving: dict[Layout, list[int]] = {}
        arriving: dict[Layout, list[int]] = {}
        for user, port in buffer.uses:
            layout = self._chosen[user].held[port]
            if user in variables and (proposed := proposal[user].held[port]) != layout:
                leaving.setdefault(layout, []).append(variables[user])
                arriving.setdefault(proposed, []).append(variables[user])
            else:
                certain[layout] = None

        producer = variables.get(buffer.producer)
        old = self._chosen[buffer.producer].held[buffer.port]
        new = old if producer is None else proposal[buffer.producer].held[buffer.port]
        for layout in {**certain, **leaving, **arriving}:
            before, after = self._price(buffer, old, layout), self._price(buffer, new, layout)
            if layout in certain:
                if producer is not None:
                    cut.charge(producer, after - before)
                continue
            if layout in leaving and (before or after):
                all_left = _joint(cut, leaving[layout], every=True)
                cut.charge(all_left, -min(before, after))
                if producer is not None and after > before:
                    cut.charge_pair(all_left, producer, after - before)
                elif producer is not None:
                    cut.charge(producer, after - before)
            if layout in arriving and (before or after):
                any_arrived = _joint(cut, arriving[layout], every=False)
                cut.charge(any_arrived, after)
                if producer is not None and before > after:
                    cut.charge_pair(producer, any_arrived, before - after)

    def _price(self, buffer: Buffer, source: Layout, target: Layout) -> float:
        if source == target:
            return 0
        key = (buffer, source, target)
        if key not in self._prices:
            price = self._prices[key] = self._cost(*key)
            if not 0 <= price < inf:
                raise LayoutError(f"the cost of a transpose must be finite and not negative, but one is {price}")
        return self._prices[key]


def _joint(cut: Cut, variables: list[int], every: bool) -> int:
    """A variable that may be 1 only if `every` one of `variables` is, or else must be 1 if any is."""
    if len(variables) == 1:
        return variables[0]
    joint = cut.variable()
    for variable in variables:
        cut.charge_pair(*((variable, joint) if every else (joint, variable)), inf)
    return joint
