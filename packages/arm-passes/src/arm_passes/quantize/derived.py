"""Stands in for calibration data where a model has scales of its own: works out every range from those scales.

Such a range always holds, but is wider than real values need. So it gets 16 bits, and is given up if too wide.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import HUGE
from arm_passes.ir.nodes import aten, constant_of, is_float, shape_of
from arm_passes.ir.operators import (
    Arithmetic,
    AveragePool,
    ChannelAffine,
    Clamp,
    Conv,
    FakeQuantize,
    Layer,
    Matmul,
    Norm,
    Pad,
    Reduction,
    Resize,
    Softmax,
    Sum,
)
from arm_passes.ir.pointwise import Pointwise
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.demands import Need, Refinement, demand
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import passes_on, users_through

_POINTS = 1 << 15
_SPARE_BITS = {True: 8.0, False: 3.0}
"""How many bits a range may waste, with 16-bit values and without."""


class _Bound(NamedTuple):
    """The range that a value cannot leave. `waste` estimates the bits by which it exceeds what real values need."""

    low: float
    high: float
    waste: float = 0.0


@dataclass(frozen=True)
class Derived:
    """A calibration whose ranges were worked out from a model's own scales."""

    calibration: Calibration
    bounded: frozenset[Node]
    """The values whose statistics no longer depend on any sample."""

    def wide(self, values: Sequence[Node]) -> Refinement:
        """Gives these values 16 bits, all the way to their readers."""
        readers = (user for user in users_through(values, passes_on) if user.op != "output" and not passes_on(user))
        reason = "without calibration data, a range is worked out from the model's scales"
        return Refinement.of(demand(Need.WIDE_RESULT, values, reason), demand(Need.WIDE_OPERANDS, readers, reason))


def derive(nodes: Sequence[Node], of_example: Calibration, has_16_bits: bool) -> Derived:
    """Keeps the example's statistics only for values that nothing bounds."""
    bounds: dict[Node, _Bound] = {}
    for node in filter(is_float, nodes):
        bound = _kept_by_quantizers(node) or _bound(node, bounds)
        if bound and bound.waste <= _SPARE_BITS[has_16_bits] and max(-bound.low, bound.high) < HUGE:
            bounds[node] = bound
    values = {node: _even(*bounds[node][:2]) if node in bounds else seen for node, seen in of_example.values.items()}
    probes = {node: _probed(node, bounds) or seen for node, seen in of_example.probes.items()}
    return Derived(Calibration(values=values, probes=probes), frozenset(bounds))


def _even(low: float, high: float) -> Statistics:
    statistics = Statistics()
    statistics.record(torch.linspace(low, high, _POINTS))
    return statistics


def _probed(node: Node, bounds: Mapping[Node, _Bound]) -> Statistics | None:
    """A softmax probes its rows' maxima, and a norm their deviations."""
    call = Call.of(node)
    if not isinstance(call, Softmax | Norm) or (x := bounds.get(call.x)) is None:
        return None
    if isinstance(call, Softmax):
        return _even(x.low, x.high)
    return _even(math.sqrt(call.epsilon), math.sqrt(max(-x.low, x.high) ** 2 + call.epsilon))


def _kept_by_quantizers(node: Node) -> _Bound | None:
    """Whatever lies beyond is clipped by each of the value's users."""
    spans = [grid.span for user in node.users if (grid := FakeQuantize.match(user))]
    return _spanning([end for span in spans for end in span], 0) if spans and len(spans) == len(node.users) else None


def _spanning(values: Sequence[float], waste: float) -> _Bound | None:
    return _Bound(min(values), max(values), waste) if all(map(math.isfinite, values)) else None


def _bound(node: Node, bounds: Mapping[Node, _Bound]) -> _Bound | None:
    if (constant := constant_of(node)) is not None:
        return _spanning([float(constant.min()), float(constant.max())], 0) if constant.numel() else None
    call = Call.of(node)
    if isinstance(call, FakeQuantize):
        return _Bound(*call.span)
    sources = [call.offsets, call.x, call.gains] if isinstance(call, ChannelAffine) else call.data
    if not sources or not all(source in bounds for source in sources):
        return None
    operands = [bounds[source] for source in sources]
    return _through(call, operands, max(each.waste for each in operands))


def _through(call: Call, operands: Sequence[_Bound], waste: float) -> _Bound | None:
    x, ends = operands[0], [end for each in operands for end in each[:2]]
    match call:
        case Clamp():
            return _spanning(np.clip(ends, *call.bounds).tolist(), waste)
        case Pad():
            return _spanning([*ends, call.fill], waste)
        case _ if call.copies:
            return _spanning(ends, waste)
        case Resize():
            return x
        case Sum():
            return _spanning([end * call.count for end in ends], waste + _averaged(call.count))
        case Reduction():
            return _spanning(ends, waste + _averaged(call.count))
        case AveragePool():
            count = math.prod(call.size)
            return _spanning([0, *(end * count / (call.divisor or count) for end in ends)], waste + _averaged(count))
        case Arithmetic() if call.target is aten.mul.Tensor:
            is_scaling = any(constant_of(source) is not None for source in call.data)
            return _spanning([a * b for a in x[:2] for b in operands[1][:2]], waste + (0 if is_scaling else 2))
        case Arithmetic():
            sign = 1 if call.target is aten.add.Tensor else -1
            return _spanning([a + sign * b for a in x[:2] for b in operands[1][:2]], waste + 0.5)
        case ChannelAffine():
            return _spanning([a + b * c for a in x[:2] for b in operands[1][:2] for c in operands[2][:2]], waste + 1)
        case Layer():
            return _of_layer(call, x)
        case Matmul():
            count = shape_of(call.x)[-1]
            return _spanning([a * b * count for a in x[:2] for b in operands[1][:2]], waste + 2 + _averaged(count))
        case Softmax():
            return _Bound(0, 1, math.log2(shape_of(call.x)[call.axis]) / 2)
        case Norm():
            reach = math.sqrt(shape_of(call.x)[-1])
            return _Bound(-reach, reach, max(math.log2(reach / 4), 0))
        case Pointwise() if not call.expression.is_steep:
            results = call.expression(np.linspace(x.low, x.high, _POINTS))
            return _spanning([float(results.min()), float(results.max())], waste + 1)
    return None


def _of_layer(layer: Layer, x: _Bound) -> _Bound | None:
    """The worst input has the sign of each weight. A real one adds its terms as independent values."""
    if layer.constants is None or (isinstance(layer, Conv) and layer.transposed):
        return None
    weight, bias = layer.constants
    rows, low, high = weight.detach().flatten(1), min(x.low, 0), max(x.high, 0)  # padding adds zeros
    above, below, offset = rows.clamp(min=0).sum(1), rows.clamp(max=0).sum(1), 0 if bias is None else bias
    ends = (above * low + below * high + offset).min(), (above * high + below * low + offset).max()
    excess = float((above - below).max()) / max(float(rows.norm(dim=1).max()), 1e-30)
    return _spanning([float(end) for end in ends], x.waste + math.log2(max(excess, 1)))


def _averaged(count: int) -> float:
    """The mean of independent values shrinks as the root of their number."""
    return math.log2(max(count, 1)) / 2
