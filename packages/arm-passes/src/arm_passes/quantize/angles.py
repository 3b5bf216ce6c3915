"""Finds the sines and cosines of positions, as in rotary embeddings, that a table would ruin."""

import torch
from torch.fx import Node

from arm_passes.ir.nodes import aten, dtype_of, is_float
from arm_passes.ir.operators import Cast
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence

# A 16-bit table has 512 segments. Over this many radians either way, each is too long to follow a wave.
_MOST_RADIANS = 48.0
_LONGEST_CHAIN = 16  # an angle is a few operators from its position
_WAVES = (aten.sin.default, aten.cos.default)


def waves_of_positions(evidence: Evidence) -> list[Demand]:
    """Leaves those waves in float, with all between them and the integers from which they are made alone.

    With state, the positions go on beyond those that calibration saw, so no range would do.
    """
    program, seen = evidence.program, evidence.seen
    origins: dict[Node, frozenset[Node]] = {}
    found: set[Node] = set()
    for node in program.module.graph.nodes:
        if node.op != "call_function" or not is_float(node):
            continue
        operands = [x for x in node.all_input_nodes if x.op != "get_attr"]
        if node.target in Cast.targets and not any(map(is_float, operands)):
            origins[node] = frozenset([node])
        elif operands and all(x in origins and len(origins[x]) < _LONGEST_CHAIN for x in operands):
            origins[node] = frozenset([node]).union(*(origins[x] for x in operands))
            table = Pointwise.match(node)
            if table and any(op in _WAVES for op, _, _ in table.expression.steps):
                counts = (x for each in origins[node] for x in each.all_input_nodes if dtype_of(x) == torch.int64)
                reach = max((seen[each].reach for each in origins[node] if each in seen), default=0.0)
                found |= origins[node] if reach > _MOST_RADIANS or (program.states and any(counts)) else set()
    return demand(Need.FLOAT, found, "a table cannot follow a sine or a cosine over the range of the positions")
