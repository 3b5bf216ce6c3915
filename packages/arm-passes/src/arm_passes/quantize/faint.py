"""Finds where 8 bits would drown a faint signal that matters, so that 16 are used there whatever the precision."""

import math
from collections.abc import Callable, Iterable, Iterator

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding, Role
from arm_passes.ir.graph import reachable
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import constant_of, variable_inputs
from arm_passes.ir.operators import Layer, Matmul, Softmax
from arm_passes.quantize.bounds import Bounds
from arm_passes.quantize.refinement import Refinement
from arm_passes.quantize.statistics import Statistics

_ENOUGH_DB, _ENOUGH_FOR_RESULTS_DB = 24.0, 30.0
_FAR_BELOW = 1 / 16
# The faint part of a spectrum is its lowest tenth, and a layer's noise should stay well under that.
_FAINT_SHARE, _MARGIN = 0.1, 8.0


def find_faint(bounds: Bounds, seen: Callable[[Node], Statistics | None], squared: Iterable[Node]) -> Refinement:
    """`squared` are the values that start a chain of powers. `seen` gives the statistics of a value's range anchor."""
    values, readers, fine_layers = set[Node](), set[Node](), set[Node]()
    for node in bounds.own_ranges():
        statistics = seen(node)
        assert statistics is not None
        sqnr_db = _faint_sqnr_db(node, statistics, bounds)
        if sqnr_db < _ENOUGH_DB and (users := [u for u in _readers(node) if not _takes_exponentials(u, node)]):
            readers.update(users)
            values.add(node)
        elif sqnr_db < _ENOUGH_FOR_RESULTS_DB and node in bounds.results.leaving:
            values.add(node)
    for value in squared:
        for node in _layers_behind(value):
            layer, result = Layer.of(node), seen(value)
            if result is not None and (operand := seen(layer.x)) is not None and bounds.holds(layer.x):
                by_operand, by_weights = _noises(layer, operand, bounds.encoding(layer.x, 8))
                tolerated = result.quantile(_FAINT_SHARE) / _MARGIN
                readers.update([node] if max(by_operand, by_weights) > tolerated else [])
                fine_layers.update([node] if by_weights > tolerated else [])
    return Refinement(frozenset(values), frozenset(readers), frozenset(fine_layers))


def _faint_sqnr_db(node: Node, seen: Statistics, bounds: Bounds) -> float:
    """What 8 bits leave of a quiet sample, a signal on a large offset, small probabilities or a result."""
    if seen.low == seen.high or node in bounds.masks:
        return math.inf
    results, quiet = bounds.results, seen.quiet_variance
    if not (quiet < seen.power * _FAR_BELOW or node in results.probabilities or node in results.leaving):
        return math.inf
    return 10 * math.log10(12 * max(quiet, 1e-60) / bounds.encoding(node, 8).scale ** 2)


def _readers(node: Node) -> Iterator[Node]:
    """Its users, and theirs where they only move it."""
    for value in reachable([node], lambda each: (user for user in each.users if Meta(user).role is Role.MOVES)):
        yield from (user for user in value.users if Meta(user).role is not Role.MOVES)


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
