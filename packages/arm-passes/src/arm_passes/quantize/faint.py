"""Finds where 8 bits would drown a faint signal that matters, so that 16 are used there whatever the precision."""

import math
from collections.abc import Iterator

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding, Role
from arm_passes.ir.graph import reachable
from arm_passes.ir.nodes import constant_of, variable_inputs
from arm_passes.ir.operators import Layer, Matmul, Softmax
from arm_passes.quantize.bounds import Bounds
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import RangeEvidence
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import only_moves, users_through

# What 8 bits must leave of a value's quietest sample: inside the model, and where no later layer averages the noise.
_ENOUGH_DB, _ENOUGH_FOR_RESULTS_DB = 24.0, 30.0
_FAR_BELOW = 1 / 16  # a sample with more of the mean power than this is not faint
# The faint part of a spectrum is its lowest tenth, and a layer's noise should stay well under that.
_FAINT_SHARE, _MARGIN = 0.1, 8.0


def faint_values(ranged: RangeEvidence) -> Iterator[Demand]:
    """The values with quiet samples, a large offset or small probabilities, and the operators that read them."""
    bounds, reason = ranged.bounds, "8 bits would drown a faint signal"
    for node in bounds.own_ranges():
        sqnr_db = _faint_sqnr_db(node, ranged.evidence.seen[node], bounds)
        if sqnr_db < _ENOUGH_DB and (readers := _readers(node)):
            yield Demand(node, Need.WIDE_RESULT, reason)
            yield from demand(Need.WIDE_OPERANDS, readers, reason)
        elif sqnr_db < _ENOUGH_FOR_RESULTS_DB and node in bounds.results.leaving:
            yield Demand(node, Need.WIDE_RESULT, reason)


def faint_spectra(ranged: RangeEvidence) -> Iterator[Demand]:
    """The layers before a chain of powers, or of floats, whose noise would drown their results' faint part."""
    bounds, reason = ranged.bounds, "8 bits would drown the faint part of a spectrum"
    powers = ranged.evidence.demands.needing(Need.LONG_POWER)
    starts = [x for node in powers for x in Call.of(node).data if x not in powers]
    for value in (*starts, *bounds.float_chain_operands()):
        for node in _layers_behind(value):
            layer, result = Layer.of(node), bounds.seen_at_anchor(value)
            if result is None or (operand := bounds.seen_at_anchor(layer.x)) is None or not bounds.holds(layer.x):
                continue
            by_operand, by_weights = _noises(layer, operand, bounds.encoding(layer.x, 8))
            tolerated = result.quantile(_FAINT_SHARE) / _MARGIN
            if max(by_operand, by_weights) > tolerated:
                yield Demand(node, Need.WIDE_OPERANDS, reason)
            if by_weights > tolerated:
                yield Demand(node, Need.FINE_WEIGHTS, reason)


def _faint_sqnr_db(node: Node, seen: Statistics, bounds: Bounds) -> float:
    """What 8 bits leave of a quiet sample, a signal on a large offset, small probabilities or a result."""
    if seen.low == seen.high or node in bounds.masks:
        return math.inf
    results, quiet = bounds.results, seen.quiet_variance
    if not (quiet < seen.power * _FAR_BELOW or node in results.probabilities or node in results.leaving):
        return math.inf
    return 10 * math.log10(12 * max(quiet, 1e-60) / bounds.encoding(node, 8).scale ** 2)


def _readers(node: Node) -> list[Node]:
    """What gets the value rounded, perhaps after it is moved."""
    users = users_through([node], only_moves)
    return [user for user in users if not only_moves(user) and not _takes_exponentials(user, node)]


def _takes_exponentials(user: Node, node: Node) -> bool:
    """Attention multiplies before it divides, so the probabilities themselves are never rounded."""
    softmax, matmul = Softmax.match(node), Matmul.match(user)
    return softmax is not None and matmul is not None and softmax.axis == 2 and matmul.x is node


def _layers_behind(node: Node) -> Iterator[Node]:
    """Those that make the value, but for moving it, adding and fixed factors."""

    def sources(value: Node) -> list[Node]:
        call, inputs = Call.of(value), list(variable_inputs(value))
        return inputs if call.role is Role.MOVES or (call.is_pointwise and len(inputs) == 1) else []

    for value in reachable([node], sources):
        if (layer := Layer.match(value)) and layer.constants is not None and layer.weight_scales is None:
            yield value


def _noises(layer: Layer, operand: Statistics, encoding: Encoding) -> tuple[float, float]:
    """The deviation of a typical result that comes from 8-bit operands, and that from 8-bit weights."""
    weight = constant_of(layer.weight)
    assert weight is not None
    rows = weight.detach().flatten(1)
    by_weights = rows.abs().amax(1).median() / 127 * math.sqrt(rows.shape[1] * operand.power / 12)
    return float(rows.norm(dim=1).median()) * encoding.scale / math.sqrt(12), float(by_weights)
