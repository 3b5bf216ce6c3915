"""Finds small differences of large values that are squared or rectified, as in an autoencoder's error.

Such a difference has all the noise of its operands, and all that was clipped from them, beside little of their signal.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import reachable
from arm_passes.ir.nodes import aten, is_float, variable_inputs
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.powers import is_square
from arm_passes.quantize.refinement import Refinement
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import weight_axis

# The ratios of power, of an operand to the difference, beyond which 8-bit values and 8-bit weights are too coarse.
_FOR_VALUES, _FOR_WEIGHTS = 100.0, 1000.0
_POINTS = np.array([0.1, 1.0, 10.0])


def find_residuals(nodes: Sequence[Node], seen: Mapping[Node, Statistics]) -> Refinement:
    """All that leads to one operand, and not to both, is computed in 16 bits."""
    found = Refinement()
    for node in nodes:
        operands = variable_inputs(node)
        if node.target is not aten.sub.Tensor or len(operands) != 2 or not all(x in seen for x in (node, *operands)):
            continue
        power = seen[node].power
        if not (_is_measured(node) and 0 < _FOR_VALUES * power < min(seen[x].power for x in operands) < np.inf):
            continue
        apart = {node} | (_ancestors(operands[0]) ^ _ancestors(operands[1]))
        # An offset is held by the biases, so only what varies asks for finer weights.
        needs_weights = _FOR_WEIGHTS * power < min(_variance(seen[x]) for x in operands)
        layers = frozenset(each for each in apart if needs_weights and weight_axis(each) is not None)
        found += Refinement(frozenset([node, *operands]), frozenset(apart), layers)
    return found


def _is_measured(node: Node) -> bool:
    """Whether something takes its size, whatever its sign."""
    moved = reachable([node], lambda each: (user for user in each.users if Call.of(user).role is Role.MOVES))
    return any(map(_is_even, (user for each in moved for user in each.users)))


def _is_even(node: Node) -> bool:
    table = Pointwise.match(node)
    return is_square(node) or (table is not None and np.allclose(table.expression(_POINTS), table.expression(-_POINTS)))


def _variance(seen: Statistics) -> float:
    return seen.power - (float(np.square(seen.channels.means).mean()) if seen.channels else 0.0)


def _ancestors(node: Node) -> set[Node]:
    return set(reachable([node], lambda each: filter(is_float, variable_inputs(each))))
