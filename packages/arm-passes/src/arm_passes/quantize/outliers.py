"""Spends bits on the few operands whose outliers cause much of a model's noise.

Each operand of a layer or a matmul has a few possible treatments. Their noise at the results is predicted from the
measured sensitivity, and their time from their size. The best bargains are taken, as long as they are bargains.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch.fx import Node

from arm_passes.ir.encoding import Encoding, Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import data_of, shape_of, size_of
from arm_passes.ir.operators import Layer, Matmul, Softmax
from arm_passes.quantize.demands import Demand, Need, Refinement
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.sensitivity import Sensitivity
from arm_passes.quantize.structure import passes_on
from arm_passes.quantize.timing import PER_ELEMENT, time_of
from tosa_spec import Device

# Treatments stop at the first prediction; under the second, dearer ones are taken. Real results are up to 3 dB lower.
_ENOUGH_DB, _POOR_DB = 28.5, 23.0
# One percent more time must remove this many percent of the noise.
_BARGAIN, _BARGAIN_IF_POOR = 2.0, 0.5
_STRENGTHS = (0.25, 0.5, 0.75)
_GPTQ_GAIN = 0.5  # the share of the weights' noise that GPTQ is taken to leave
_REASON = "outliers cause much of the noise"


@dataclass(frozen=True)
class _Treatment:
    """One way to read an operand, with the noise that it leaves and the time that it adds."""

    noise: float
    time: float = 0.0
    change: Refinement = field(default_factory=Refinement)


def treat_outliers(plan: Plan, nodes: Sequence[Node], sensitivity: Sensitivity, device: Device) -> Refinement:
    """What to change in `plan`, which has no such treatment yet."""
    # Treatments are bought with a share of the time. Faster products must not make the result less accurate.
    model = _NoiseModel(plan, sensitivity, replace(device, has_runtime_weights=False))
    sites = [*filter(None, map(model.at_layers, nodes)), *filter(None, map(model.at_matmul, nodes))]
    chosen = [min((each for each in site if not each.time), key=lambda each: each.noise) for site in sites]
    elsewhere = sum(model.rounding_noise(node) for node in nodes if node not in model.counted)
    time = sum(map(model.time_of, nodes))
    while (noise := elsewhere + sum(each.noise for each in chosen)) > 10 ** (-_ENOUGH_DB / 10):
        offers = (
            ((old.noise - new.noise) / (new.time - old.time), place, new)
            for place, old in enumerate(chosen)
            for new in sites[place]
            if new.time > old.time
        )
        gain, place, new = max(offers, key=lambda offer: offer[0], default=(0.0, 0, None))
        bargain = _BARGAIN_IF_POOR if noise > 10 ** (-_POOR_DB / 10) else _BARGAIN
        if new is None or gain < bargain * noise / time:
            break
        time, chosen[place] = time + new.time - chosen[place].time, new
    return sum((each.change for each in chosen), Refinement())


def _change(need: Need, *nodes: Node, amount: float = 0.0) -> Refinement:
    return Refinement.of(Demand(node, need, _REASON, amount) for node in nodes)


class _NoiseModel:
    """Predicts the noise at the results, and the time, of each treatment."""

    def __init__(self, plan: Plan, sensitivity: Sensitivity, device: Device) -> None:
        self._plan, self._sensitivity, self._device = plan, sensitivity, device
        self.counted: set[Node] = set()
        """The values whose rounding belongs to an operand's treatments."""

    def rounding_noise(self, node: Node) -> float:
        """That of making the value. A softmax before a matmul is never rounded itself."""
        plan = self._plan
        if not self._has_encoding(node) or passes_on(node) or node in plan.extended or node.target in Softmax.targets:
            return 0.0
        return self._sensitivity.values.get(node, 0.0) * float(np.square(plan.encoding(node).scales).mean()) / 12

    def time_of(self, node: Node, width: int = 1) -> float:
        return time_of(node, self._device, width)

    def at_layers(self, node: Node) -> list[_Treatment]:
        """The treatments of a value that layers read: a strength of SmoothQuant, 16 bits, and 15-bit weights."""
        plan, layers = self._plan, [user for user in node.users if user in self._sensitivity.layers]
        if not layers or not self._has_encoding(node) or not all(self._is_open(layer, node) for layer in layers):
            return []
        found = []
        for encoding, operand in self._operand_forms(node, layers):
            by_weights = {layer: self._weight_noise(layer, encoding) for layer in layers}
            found.append(replace(operand, noise=operand.noise + sum(by_weights.values())))
            for layer in sorted(layers, key=by_weights.__getitem__, reverse=True):
                if plan.config.weight_bits_of(layer) == 8:
                    again = self.time_of(layer, encoding.bits // 8) + size_of(layer) * PER_ELEMENT
                    last, fine = found[-1], _change(Need.FINE_WEIGHTS, layer)
                    found.append(_Treatment(last.noise - by_weights[layer], last.time + again, last.change + fine))
        return found

    def _operand_forms(self, node: Node, layers: Sequence[Node]) -> Iterator[tuple[Encoding, _Treatment]]:
        """The encodings in which the layers can read the value, with the noise of all but their weights."""
        plan, is_private = self._plan, len(layers) == len(node.users)
        produced, (made_noise, made_time, wide) = plan.encoding(node), self._upstream(node)
        is_wide, reads_wide = produced.bits == 16, plan.operand_bits(node, layers[0]) == 16
        if is_wide and is_private:
            made_noise = self.rounding_noise(node)
            self.counted.add(node)
        present = plan.layer_operand(node, layers[0], produced)
        yield present, _Treatment(made_noise + self._read_noise(layers, present) * (produced != present))
        for strength in () if reads_wide else _STRENGTHS:
            encoding = plan.smoothing.smoothed(node, 8, strength)
            if encoding.factors and encoding.axis == Layer.of(layers[0]).axis:
                noise, change = self._read_noise(layers, encoding), _change(Need.SMOOTHING, node, amount=strength)
                if is_wide or produced.factors:
                    yield encoding, _Treatment(noise + made_noise * is_wide, 0.0, change)
                else:
                    yield encoding, _Treatment(noise, made_time + size_of(node) * PER_ELEMENT, change + wide)
        time = (
            0 if reads_wide else 1 + made_time + sum(self.time_of(layer, 2) - self.time_of(layer) for layer in layers)
        )
        for strength in (0.0, *_STRENGTHS):
            encoding = plan.smoothing.smoothed(node, 16, strength)
            if not encoding.factors or (is_private and plan.smoothing.trace(node, encoding)):
                change = wide + _change(Need.WIDE_OPERANDS, *layers) + _change(Need.SMOOTHING, node, amount=strength)
                yield encoding, _Treatment(self._read_noise(layers, encoding), time, change)

    def at_matmul(self, node: Node) -> list[_Treatment]:
        plan, matmul = self._plan, Matmul.match(node)
        operands = [] if matmul is None else [x for x in matmul.data if self._has_encoding(x)]
        if not operands or plan.config.override_of(node) or plan.widths.operand_bits(node) == 16:
            return []
        present = _Treatment(self._sensitivity.attention.get(node, 0.0))
        widest = _Treatment(0.0, self.time_of(node, 2) - self.time_of(node))
        for x in operands:
            if x.target not in Softmax.targets:
                noise, time, _ = self._upstream(x)
                if plan.encoding(x).bits == 16:
                    noise += self._sensitivity.factors[node, x] * plan.encoding(x, 8).scale ** 2 / 12
                present, widest = (
                    replace(present, noise=present.noise + noise),
                    replace(widest, time=widest.time + time),
                )
        return [present, replace(widest, change=_change(Need.WIDE_OPERANDS, node))]

    def _has_encoding(self, node: Node) -> bool:
        return node.op != "get_attr" and self._plan.covers(node)

    def _is_open(self, node: Node, operand: Node) -> bool:
        """Whether the layer reads the operand along its channels, and the user has left its widths to us."""
        layer = Layer.of(node)
        is_dense = shape_of(layer.weight)[1] == shape_of(operand)[layer.axis]
        return layer.x is operand and is_dense and self._plan.covers(node) and not self._plan.config.override_of(node)

    def _upstream(self, node: Node) -> tuple[float, float, Refinement]:
        """The noise of the 8-bit values that would be widened with this one, the time for that, and the change."""
        narrow = [each for each in self._narrow_before(node) if each not in self.counted]
        self.counted.update(narrow)
        time = sum(size_of(each) for each in narrow if not passes_on(each)) * PER_ELEMENT / 2
        return sum(map(self.rounding_noise, narrow)), time, _change(Need.WIDE_RESULT, node)

    def _narrow_before(self, node: Node) -> Iterator[Node]:
        pending, met = [node], {node}
        while pending:
            node = pending.pop()
            if self._has_encoding(node) and self._plan.encoding(node).bits == 8:
                yield node
                if Meta(node).role is not Role.MULTIPLIES:
                    pending += [source for source in node.all_input_nodes if source not in met]
                    met.update(pending)

    def _read_noise(self, layers: Sequence[Node], encoding: Encoding) -> float:
        by_channel = sum(self._sensitivity.layers[layer].operand for layer in layers)
        return float(np.sum(by_channel * np.square(encoding.scales))) / 12

    def _weight_noise(self, node: Node, operand: Encoding) -> float:
        found, weight = self._sensitivity.layers[node], data_of(Layer.of(node).weight).detach()
        factors, taps = np.array(operand.factors or 1.0), math.prod(weight.shape[2:])
        largest = weight.reshape(*weight.shape[:2], taps).mul(torch.from_numpy(factors).float().reshape(-1, 1)).abs_()
        steps = largest.amax((1, 2)).numpy() / ((1 << (self._plan.config.weight_bits_of(node) - 1)) - 1)
        return _GPTQ_GAIN * taps * float(found.result @ np.square(steps) * np.sum(found.variances / factors**2)) / 12
