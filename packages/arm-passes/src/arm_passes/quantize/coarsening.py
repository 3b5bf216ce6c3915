"""Coarser steps for weights that will be entropy-coded, chosen by the error that each costs for the bytes it saves.

Doubling a layer's step saves one bit for each weight, and makes four times the noise. So the total noise is least when
every weight adds the same amount, which is reverse water-filling. That amount is the one thing to search for.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.graph import all_nodes
from arm_passes.ir.nodes import data_of, size_of
from arm_passes.ir.operators import Layer
from arm_passes.ir.program import Program
from arm_passes.quantize.gptq import covariance_key
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.weight_noise import Perturbation, noise_from_weights
from arm_passes.quantize.weights import in_input_steps, quantize_filter, root_mean_squares

# A step is given as its coarseness: its ratio to the root mean square of an output's weights.
_PROBED = 0.2
_COARSEST = 1.5  # beyond this, most weights round to zero and their errors are no longer noise
_SAMPLED_WEIGHTS = 1 << 15


@dataclass(frozen=True)
class _Weights:
    """One tensor. `sample` and the 8-bit steps in `finest` are in units of each output's root mean square."""

    count: int
    sample: Tensor
    finest: Tensor

    def entropy_bytes(self, coarseness: float) -> float:
        integers = (self.sample / self.finest.clamp(min=coarseness)).round().long()
        shares = torch.bincount((integers - integers.min()).flatten()) / integers.numel()
        return self.count * float(torch.special.entr(shares).sum()) / math.log(2) / 8


class WeightSteps:
    """The best steps at each `level`, from 0 for 8-bit weights to `top` for the coarsest. A level is about one bit."""

    def __init__(self, program: Program, plan: Plan, samples: Sequence[Sequence[Tensor]]) -> None:
        layers = _adjustable_layers(program, plan)
        self._weights = {weight: _sampled(nodes[0], plan) for weight, nodes in layers.items()}
        probes = {node: _rounding_error(node, plan) for nodes in layers.values() for node in nodes}
        measured = noise_from_weights(program, probes, samples)
        # A layer that no gradient reaches may still matter, as before an argmax.
        typical = statistics.median([noise for noise in measured.values() if noise] or [1.0])
        shares = {w: math.sqrt(each.count / (measured.get(w) or typical)) for w, each in self._weights.items()}
        unit = min((float(self._weights[w].finest.median()) / share for w, share in shares.items()), default=1.0)
        self._at_level_zero = {weight: share * unit for weight, share in shares.items()}
        self.top = math.log2(_COARSEST / min(self._at_level_zero.values(), default=_COARSEST))
        self.channels = sum(len(data_of(weight)) for weight in layers)
        """The output channels of the layers whose steps are chosen here."""

    def at(self, level: float) -> Mapping[Node, float]:
        """The coarseness of each tensor of weights that is coarser than with 8 bits."""
        wanted = {weight: min(start * 2**level, _COARSEST) for weight, start in self._at_level_zero.items()}
        return {w: step for w, step in wanted.items() if level > 0 and step > self._weights[w].finest.median()}

    def entropy_bytes(self, level: float) -> float:
        """What an ideal entropy coder would make of those weights."""
        steps = self.at(level)
        return sum(weights.entropy_bytes(steps.get(weight, 0.0)) for weight, weights in self._weights.items())

    def bits(self, level: float) -> float:
        """Their entropy for each weight."""
        return 8 * self.entropy_bytes(level) / max(sum(weights.count for weights in self._weights.values()), 1)


def entropy_with_8_bits(program: Program, plan: Plan) -> float:
    """In bytes, of the weights whose steps can be chosen."""
    return sum(_sampled(nodes[0], plan).entropy_bytes(0.0) for nodes in _adjustable_layers(program, plan).values())


def _adjustable_layers(program: Program, plan: Plan) -> dict[Node, list[Node]]:
    """By weight. An override and a model's own quantization fix a layer's step."""
    found: dict[Node, list[Node]] = defaultdict(list)
    for node in all_nodes(program.module):
        layer = Layer.match(node)
        is_free = plan.config.override_of(node) is None
        if layer and layer.constants and layer.weight_scales is None and is_free and _is_quantized(node, plan):
            found[layer.weight].append(node)
    return found


def _is_quantized(node: Node, plan: Plan) -> bool:
    return plan.covers(Layer.of(node).x) and plan.float_reason(node) is None


def _sampled(node: Node, plan: Plan) -> _Weights:
    layer = Layer.of(node)
    weight = in_input_steps(data_of(layer.weight), plan.operand_of_layer(node)).flatten(1)
    rows = weight[:: math.ceil(size_of(layer.weight) / _SAMPLED_WEIGHTS)]
    rows = rows / root_mean_squares(rows).clamp(min=1e-30)[:, None]
    return _Weights(weight.numel(), rows, rows.abs().amax(1, keepdim=True).clamp(min=1) / 127)


def _rounding_error(node: Node, plan: Plan) -> Perturbation:
    """The real error at one step, so that what GPTQ and bias correction cancel is not counted."""
    layer, source = Layer.of(node), plan.operand_of_layer(node)
    weight = data_of(layer.weight)
    means, covariance = plan.channel_means(layer.x, layer.axis), plan.calibration.covariances.get(covariance_key(layer))
    kernel = quantize_filter(
        weight if weight.dim() == 4 else weight[:, :, None, None], None, source, 8, means, covariance, None, _PROBED
    )
    error = kernel.real_weights(source).reshape(weight.shape) - weight.detach()
    return Perturbation(error, torch.from_numpy(kernel.bias * kernel.steps).float())
