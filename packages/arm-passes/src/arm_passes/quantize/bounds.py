"""What the graph says about a value's range, beyond what calibration saw: its limits, and what its users ignore."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import AS_INFINITE, HUGE, Encoding
from arm_passes.ir.nodes import aten, constant_of, is_float, scalar_of, sole_user
from arm_passes.ir.operators import Arithmetic, Cast, Clamp, Comparison, Softmax
from arm_passes.ir.pointwise import Pointwise
from arm_passes.ir.staircase import Staircase
from arm_passes.quantize import ranges
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.demands import Need, Refinement
from arm_passes.quantize.masks import SOFTMAX_DEPTH, copies
from arm_passes.quantize.ranges import EVERYTHING, Clipping, Span
from arm_passes.quantize.results import Results
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import can_wake, range_donor, weight_axis

_RUINOUS_NOISE = 0.01  # of a steep function's variance, from half a 16-bit step in its operand
_LOST_SHARE = 0.05  # a value before such an operand is too coarse if this share of it lies within two steps of zero
_COARSEST_REST = 1 / 16  # the largest step with which a remainder is still of use
_SURE_ODDS = 32.0  # the operand of a returned sigmoid reaches this far, so that its result can reach 0 and 1


class Bounds:
    """Finds each value's range anchor, the node whose calibrated range it reuses, and the limits of that range.

    The operands of the nodes in `apart` keep ranges of their own. The `demands` say which values are powers, which
    need floats, which need room, and which get none to spare.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        calibration: Calibration,
        results: Results,
        masks: Collection[Node],
        apart: Collection[Node],
        demands: Refinement,
    ) -> None:
        self._calibration, self._seen, self.results = calibration, calibration.values, results
        self.anchors: dict[Node, Node] = {}
        self._limits: dict[Node, Span] = {}
        self._held: set[Node] = set()
        self.masks, self._apart, self._scores, self._tight = masks, apart, demands.amounts(Need.ROOM), demands.tight
        powers = demands.needing(Need.LONG_POWER)
        in_float = {*demands.needing(Need.NO_SCALE), *demands.needing(Need.FLOAT_VALUE)}
        self._ruinous: set[Node] = set()
        for node in filter(is_float, reversed(nodes)):
            donor = range_donor(node)
            if donor is not None and ((self.holds(donor) and donor not in apart) or node not in self._seen):
                self.anchors[node] = self.anchors[donor]
            elif node in self._seen:
                self.anchors[node], self._limits[node] = node, self._limits_of(node)
                if node not in powers and self._is_too_coarse(node):
                    self._ruinous.add(node)
                elif node not in in_float and (
                    node in apart or node in powers or ranges.is_quantizable(self._seen[node], self._limits[node])
                ):
                    self._held.add(node)
            else:
                self.anchors[node] = node

    def holds(self, node: Node) -> bool:
        """Whether calibration reached the value, and one scale can cover the part of its range that matters."""
        return self.anchors.get(node) in self._held

    def seen_at_anchor(self, node: Node) -> Statistics | None:
        return self._seen.get(self.anchors.get(node, node))

    def is_mask_test(self, node: Node) -> bool:
        """Whether the node compares a mask with its fill. The saturated mask gives the same answer."""
        test = Comparison.of(node) if node.target in (aten.eq.Tensor, aten.ne.Tensor) else None
        return test is not None and test.x in self.masks and (scalar_of(test.y) or 0) <= -HUGE

    def float_chain_operands(self) -> list[Node]:
        """The quantized values from which a chain starts that is too wide for 16 bits."""
        lost = (node for node, anchor in self.anchors.items() if anchor in self._ruinous)
        return [source for node in lost for source in node.all_input_nodes if self.holds(source)]

    def own_ranges(self) -> list[Node]:
        """The range anchors that can be quantized, last first."""
        return [node for node in self._limits if node in self._held]

    def limits(self, node: Node) -> Span:
        """Beyond these the value never goes, or makes no further difference."""
        return self._limits[self.anchors[node]]

    def encoding(self, node: Node, bits: int) -> Encoding:
        anchor = self.anchors[node]
        low, high = limits = self._limits[anchor]
        # Calibration often masks nothing, so a mask's range extends to its limits whatever was seen.
        reached = (low if low > -HUGE else 0.0, high if high < HUGE else 0.0) if anchor in self.masks else (0.0, 0.0)
        results, clipping = self.results, Clipping.TRADED
        if anchor in results.probabilities:
            reached = (0.0, min(high, 1.0))
        elif anchor in results.odds:
            reached = (0.0, high if high < HUGE else 0.0)
        if anchor in results.logits or anchor in results.leaving:
            clipping = Clipping.NEVER if anchor in results.logits else Clipping.NEVER_SEEN
        seen, room = self._seen[anchor], self._scores.get(anchor, 1.0)
        if bits == 8:
            if anchor in self._scores and anchor not in results.leaving:
                clipping, room = Clipping.NEVER, 1.0
        elif anchor not in self.masks:
            functions = [table.expression for user in anchor.users if (table := Pointwise.match(user))]
            room = max(room, 1.0 if anchor in self._tight else ranges.spare_room(seen, limits, functions))
            reached = reached[0], max(reached[1], self._reach_if_active(anchor))
        return ranges.choose_encoding(seen, bits, limits, reached, clipping, room)

    def _reach_if_active(self, node: Node) -> float:
        call = Pointwise.match(node) or Clamp.match(node)
        if call is None or call.x not in self._seen or not can_wake(node):
            return 0.0
        reach = 2 * self._seen[call.x].reach
        if isinstance(call, Pointwise):
            if call.expression.is_steep:
                return 0.0
            reach = float(np.nan_to_num(np.abs(call.expression(np.array([-reach, reach]))).max()))
        return min(reach, self._seen[node].reach * ranges.MOST_WAKING, self._limits[node][1])

    def _is_too_coarse(self, node: Node) -> bool:
        """Whether even a 16-bit step ruins the steep function that reads the value, as near a logarithm's pole.

        The whole chain before such a value is then too coarse, as far as its own steps lose many elements.
        """
        if self._seen[node].has_nan or self._seen[node].reach >= AS_INFINITE:
            return False
        if node.op != "placeholder" and any(self.anchors.get(user) in self._ruinous for user in node.users):
            return 0 < self._seen[node].quantile(_LOST_SHARE) < 2 * self.encoding(node, 16).scale
        table = Pointwise.match(user) if (user := sole_user(node)) else None
        if table is None or not table.expression.is_steep:
            return False
        (values, shares), step = self._seen[node].histogram(), self.encoding(node, 16).scale
        if (stairs := Staircase.of(table.expression)) is not None:
            loses_integers = node.target in Cast.targets and step > 1
            return loses_integers or step * abs(stairs.gain) > (1 if stairs.modulus is None else _COARSEST_REST)
        if table.expression.has_huge_constant:
            return False
        keeps_zero = weight_axis(node) is None  # a layer's bias correction moves an exact zero
        nudged = values + np.where(keeps_zero & (np.abs(values) < 1e-30), 0.0, np.copysign(step / 2, values))
        exact, moved = (np.nan_to_num(table.expression(x), posinf=0, neginf=0) for x in (values, nudged))
        return bool(
            np.square(exact - moved) @ shares
            > np.square(exact - exact @ shares) @ shares * _RUINOUS_NOISE + 1e-6 * (exact @ shares) ** 2
        )

    def _span(self, node: Node) -> Span:
        if (constant := constant_of(node)) is not None:
            return (float(constant.min()), float(constant.max())) if constant.numel() else (0.0, 0.0)
        return (self._seen[node].low, self._seen[node].high) if node in self._seen else EVERYTHING

    def _limits_of(self, node: Node) -> Span:
        """The values that the node can take, cut to the span in which they affect its users."""
        low, high = EVERYTHING
        match Call.of(node):
            case Clamp() as clamp:
                low, high = clamp.bounds
            case Softmax():
                low, high = 0.0, 1.0
            case Pointwise(x=x, expression=expression) if x in self._seen:
                is_probability, room = node in self.results.probabilities, self._scores.get(x, 1.0)
                low, high = (0.0, 1.0) if is_probability else ranges.image_span(expression, self._seen[x], room)
        floor, ceiling = self._relevant_span(node)
        low, high = max(low, floor), min(high, ceiling)
        return min(low, high, 0.0), max(low, high, 0.0)

    def _relevant_span(self, node: Node) -> Span:
        user = sole_user(node)
        if user is not None and user in self._held and (table := Pointwise.match(user)):
            least_reach = _SURE_ODDS if node in self.results.odds else 0.0
            tolerance = self.encoding(user, 8).scale / (2**22 if user in self._apart else 16)
            return ranges.active_span(table.expression, self._seen[node], tolerance, least_reach)
        spans = [self._relevant_to(user, node) for user in node.users if not self.is_mask_test(user)]
        spans = spans or [EVERYTHING]
        return min(low for low, _ in spans), max(high for _, high in spans)

    def _relevant_to(self, user: Node, node: Node) -> Span:
        if user.target is aten._softmax.default and user in self._calibration.probes:
            least_maximum = self._calibration.probes[user].low
            return least_maximum - SOFTMAX_DEPTH * (1 + (user in self._apart)) - abs(least_maximum) / 2, math.inf
        if node not in self.masks or not self.holds(user):
            return EVERYTHING
        # A mask that takes its user past these bounds saturates it, so larger values change nothing.
        result = self.encoding(user, 16)
        low, high = max(result.low, self._limits[self.anchors[user]][0]), result.high
        if copies(user):
            return low, math.inf
        if (call := Arithmetic.match(user)) is None:
            return EVERYTHING
        is_second = call.x is not node
        other_low, other_high = self._span(call.x if is_second else call.y)
        if user.target is aten.mul.Tensor:
            return (low / other_low, high / other_low) if other_low > 0 else EVERYTHING
        if user.target is aten.add.Tensor:
            return low - 2 * max(other_high, 0.0), math.inf
        return (-math.inf, 2 * max(other_high, 0.0) - low) if is_second else (low + 2 * min(other_low, 0.0), math.inf)
