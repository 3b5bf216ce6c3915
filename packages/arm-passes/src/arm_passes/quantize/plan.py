"""The encoding of every float value in a program."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch.fx import Node

from arm_passes.forms.pointwise import function_of, pointwise
from arm_passes.lowering.arguments import float_arg, is_float, node_arg, scalar_of, sole_user
from arm_passes.lowering.rule import Rule
from arm_passes.program import Operator, Program, constant_of, outputs_of, placeholders_of
from arm_passes.quantize import ranges
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.config import QuantizationConfig
from arm_passes.quantize.encoding import Encoding, Floats
from arm_passes.quantize.given import FAKE_QUANTIZE, given_bits, given_encoding, given_source, is_left_in_float
from arm_passes.quantize.ranges import EVERYTHING, Span
from arm_passes.quantize.smoothing import Smoothing
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import all_nodes, keeper_of
from arm_passes.quantize.widths import Widths

aten = torch.ops.aten

# exp(-12) is less than half a step of a 16-bit probability.
_SOFTMAX_DEPTH = 12.0
_LARGEST = 1e30


class Plan:
    """Decides from last node to first, so that each value is made in the encoding that its users need."""

    def __init__(
        self,
        program: Program,
        calibration: Calibration,
        config: QuantizationConfig,
        rules: Mapping[Operator, Rule],
        kernel_bits: int,
    ) -> None:
        self.config = config
        self.calibration = calibration
        nodes = list(all_nodes(program.module))
        self._prequantized = any(node.target is FAKE_QUANTIZE for node in nodes)
        self._anchors: dict[Node, Node] = {}
        self._bounds: dict[Node, Span] = {}
        self._chosen: dict[tuple[Node, int], Encoding] = {}
        self._fixed: dict[Node, Encoding] = {}
        for node in filter(is_float, reversed(nodes)):
            keeper = keeper_of(node, rules)
            self._anchors[node] = node if keeper is None else self._anchors[keeper]
            if keeper is None and node in calibration.values:
                self._bounds[node] = self._bounds_of(node)

        self._smoothing = Smoothing(calibration, self._per_tensor, enabled=not self._prequantized)
        coarse = self._smoothing.worth_an_operation(filter(self.covers, self._bounds)) if kernel_bits == 16 else set()
        self.widths = Widths(program, config, rules, kernel_bits, coarse)
        self._kernel_bits = kernel_bits
        self._share_state(program)
        for node in filter(self.covers, self._bounds):
            if node not in self._fixed:
                self._fixed |= self._smoothing.at_producers(node, self.widths)

    def covers(self, node: Node) -> bool:
        """Whether the value has an encoding: calibration reached it, and found it finite where it matters."""
        anchor = self._anchors.get(node)
        if anchor is None or anchor not in self._bounds:
            return False
        seen, (low, high) = self.calibration.values[anchor], self._bounds[anchor]
        return not seen.has_nan and max(-max(seen.low, low), min(seen.high, high)) < _LARGEST and seen.count > 0

    def float_reason(self, node: Node) -> str | None:
        """Why the node is not quantized, if it is not."""
        if self.config.override_of(node) == "float":
            return "left in float by an override"
        if self._prequantized and is_left_in_float(node):
            return "the model's own quantization left it in float"
        values = [value for value in (node, *node.all_input_nodes) if is_float(value) and value.op != "get_attr"]
        if not all(map(self.covers, values)):
            return "calibration found no finite range for its values"
        return None

    def encoding(self, node: Node, bits: int | None = None) -> Encoding:
        """What the producer should emit; with `bits`, what a user of that width should convert it to."""
        planned = self._fixed.get(node) or self._fixed.get(self._anchors[node])
        if planned is not None and bits in (None, planned.bits):
            return planned
        return self._per_tensor(node, bits or self.widths.of(node))

    def operand_bits(self, node: Node, user: Node) -> int:
        """How wide a product reads `node`."""
        given = given_source(node) if self._prequantized else None
        return self.widths.operand_bits(user) if given is None else min(given_bits(given), self._kernel_bits)

    def guessed(self) -> list[Node]:
        """The values whose ranges come from calibration rather than from the model's own quantization."""
        return [node for node in self._bounds if node.op == "call_function" and given_source(node) is None]

    def product_operand(self, node: Node, user: Node, produced: Encoding) -> Encoding:
        """The encoding in which a product with constant weights reads `node`."""
        bits = self.operand_bits(node, user)
        if produced.bits == bits:
            return produced
        if produced.bits < bits:
            return replace(produced, bits=16, scale=produced.scale / 128, zero_point=0)
        return self._smoothing.narrowed(node, user) if self._kernel_bits == 16 else self._per_tensor(node, bits)

    def seen(self, node: Node) -> Statistics | None:
        return self.calibration.values.get(node)

    def channel_means(self, node: Node, axis: int) -> Floats | None:
        seen = self.seen(node)
        channels = seen.channels if seen is not None else None
        return channels.means if channels is not None and channels.axis == axis else None

    def spanning(self, nodes: list[Node], bits: int) -> Encoding:
        """One encoding for values that take each other's place: those of branches, loops and state."""
        spans = [self._span(node, bits) for node in nodes]
        return Encoding.covering(min(low for low, _ in spans), max(high for _, high in spans), bits)

    def _span(self, node: Node, bits: int) -> Span:
        if (constant := constant_of(node)) is not None:
            return float(constant.min()), float(constant.max())
        if not self.covers(node):
            return 0.0, 0.0
        encoding = self._per_tensor(node, bits)
        return max(encoding.low, -encoding.high) if bits == 16 else encoding.low, encoding.high

    def _per_tensor(self, node: Node, bits: int) -> Encoding:
        anchor = self._anchors[node]
        if (anchor, bits) not in self._chosen:
            given, seen = given_source(anchor) if self._prequantized else None, self.calibration.values[anchor]
            self._chosen[anchor, bits] = (
                given_encoding(given, bits) if given else ranges.choose_encoding(seen, bits, self._bounds[anchor])
            )
        return self._chosen[anchor, bits]

    def _share_state(self, program: Program) -> None:
        """A state keeps one encoding, so that what is not rewritten never drifts."""
        count = len(program.states)
        olds, news = placeholders_of(program.module)[::-1][:count], outputs_of(program.module)[::-1][:count]
        for old, new in zip(olds, news, strict=True):
            if self.covers(old) and self.covers(new):
                shared = self.spanning([old, new], max(self.widths.of(old), self.widths.of(new)))
                self._fixed |= {old: shared, new: shared}

    def _bounds_of(self, node: Node) -> Span:
        """What the value can take, cut to what its only user can tell apart."""
        seen = self.calibration.values
        low, high = EVERYTHING
        if node.target is aten.clamp.default:
            low, high = float_arg(node, 1, low), float_arg(node, 2, high)
        elif node.target is aten._softmax.default:
            low, high = 0.0, 1.0
        elif node.target is pointwise and (source := seen.get(node_arg(node))) is not None:
            low, high = ranges.image_span(function_of(node), source)
        floor, ceiling = self._told_apart(node, seen[node])
        low, high = max(low, floor), min(high, ceiling)
        return min(low, high, 0.0), max(low, high, 0.0)

    def _told_apart(self, node: Node, seen: Statistics) -> Span:
        user = sole_user(node)
        if user is not None and user.target is pointwise and user in self._bounds and self.covers(user):
            return ranges.active_span(function_of(user), seen, tolerance=self._per_tensor(user, 8).scale / 16)
        return min((self._floor_for(user, node) for user in node.users), default=-math.inf), math.inf

    def _floor_for(self, user: Node, node: Node) -> float:
        """Below this, the value is a mask: a softmax further on gives it no weight, however far below it is."""
        if user.target is aten._softmax.default and user in self.calibration.probes:
            least_maximum = self.calibration.probes[user].low
            return least_maximum - _SOFTMAX_DEPTH - abs(least_maximum) / 2
        floor = self._bounds.get(self._anchors.get(user, user), EVERYTHING)[0]
        if floor == -math.inf:
            return floor
        if user.target in _PASS_MASKS_ON:
            return floor
        if user.target is aten.mul.Tensor and (factor := scalar_of(user.args[1])) is not None and factor > 0:
            return floor / factor
        if user.target is aten.add.Tensor:
            other = node_arg(user, int(user.args[0] is node))
            constant, seen = constant_of(other), self.calibration.values.get(other)
            high = float(constant.max()) if constant is not None else seen.high if seen is not None else math.inf
            return floor - 2 * max(high, 0.0)
        return -math.inf


_PASS_MASKS_ON = (aten.reshape.default, aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.where.self)
