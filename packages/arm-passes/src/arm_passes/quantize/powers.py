"""Finds sums of squares, and their like, on the way to a root, a logarithm or a quotient.

A square has twice the decibels of its operand, so 16 bits would round the quiet part of a signal to zero. Such chains
are computed in 32 bits. All their values are positive, which is why sums keep their relative precision.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.distances import SquaredDistances
from arm_passes.ir.encoding import AS_INFINITE
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, constant_of, is_float, scalar_of
from arm_passes.ir.operators import (
    Arithmetic,
    AveragePool,
    Cat,
    ChannelAffine,
    Layer,
    Mover,
    Pad,
    Quotient,
    Reduction,
)
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence
from arm_passes.quantize.statistics import Statistics

_POSITIVE = np.geomspace(1e-6, 1e4, 41)
_BOTH_SIGNS = np.concatenate([-_POSITIVE, _POSITIVE])
# A sum of terms that are not squares needs 32 bits only if its small values are this far below its largest.
_WIDE_RATIO, _SMALL_SHARE = 256.0, 0.05
# An operand is too wide for 16 bits if this share of it lies under one step.
_LOST_SHARE, _LEAST_16_BIT_STEP = 0.25, 2.0**-15


@dataclass
class PowerChains:
    """The chains of positive values in a program."""

    values: set[Node] = field(default_factory=set)
    """Those that are computed in 32 bits."""
    ends: set[Node] = field(default_factory=set)
    """The functions and quotients that bring them back to 16 bits."""


def sums_of_powers(evidence: Evidence) -> Iterator[Demand]:
    """The chains, without the values that are left in float."""
    scores, in_float = evidence.demands.needing(Need.ROOM), evidence.demands.needing(Need.FLOAT_VALUE)
    chains = power_chains(evidence.nodes, evidence.seen, scores)
    if not chains.values.isdisjoint(in_float):
        chains = power_chains([node for node in evidence.nodes if node not in in_float], evidence.seen, scores)
    reason = "a sum of powers spans more than 16 bits"
    yield from demand(Need.LONG_POWER, chains.values, reason)
    yield from demand(Need.END_OF_POWERS, chains.ends, reason)


def power_chains(nodes: Sequence[Node], seen: Mapping[Node, Statistics], scores: Collection[Node]) -> PowerChains:
    """A sum of squares among the `scores` needs no function after it: its room takes the bits."""
    calls = [node for node in nodes if is_float(node) and Meta(node).role and not Meta(node).stays_float]
    positive, summed, squared = set[Node](), set[Node](), set[Node]()
    for node in calls:
        if _is_finite(seen.get(node)) and (_starts(node, positive, seen) or _keeps_positive(node, positive)):
            positive.add(node)
            for kind, is_new in (summed, _sums(node)), (squared, degree_of(node) > 1 or _is_distance(node)):
                kind.update([node] if is_new or not kind.isdisjoint(node.all_input_nodes) else [])

    def is_wide(value: Node) -> bool:
        found = seen.get(value)
        return value in squared or (found is not None and found.reach > _WIDE_RATIO * found.quantile(_SMALL_SHARE))

    chains = PowerChains()
    for node in reversed(calls):
        table, operands = Pointwise.match(node), Call.of(node).data
        if node in scores and node in squared and node.target in Reduction.targets:
            chains.values.add(node)
        if node in chains.values:
            # A function of anything but a sum takes its operand as it comes.
            chains.values.update(x for x in operands if x in (summed if table else positive) and _is_linked(node, x))
            continue
        may_end = table.expression.is_steep if table else Quotient.match(node) and positive.issuperset(operands)
        if may_end and operands[-1] in summed and is_wide(operands[-1]):
            chains.ends.add(node)
            chains.values.update(operands)
    return chains


def is_square(node: Node) -> bool:
    """Whether it is a positive multiple of its operand's square."""
    return degree_of(node) == 2


def degree_of(node: Node) -> float:
    """The p for which it is a positive multiple of |x| ** p, or else zero."""
    if (table := Pointwise.match(node)) is None:
        return 2 if node.target is aten.mul.Tensor and len(node.all_input_nodes) == 1 else 0
    one, two = table.expression(np.array([1.0, 2.0]))
    if not 0 < one < two < math.inf:
        return 0
    degree = round(math.log2(two / one), 4)
    return degree if np.allclose(table.expression(_BOTH_SIGNS), one * np.abs(_BOTH_SIGNS) ** degree, 1e-2, 1e-30) else 0


def _is_linked(node: Node, operand: Node) -> bool:
    squares_it = _is_distance(node) or (node.target is aten.mul.Tensor and is_square(node))
    return not squares_it and constant_of(operand) is None


def _is_distance(node: Node) -> bool:
    return node.target in SquaredDistances.targets


def _is_finite(seen: Statistics | None) -> bool:
    return seen is None or (not seen.has_nan and seen.reach < AS_INFINITE)


def _starts(node: Node, positive: set[Node], seen: Mapping[Node, Statistics]) -> bool:
    """A function does unless its operand is too wide for 16 bits already, as a product of two spectra is."""
    if (table := Pointwise.match(node)) is None:
        return is_square(node) or _is_distance(node)
    if table.x in positive:
        return bool((table.expression(_POSITIVE) >= 0).all())
    operand = seen.get(table.x)
    is_lost = operand is not None and 0 < operand.quantile(_LOST_SHARE) < operand.reach * _LEAST_16_BIT_STEP
    return (is_square(node) or not is_lost) and bool((table.expression(_BOTH_SIGNS) >= 0).all())


def _sums(node: Node) -> bool:
    if node.target is aten.add.Tensor:
        return all(constant_of(x) is None for x in node.all_input_nodes)
    return node.target in Reduction.targets | AveragePool.targets | Layer.targets | SquaredDistances.targets


def _keeps_positive(node: Node, positive: set[Node]) -> bool:
    """Whether it adds up, weighs or moves positive values."""

    def is_positive(x: Node | None) -> bool:
        constant = constant_of(x)
        return x is None or x in positive or (constant is not None and bool((constant >= 0).all()))

    call = Call.of(node)
    if positive.isdisjoint(call.data) or not all(map(is_positive, call.data)):
        return False
    match call:
        case Layer(weight=weight, bias=bias, weight_scales=None):
            return call.constants is not None and is_positive(weight) and is_positive(bias)
        case ChannelAffine(offsets=offsets, gains=gains):
            return is_positive(offsets) and is_positive(gains)
        case Arithmetic(y=y) if node.target is aten.mul.Tensor:
            return constant_of(y) is not None and scalar_of(y) != 0
        case Pad(fill=fill):
            return fill == 0
    return node.target is aten.add.Tensor or isinstance(call, Mover | Cat | Reduction | AveragePool)
