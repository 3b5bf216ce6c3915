"""Finds masks: values that push scores so far down that a softmax or a maximum ignores them."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import HUGE, Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, constant_of, is_float
from arm_passes.ir.operators import Arithmetic, Pad, Softmax
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.statistics import Statistics

SOFTMAX_DEPTH = 12.0
"""exp(-12) is less than half a step of a 16-bit probability."""

_FAR_BELOW = np.array([-1e30, -1e9, -1e4])
_IGNORE_THE_LOWEST = {*Softmax.targets, aten.amax.default, aten.maximum.default, aten.max_pool2d.default}


def find_masks(nodes: Sequence[Node], seen: Mapping[Node, Statistics]) -> set[Node]:
    """The values on their way to such an operator that can be far below zero, whether or not calibration saw that."""
    floats = [node for node in nodes if is_float(node) and node.op != "get_attr"]
    scores, subtracted = set[Node](), set[Node]()
    for node in reversed(floats):
        if any(_ignores_the_lowest(user) or (user in scores and _carries(user)) for user in node.users):
            scores.add(node)
        if any(_subtracts(user, node) or (user in subtracted and copies(user)) for user in node.users):
            subtracted.add(node)
    masks: set[Node] = set()
    for node in filter(scores.__contains__, floats):
        is_filled = _is_filled(node, seen.get(node), -1 if node in subtracted else 1)
        if is_filled or (_carries(node) and not masks.isdisjoint(node.all_input_nodes)):
            masks.add(node)
    return masks


def copies(node: Node) -> bool:
    """By its entry or, for an operator that a user's rule lowers, by that rule's role."""
    return bool(Call.of(node).copies) or Meta(node).role is Role.MOVES


def _carries(node: Node) -> bool:
    return copies(node) or node.target in Arithmetic.targets | Pointwise.targets


def _subtracts(user: Node, node: Node) -> bool:
    return user.target is aten.sub.Tensor and Arithmetic.of(user).y is node


def _ignores_the_lowest(node: Node) -> bool:
    """A function does if it is flat far below zero, as the exponential and the sigmoid are."""
    if (table := Pointwise.match(node)) is not None:
        results = table.expression(_FAR_BELOW)
        return bool((results == results[0]).all() and np.isfinite(results[0]))
    return node.target in _IGNORE_THE_LOWEST


def _is_filled(node: Node, seen: Statistics | None, sign: int) -> bool:
    """Whether the node puts in a fill of its own. `sign` is that with which it enters the scores."""
    if seen is not None and min(sign * seen.low, sign * seen.high) <= -HUGE:
        return True
    if seen is not None and node.op == "placeholder":  # one that is always zero has had nothing to hide
        return seen.low == seen.high == 0
    if (table := Pointwise.match(node)) is not None:
        low, high = sorted(sign * table.expression(np.array([0.0, 1.0])))
        return bool(low <= -SOFTMAX_DEPTH and high == 0)
    if (pad := Pad.match(node)) is not None:
        return sign * pad.fill <= -SOFTMAX_DEPTH
    fills = [constant for source in node.all_input_nodes if (constant := constant_of(source)) is not None]
    fills = [fill for fill in fills if fill.is_floating_point() and fill.numel()]
    if copies(node):
        return any((sign * fill).min() <= -SOFTMAX_DEPTH for fill in fills)
    return node.target in Arithmetic.targets and any(fill.abs().max() >= HUGE for fill in fills)
