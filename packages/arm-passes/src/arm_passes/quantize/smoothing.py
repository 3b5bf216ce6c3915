"""SmoothQuant: a layer's input gets finer scales in its channels of small range, and the layer's weights absorb them.

The factors cost nothing where the input's producer rescales by channel anyway.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.ir.nodes import aten, data_of, shape_of, sole_user
from arm_passes.ir.operators import Cat, ChannelAffine, Clamp, Layer
from arm_passes.ir.pointwise import Pointwise
from arm_passes.ir.quantiles import median, quantile
from arm_passes.quantize import ranges
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.statistics import Channels
from arm_passes.quantize.structure import weight_axis
from arm_passes.quantize.widths import Widths

# SmoothQuant's alpha. One half splits a channel's imbalance evenly between activations and weights.
_STRENGTH = 0.5
_LEAST_RATIO = 1 / 256
# A channel's range means little until this many of its values have been seen.
_LEAST_COUNT = 128
_ROOM = 3.0
_ORDINARY_CHANNELS = 0.5
_RECTIFIED = 1 / 8
_GATE_TOLERANCE = 1e-4
# Smoothing is worth an operation of its own where one scale leaves under the first figure, and it gains the second.
_COARSE_DB, _WORTHWHILE_DB = 27.0, 4.0


class Smoothing:
    """Chooses a scale for each channel of the values that layers read. `strengths` replace the usual alpha."""

    def __init__(
        self,
        calibration: Calibration,
        per_tensor: Callable[[Node, int], Encoding],
        enabled: bool,
        strengths: Mapping[Node, float],
    ) -> None:
        self._seen = calibration.values if enabled else {}
        self._per_tensor, self._strengths = per_tensor, strengths

    def at_producers(self, node: Node, widths: Widths) -> dict[Node, Encoding]:
        """Per-channel encodings for the node and its producers, if all of those and all its users can take them."""
        encoding = self.smoothed(node, widths.of(node))
        readers = [
            weight_axis(user) == encoding.axis and widths.operand_bits(user) == encoding.bits for user in node.users
        ]
        return (self.trace(node, encoding) or {}) if encoding.factors and all(readers) else {}

    def through_gate(self, node: Node, widths: Widths) -> dict[Node, Encoding]:
        """Per-channel encodings for an activation and for the layer before it, if they can have them.

        One table cannot serve channels of different scales. But x times a gate of x, which is what SiLU, hardswish
        and GELU are, has the scales of x.
        """
        table, encoding = Pointwise.of(node), self.smoothed(node, 16, _STRENGTH, floor=False)
        is_own = sole_user(table.x) is node and table.x in self._seen and weight_axis(table.x) == encoding.axis
        readers = [weight_axis(user) == encoding.axis and widths.operand_bits(user) == 16 for user in node.users]
        if not (encoding.factors and is_own and all(readers) and table.expression.is_gated):
            return {}
        # Every channel must reach down to where the function is flat.
        seen = self._seen[table.x]
        flat_below = max(ranges.active_span(table.expression, seen, _GATE_TOLERANCE)[0], 2 * min(seen.low, 0.0))
        scale = max(encoding.scale, -flat_below / 2**15)
        factors = np.maximum(encoding.factors, -flat_below / 2**15 / scale)
        return dict.fromkeys((node, table.x), replace(encoding, scale=scale, factors=tuple(factors.tolist())))

    def trace(self, node: Node, encoding: Encoding) -> dict[Node, Encoding] | None:
        """The encodings that make `node` come out in `encoding` with no extra operation, or None."""
        assert encoding.factors is not None
        if node.target is not aten.mul.Tensor or encoding.bits != 16:
            return _trace(node, encoding)
        # A gated unit's product has the factors of its ungated operand.
        for x in node.all_input_nodes:
            is_own = sole_user(x) is node and shape_of(x) == shape_of(node) and len(node.all_input_nodes) == 2
            if is_own and weight_axis(x) == encoding.axis and x in self._seen:
                scale = self._per_tensor(x, 16).scale / min(encoding.factors)
                return {node: encoding, x: replace(encoding, scale=scale)}
        return None

    def narrowed(self, node: Node, user: Node) -> Encoding:
        """The 8-bit encoding of a 16-bit value. Converting it takes an operation anyway, so smoothing is free."""
        encoding = self.smoothed(node, 8)
        return encoding if encoding.axis == weight_axis(user) else self._per_tensor(node, 8)

    def worth_widening(self, nodes: Iterable[Node]) -> set[Node]:
        """The values whose outlier channels ruin one 8-bit scale. They are made in 16 bits, then smoothed."""
        found = set()
        for node in nodes:
            if (encoding := self.smoothed(node, 8)).factors and _trace(node, encoding) is None:
                plain = ranges.sqnr_db(self._seen[node], self._per_tensor(node, 8))
                gain = ranges.sqnr_db(self._seen[node], encoding) - plain
                if min(plain, self._after_weights(node)) < _COARSE_DB and gain > _WORTHWHILE_DB:
                    found.add(node)
        return found

    def _after_weights(self, node: Node) -> float:
        """Roughly the SQNR that one 8-bit scale leaves the next layer, whose weights may ignore the outliers."""
        channels, step = self._seen[node].channels, self._per_tensor(node, 8).scale
        weight = next(data_of(Layer.of(user).weight) for user in node.users if weight_axis(user) is not None)
        if channels is None or weight.shape[1] != len(channels.low):
            return math.inf
        gains = weight.detach().transpose(0, 1).flatten(1).square().sum(1).double().numpy()
        deviations = np.maximum(-channels.low, channels.high) / 4
        return 10 * math.log10(max(gains @ deviations**2, 1e-60) / max(gains.sum() * step**2 / 12, 1e-60))

    def smoothed(self, node: Node, bits: int, strength: float | None = None, floor: bool = True) -> Encoding:
        """A value with a strength of its own has outliers that matter, so none that calibration saw is clipped."""
        encoding, strength = self._per_tensor(node, bits), self._strengths.get(node) if strength is None else strength
        channels = self._seen[node].channels if node in self._seen else None
        if channels is None or channels.count < _LEAST_COUNT or len(channels.low) == 1 or strength == 0:
            return encoding
        limits = self._per_tensor(node, 16) if strength else encoding
        least = limits.low - limits.scale / 2  # rounding the zero point can cut off a GELU's negative part
        most, seen = limits.high, self._seen[node]
        if strength and bits == 8:
            # The loudest channel sets the step of all, so it gets the room of the whole value, and not a channel's.
            room = ranges.room_for_count(seen) * ranges.stretch_of(seen)
            least, most = max(least, min(seen.low, 0.0) * room), min(most, max(seen.high, 0.0) * room)
        low, high = (np.clip(ends, least, most) for ends in _likely_ends(channels, seen.samples))
        reach = np.maximum(-low, high)
        # A unit that seldom fires may have been quiet by chance.
        least_reach = quantile(reach, _ORDINARY_CHANNELS) if strength and floor else reach.max() * _LEAST_RATIO
        factors = np.clip(np.maximum(reach, least_reach) / max(reach.max(), 1e-30), 1e-6, 1.0) ** (
            strength or _STRENGTH
        )
        if bits == 8:
            encoding = Encoding.covering((low / factors).min(), (high / factors).max(), 8)
        return replace(encoding, factors=tuple(factors.tolist()), axis=channels.axis)


def _likely_ends(channels: Channels, samples: int) -> tuple[Floats, Floats]:
    """How low and how high each channel may go on samples that calibration did not see.

    A finer scale is for a channel that is always small. One that is quiet in most samples and louder in a few detects
    something, and is as loud as any other where it finds more of that.
    """
    room = 1 + _ROOM / math.log(channels.count)
    low, high = channels.low * room, channels.high * room
    ends = np.maximum([-channels.low, channels.high], 0)
    variations = np.maximum(ends * samples / np.maximum(channels.peaks, 1e-30), 1.0) ** ranges.doubt_after(samples)
    below, above = ends * room * variations
    if -low.min() < high.max() * _RECTIFIED:  # a unit that never fired may do so at full strength
        above = np.where(ends[1] > 0, above, np.inf)
        above = np.maximum(above, median(np.minimum(above, high.max())))
    return np.maximum(-below, min(low.min(), 0.0)), np.minimum(above, max(high.max(), 0.0))


def _trace(node: Node, encoding: Encoding) -> dict[Node, Encoding] | None:
    """The encodings that make `node` come out in `encoding` with no extra operation, or None."""
    assert encoding.factors is not None
    call, axis = Call.of(node), encoding.axis
    if weight_axis(node) == axis or (isinstance(call, ChannelAffine) and shape_of(call.gains)[axis] > 1):
        return {node: encoding}
    # Saturation does the work of an upper bound above the encoding's own, in every channel.
    if isinstance(call, Clamp) and call.low == 0 and call.bounds[1] > encoding.high - encoding.scale / 2:
        parts = [(call.x, encoding)]
    elif isinstance(call, Cat) and call.axis == axis:
        ends = np.cumsum([0, *(shape_of(part)[axis] for part in call.parts)])
        shares = [replace(encoding, factors=encoding.factors[a:b]) for a, b in pairwise(ends)]
        parts = list(zip(call.parts, shares, strict=True))
    else:
        return None
    found = {node: encoding}
    for part, share in parts:
        traced = _trace(part, share) if sole_user(part) is node and part not in found else None
        if traced is None:
            return None
        found |= traced
    return found
