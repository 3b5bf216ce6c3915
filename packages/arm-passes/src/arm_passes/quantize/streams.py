"""Finds residual streams with massive activations, which are summed in 32 bits.

A language model gives a few tokens values thousands of times those of the others. A 16-bit step that holds those
drowns the rest, and the norm that follows scales each token's noise up with it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import AS_INFINITE, Encoding
from arm_passes.ir.merging import merge_overlapping
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, constant_of, source_of
from arm_passes.ir.operators import Layer, Norm, Permute, Reshape, Slice
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence
from arm_passes.quantize.ranges import MOST_ROOM, MOST_WAKING
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import can_wake, range_donor, weight_axis

# 16 bits leave a row this far below the stream's largest value about 42 dB, and each sum adds as much noise again.
_WIDEST_RATIO = 512.0
_QUIET_ROWS = 0.25  # the share of the rows that count as quiet
_CREST = 4.0  # a deviation further above the median is that of outlier channels
_CARRIERS = {aten.add.Tensor, aten.sub.Tensor, *Reshape.targets, *Permute.targets, *Slice.targets}
_WEIGHT_GROWTH = 2.0  # a weight of half a step can round to a whole one


def massive_streams(evidence: Evidence) -> list[Demand]:
    """The streams that 16 bits cannot serve."""
    members = find_streams(evidence.nodes, evidence.calibration, _WIDEST_RATIO)
    return demand(Need.LONG_SUM, members, "a few values of a residual stream are massive")


def find_streams(nodes: Sequence[Node], calibration: Calibration, ratio: float) -> set[Node]:
    """The sums on the way to a norm that reach `ratio` times its quiet rows, and the layers that add to them."""
    seen, members = calibration.values, set[Node]()
    for norm in (node for node in nodes if node.target in Norm.targets and node in calibration.probes):
        if not _is_quantized(norm) or (x := source_of(norm)) not in seen:
            continue
        least = ratio * min(calibration.probes[norm].quantile(_QUIET_ROWS), _CREST * seen[x].quantile(0.5))
        pending = [x]
        while pending:
            node = pending.pop()
            # The last layers cancel the massive values, so a small sum can have large terms.
            terms = Call.of(node).data if node.target in _CARRIERS else []
            is_massive = 0 < least < max(_reach(each, seen) for each in (node, *terms)) < AS_INFINITE
            if node not in members and is_massive and _is_quantized(node) and (terms or weight_axis(node) is not None):
                members.add(node)
                pending += terms
    return members


def _is_quantized(node: Node) -> bool:
    return Meta(node).role is not None and not Meta(node).stays_float


def encodings_in_32_bits(
    members: Iterable[Node], seen: Mapping[Node, Statistics], scores: Mapping[Node, float]
) -> dict[Node, Encoding]:
    """For values in graph order. Those that are added to each other share one, which holds any input's sum."""

    def furthest(node: Node) -> float:
        """Rounding a range up may double this, which the encoding's spare bit holds."""
        return _reach(node, seen) * max(scores.get(node, 0.0), MOST_WAKING if can_wake(node) else MOST_ROOM)

    bounds: dict[Node, float] = {}
    added: list[list[Node]] = []
    for node in filter(_is_quantized, members):
        sources = Call.of(node).data
        if (layer := Layer.match(node)) and layer.constants:
            weight, bias = layer.constants
            gain = float(weight.detach().abs().flatten(1).sum(1).max()) * _WEIGHT_GROWTH
            offset = 0 if bias is None else float(bias.abs().max())
            bounds[node], sources = gain * furthest(layer.x) + offset, []
        elif node.target not in _CARRIERS:
            bounds[node], sources = furthest(node), []
        else:
            bounds[node] = sum(bounds.get(source) or furthest(source) for source in sources)
        added.append([node, *(source for source in sources if source in bounds)])
    for stream in merge_overlapping(added):
        bounds |= dict.fromkeys(stream, max(map(bounds.__getitem__, stream)))
    return {node: Encoding.covering(0, bound / 2, 32) for node, bound in bounds.items() if bound < AS_INFINITE}


def _reach(node: Node, seen: Mapping[Node, Statistics]) -> float:
    if (constant := constant_of(node)) is not None:
        return float(constant.abs().max())
    while node not in seen and (donor := range_donor(node)) is not None:
        node = donor
    return seen[node].reach if node in seen and not seen[node].has_nan else math.inf
