"""Finds small differences of large values that are squared or rectified, as in an autoencoder's error.

Such a difference has all the noise of its operands, and all that was clipped from them, beside little of their signal.
"""

from collections.abc import Iterator

import numpy as np
from torch.fx import Node

from arm_passes.ir.graph import reachable
from arm_passes.ir.nodes import aten, is_float, variable_inputs
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import RangeEvidence
from arm_passes.quantize.powers import is_square
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import only_moves, users_through, weight_axis

# The ratios of power, of an operand to the difference, beyond which 8-bit values and 8-bit weights are too coarse.
_FOR_VALUES, _FOR_WEIGHTS = 100.0, 1000.0
_POINTS = np.array([0.1, 1.0, 10.0])
_REASON = "a small difference of large values is measured"


def small_differences(ranged: RangeEvidence) -> Iterator[Demand]:
    """All that leads to one operand, and not to both, is computed in 16 bits."""
    seen = ranged.evidence.seen
    for node in ranged.evidence.nodes:
        operands = variable_inputs(node)
        if node.target is not aten.sub.Tensor or len(operands) != 2 or not all(x in seen for x in (node, *operands)):
            continue
        power = seen[node].power
        if not (_is_measured(node) and 0 < _FOR_VALUES * power < min(seen[x].power for x in operands) < np.inf):
            continue
        apart = {node} | (_ancestors(operands[0]) ^ _ancestors(operands[1]))
        yield from demand(Need.WIDE_RESULT, (node, *operands), _REASON)
        yield from demand(Need.WIDE_OPERANDS, apart, _REASON)
        # An offset is held by the biases, so only what varies asks for finer weights.
        if _FOR_WEIGHTS * power < min(_variance(seen[x]) for x in operands):
            yield from demand(Need.FINE_WEIGHTS, (each for each in apart if weight_axis(each) is not None), _REASON)


def _is_measured(node: Node) -> bool:
    """Whether something takes its size, whatever its sign."""
    return any(map(_is_even, users_through([node], only_moves)))


def _is_even(node: Node) -> bool:
    table = Pointwise.match(node)
    return is_square(node) or (table is not None and np.allclose(table.expression(_POINTS), table.expression(-_POINTS)))


def _variance(seen: Statistics) -> float:
    return seen.power - (float(np.square(seen.channels.means).mean()) if seen.channels else 0.0)


def _ancestors(node: Node) -> set[Node]:
    return set(reachable([node], lambda each: filter(is_float, variable_inputs(each))))
