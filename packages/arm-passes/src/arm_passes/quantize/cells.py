"""Finds recurrent cells that never forget, which are kept in 32 bits.

Such a cell grows by up to one in each step, while those beside it stay small. A 16-bit step that holds the first drowns
the others.
"""

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import AS_INFINITE
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, is_float, source_of
from arm_passes.ir.operators import Arithmetic, Mover
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need
from arm_passes.quantize.evidence import Evidence

# The largest cell is this many times the median one, or the size at which a tanh begins to bend.
_WIDEST_RATIO, _ORDINARY_CELL = 48.0, 0.25
_ROOM = 256.0  # such a cell goes on growing after calibration, and 32 bits have steps to spare
_FAR = np.array([-1e4, -30.0, -1.0, 0.0, 1.0, 30.0, 1e4])


def growing_cells(evidence: Evidence) -> list[Demand]:
    """Each `gate * cell + term` of such a recurrence, with its two products. They share one range."""
    program, seen = evidence.program, evidence.seen
    chains: dict[Node, list[Node]] = {}
    for node in program.module.graph.nodes:
        if node in seen and (earlier := _earlier_cell(node)) is not None:
            chains[node] = chains.get(earlier, [])
            chains[node].append(node)
    updates = {new for _, new in program.state_updates}
    bounds: dict[Node, float] = {}
    for cells in (chain for first, chain in chains.items() if chain[0] is first):
        reach = max(seen[cell].reach for cell in cells)
        is_recurrent = len(cells) > 1 or cells[0] in updates
        if is_recurrent and _WIDEST_RATIO * min(seen[cells[-1]].quantile(0.5), _ORDINARY_CELL) < reach < AS_INFINITE:
            # A gate only shrinks a cell, and a term adds one at most.
            bounds |= {value: _ROOM * reach + len(cells) for cell in cells for value in (cell, *cell.all_input_nodes)}
    reason = "some recurrent cells grow far beyond the others"
    return [Demand(node, Need.LONG_CELL, reason, bound) for node, bound in bounds.items()]


def _earlier_cell(node: Node) -> Node | None:
    """The cell, if the node is `gate * cell + gate * bounded`."""
    if node.target is not aten.add.Tensor or not is_float(node) or Meta(node).stays_float:
        return None
    products = Arithmetic.of(node).data
    if not all(each.target is aten.mul.Tensor and len(each.users) == 1 for each in products):
        return None
    factors = [factor for each in products for factor in Arithmetic.of(each).data]
    unbounded = [factor for factor in factors if not _is_bounded(factor)]
    return unbounded[0] if len(unbounded) == 1 else None


def _is_bounded(node: Node) -> bool:
    """Whether it is a function that stays within one of zero, such as a sigmoid or a tanh."""
    while node.target in Mover.targets:
        node = source_of(node)
    table = Pointwise.match(node)
    return table is not None and bool((np.abs(table.expression(_FAR)) <= 1).all())
