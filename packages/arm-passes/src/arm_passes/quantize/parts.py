"""Finds values that have parts of such different sizes that one scale would drown the smaller."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import AS_INFINITE, Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, aten, constant_of, is_float, scalar_of, size_of, source_of
from arm_passes.ir.operators import (
    Arithmetic,
    Cat,
    ChannelAffine,
    IndexCopy,
    Indexed,
    Permute,
    Reshape,
    Slice,
    Softmax,
    Where,
)
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import has_offsets, weight_axis

# For each width, the SQNR below which a part is worth a wider one. Inside a model, only a ruined part is.
_ENOUGH_FOR_RESULTS_DB, _ENOUGH_INSIDE_DB = {8: 30.0, 16: 45.0, 32: 45.0}, {8: 15.0, 16: 25.0, 32: 25.0}
_LEAST_RATIO = 3.0  # a part of about the common range loses nothing by being joined
# Channels differ by chance too, and a trained layer leaves a few of them unused.
_UNEVEN_RATIO, _QUIET_CHANNELS, _LEAST_COUNT = 32.0, 0.1, 8
_CREST = 2.0  # a channel's reach over its deviation
RARE, MOST_LABELS = 1 / 16, 1 << 14
"""A label is rare if its probability stays below the first. A result larger than the second is a map, not labels."""
POOLS_LABELS = (aten.mean.dim, aten.amax.default)
_ROOM = {8: 1.0, 16: 4.0, 32: 64.0}  # how many times the values seen a range of each width holds
_FLOAT = 64
"""In place of a width, where not even 32 bits are enough."""


def joins(node: Node) -> bool:
    """Whether it puts several values side by side, at places that do not depend on them."""
    where = Where.match(node)
    return node.target in Cat.targets | IndexCopy.targets or bool(where and constant_of(where.condition) is not None)


def joined_parts(evidence: Evidence) -> Iterator[Demand]:
    """The joined values that need more than 8 bits, and beyond 16 bits all that move them on.

    It matters only where the parts are used one by one: outside, or after a slice has taken them apart.
    """
    seen, masks = evidence.seen, evidence.masks
    movers = [node for node in evidence.nodes if is_float(node) and Meta(node).role is Role.MOVES]
    taken_apart: set[Node] = set()
    for node in reversed(movers):
        if any(user in taken_apart or user.target in Slice.targets | Indexed.targets for user in node.users):
            taken_apart.add(node)
    widths: dict[Node, int] = {}
    for node in movers:
        leaves = node in evidence.results.leaving and node not in evidence.as_integers
        if (widest := max((widths.get(source, 8) for source in Call.of(node).data), default=8)) >= 32:
            bits = widest if joins(node) or node.target not in Where.targets else 8
        elif joins(node) and (leaves or (node in taken_apart and node not in masks)):
            bits = _width_for(Call.of(node).data, seen, _ENOUGH_FOR_RESULTS_DB if leaves else _ENOUGH_INSIDE_DB)
        else:
            continue
        widths |= {node: bits} if bits > 8 else {}
    reason = "parts of very different sizes are joined"
    yield from demand(Need.WIDE_RESULT, widths, reason)
    yield from demand(Need.LONG_JOIN, (node for node, bits in widths.items() if bits == 32), reason)
    yield from demand(Need.NO_SCALE, (node for node, bits in widths.items() if bits == _FLOAT), reason)


def uneven_results(evidence: Evidence) -> Iterator[Demand]:
    """The outputs that need more than 8 bits because a layer, a gain or a sum gives their channels different ranges.

    Each comes with the values that lead to it from that operator.
    """
    widths: dict[Node, int] = {}
    for node, seen in evidence.float_outputs.items():
        chain = _moved(node)
        maker, channels = chain[-1], seen.channels
        is_arithmetic = maker.target in Arithmetic.targets and scalar_of(Arithmetic.of(maker).y) is None
        if not (is_arithmetic or maker.target in ChannelAffine.targets or weight_axis(maker) is not None):
            continue
        if channels is None or channels.count < _LEAST_COUNT or seen.has_nan or not 0 < seen.reach < AS_INFINITE:
            continue
        reaches = np.maximum(-channels.low, channels.high)
        quiet = float(np.quantile(reaches[reaches > 0], _QUIET_CHANNELS, method="lower"))
        if has_offsets(maker):
            swings = (channels.high - channels.low) / 2
            quiet = float(swings.min(initial=quiet, where=(swings > 0) & (swings * _UNEVEN_RATIO < reaches)))
        if quiet * _UNEVEN_RATIO < seen.reach:
            bits = _least_width(seen.reach, (quiet / _CREST) ** 2, _ENOUGH_FOR_RESULTS_DB)
            widths |= dict.fromkeys(chain, min(bits, 32)) if bits > 8 else {}
    reason = "an output's channels differ much in size"
    yield from demand(Need.WIDE_RESULT, widths, reason)
    yield from demand(Need.LONG_RESULT, (node for node, bits in widths.items() if bits == 32), reason)


def joined_offsets(evidence: Evidence) -> Iterator[Demand]:
    """The outputs that need 32 bits to join a layer's result, which barely leaves its offset, to far larger ones."""
    seen, found = evidence.seen, list[Node]()
    for chain in map(_moved, evidence.float_outputs):
        if (cat := Cat.match(chain[-1])) and all(part in seen for part in cat.parts):
            reach = max(seen[part].reach for part in cat.parts)
            for part in cat.parts:
                swing, makers = (seen[part].high - seen[part].low) / 2, _moved(part)
                is_shifted = makers[-1].target not in Pointwise.targets and has_offsets(makers[-1])
                if is_shifted and swing and _least_width(reach, (swing / _CREST) ** 2, _ENOUGH_FOR_RESULTS_DB) > 16:
                    found += *chain, *makers
    for need in Need.WIDE_RESULT, Need.LONG_RESULT:
        yield from demand(need, found, "a part of an output barely leaves its offset")


def rare_labels(evidence: Evidence) -> list[Demand]:
    """The probabilities that the model returns with channels that stay near zero, and what pools or moves them there.

    Such labels are told apart by their ranks, so they get 32 bits, which keep those down to about 1e-7.
    """
    found: set[Node] = set()
    for node, seen in evidence.float_outputs.items():
        chain = _moved(node, POOLS_LABELS)
        table = Pointwise.match(chain[-1])
        is_sigmoid = table is not None and table.expression.steps[-1][0] is aten.sigmoid.default
        is_probability = is_sigmoid or chain[-1].target in Softmax.targets
        if is_probability and size_of(chain[-1]) <= MOST_LABELS and seen.channels and seen.channels.high.min() < RARE:
            found.update(chain)
    return demand(Need.LONG_PROBABILITY, found, "some labels have probabilities near zero")


def _moved(node: Node, through: Collection[Operator] = ()) -> list[Node]:
    """The value, and those that it is a rearrangement of, or is made from by an operator in `through`."""
    chain = [node]
    while chain[-1].target in {*Reshape.targets, *Permute.targets, *through}:
        chain.append(source_of(chain[-1]))
    return chain


def _width_for(parts: Sequence[Node], seen: Mapping[Node, Statistics], enough_db: Mapping[int, float]) -> int:
    found = [_statistics(part, seen) for part in parts]
    known = [each for each in found if each is not None and each.reach > 0]
    reach = max((each.reach for each in known), default=0.0)
    if None in found or reach >= AS_INFINITE or any(each.has_nan for each in known):
        return 8
    power = min((each.power for each in known if each.reach * _LEAST_RATIO < reach), default=math.inf)
    return _least_width(reach, power, enough_db)


def _least_width(reach: float, power: float, enough_db: Mapping[int, float]) -> int:
    steps = {bits: 2 * reach * room / 2**bits for bits, room in _ROOM.items()}
    return next((bits for bits, step in steps.items() if 12 * power / step**2 >= 10 ** (enough_db[bits] / 10)), _FLOAT)


def _statistics(part: Node, seen: Mapping[Node, Statistics]) -> Statistics | None:
    if (constant := constant_of(part)) is None:
        return seen.get(part)
    (statistics := Statistics()).record(constant.detach())
    return statistics
