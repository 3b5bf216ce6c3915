"""Finds the distances, norms and errors that a model returns, and the room that they need.

An anomaly score is calibrated on healthy data, as its model was trained, and is there to show values far beyond those.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.distances import SquaredDistances
from arm_passes.ir.nodes import aten, constant_of, is_float, size_of, variable_inputs
from arm_passes.ir.operators import Arithmetic, AveragePool, Extreme, Reduction
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence
from arm_passes.quantize.powers import degree_of
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import passes_on

# A fault may make a difference, and the signals that are compared, this many times what calibration saw.
_DIFFERENCE_ROOM, _SIGNAL_ROOM = 12.0, 4.0
_LEAST_TERMS = 8  # a sum of fewer magnitudes is no norm
_REASON = "a score needs room for values far beyond those of calibration"


def room_for_scores(evidence: Evidence) -> list[Demand]:
    """A score, and the values that it is made from, get ranges beyond what calibration saw."""
    rooms = _rooms(evidence.nodes, evidence.program.outputs, evidence.seen)
    return [Demand(node, Need.ROOM, _REASON, room) for node, room in rooms.items()]


def wide_scores(evidence: Evidence) -> Iterator[Demand]:
    """The values that have been given room get 16 bits, since the room takes most of 8."""
    for need in Need.WIDE_RESULT, Need.WIDE_IF_SMALL:
        yield from demand(need, evidence.demands.needing(Need.ROOM), _REASON)


def _rooms(nodes: Sequence[Node], outputs: Collection[Node], seen: Mapping[Node, Statistics]) -> dict[Node, float]:
    """For a score and the values that it is made from: how many times their calibrated range they may reach."""
    rooms: dict[Node, float] = {}
    scores: set[Node] = set()
    for node in (node for node in nodes if is_float(node) and node.op == "call_function"):
        sources = [x for x in variable_inputs(node) if x in rooms]
        if sources and (room := _passed_on(node, max(rooms[x] for x in sources), rooms, seen)):
            rooms[node] = room
            is_norm = node.target in Reduction.targets and size_of(sources[0]) >= _LEAST_TERMS * size_of(node)
            scores.update([node] if is_norm or not scores.isdisjoint(sources) else [])
        elif degree := _magnitude_degree(node):
            rooms[node] = _DIFFERENCE_ROOM**degree
            scores.update([node] if node.target in SquaredDistances.targets or _compared(node) else [])

    found: dict[Node, float] = {}
    for node in (node for node in reversed(nodes) if node in rooms):
        leaves = node in outputs or any(user.op == "call_function" and not is_float(user) for user in node.users)
        if (leaves and node in scores) or any(user in found and user in rooms for user in node.users):
            found[node] = rooms[node]
    for start in [node for node in found if rooms.keys().isdisjoint(variable_inputs(node))]:
        is_distance = start.target in SquaredDistances.targets
        found |= dict.fromkeys(variable_inputs(start), _SIGNAL_ROOM if is_distance else _DIFFERENCE_ROOM)
        found |= dict.fromkeys(_compared(start), _SIGNAL_ROOM)
    return found


def _magnitude_degree(node: Node) -> float:
    """One for an absolute value, two for a square, and zero for what is no magnitude."""
    return 2 if node.target in SquaredDistances.targets else degree if 1 <= (degree := degree_of(node)) <= 4 else 0


def _compared(node: Node) -> list[Node]:
    """The values whose difference is the node's operand."""
    operands = variable_inputs(node)
    return variable_inputs(operands[0]) if len(operands) == 1 and operands[0].target is aten.sub.Tensor else []


def _passed_on(node: Node, room: float, rooms: Collection[Node], seen: Mapping[Node, Statistics]) -> float | None:
    """The room of a result whose operand has `room`, if it is still a magnitude."""
    if (table := Pointwise.match(node)) is not None:
        if table.x not in seen:
            return room
        usual, far = np.abs(table.expression(np.array([1.0, room]) * seen[table.x].reach))
        return float(np.clip(np.nan_to_num(far / max(usual, 1e-30)), 1.0, room**2))
    data = Call.of(node).data
    is_weighted = node.target in Arithmetic.targets and any(constant_of(x) is not None for x in data)
    is_sum = node.target is aten.add.Tensor and all(x in rooms for x in data)
    is_pooled = node.target in Reduction.targets | Extreme.targets | AveragePool.targets
    return room if is_weighted or is_sum or is_pooled or passes_on(node) else None
