"""Measures by backpropagation how much noise in each value reaches the results.

Every figure here is the noise power at the results, as a share of their signal power, that white noise of variance one
would cause.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.encoding import Floats
from arm_passes.ir.nodes import constant_of, is_float
from arm_passes.ir.operators import Layer, Matmul, Norm, Softmax
from arm_passes.ir.program import Program
from arm_passes.quantize.backpropagation import Backpropagation, can_backpropagate
from arm_passes.quantize.structure import weight_axis

SAMPLES = 3


@dataclass
class LayerSensitivity:
    """By channel: to noise in the layer's operand and in its result, and the operand's variance where that matters."""

    operand: Floats
    result: Floats
    variances: Floats


@dataclass
class Sensitivity:
    """How much of the noise in each value and in each operand reaches the results."""

    values: dict[Node, float] = field(default_factory=lambda: defaultdict(float))
    factors: dict[tuple[Node, Node], float] = field(default_factory=lambda: defaultdict(float))
    """For a matmul and one of its operands: to noise that only this matmul reads."""
    attention: dict[Node, float] = field(default_factory=lambda: defaultdict(float))
    """For a matmul that reads a softmax: the noise from 8-bit exponentials, which is far from white."""
    layers: dict[Node, LayerSensitivity] = field(default_factory=dict)


def can_have_outliers(program: Program) -> bool:
    """Outliers grow where a norm lets training scale one channel or token up against all the others."""
    return any(node.target in Norm.targets for node in program.module.graph.nodes) and can_backpropagate(program)


def measure_sensitivity(
    program: Program, samples: Sequence[Sequence[Tensor]], states: Sequence[Sequence[Tensor]] = ()
) -> Sensitivity | None:
    """None if the model cannot be differentiated."""
    probe = _OfValues(program, samples)
    return probe.found if probe.succeeds(states) else None


class _OfValues(Backpropagation):
    """Records the gradients from which a sensitivity is made."""

    def __init__(self, program: Program, samples: Sequence[Sequence[Tensor]]) -> None:
        super().__init__(program, samples)
        self.found = Sensitivity()

    def run_node(self, node: Node) -> object:
        if constant_of(node) is not None:
            return super().run_node(node)
        if weight_axis(node) is not None:
            value: object = self._run_layer(node)
        elif node.target in Matmul.targets:
            operands = [self.watched(self.env[x], partial(self._at_factor, node, x)) for x in Matmul.of(node).data]
            if Matmul.of(node).x.target in Softmax.targets:
                operands[0].register_hook(partial(self._at_attention, node, operands[0].detach()))
            value = torch.bmm(*operands)
        else:
            value = super().run_node(node)
        is_watched = isinstance(value, Tensor) and is_float(node) and node.op != "output"
        return self.watched(value, partial(self._at_value, node)) if is_watched else value

    def _run_layer(self, node: Node) -> Tensor:
        layer, found = Layer.of(node), self.found.layers
        x = self.env[layer.x]
        assert isinstance(x, Tensor)

        def rows(tensor: Tensor) -> Tensor:
            return tensor.detach().movedim(layer.axis, -1).reshape(-1, tensor.shape[layer.axis])

        def at_operand(gradient: Tensor) -> None:
            found[node].operand += rows(gradient).square().sum(0).numpy()

        def at_result(gradient: Tensor, operand: Tensor = x) -> None:
            powers, inputs = rows(gradient).square(), rows(operand)
            shares = (powers.sum(1) if len(powers) == len(inputs) else torch.ones(len(inputs))) + 1e-30
            shares /= shares.sum()
            if node not in found:
                found[node] = LayerSensitivity(*(np.zeros(each.shape[1]) for each in (inputs, powers, inputs)))
            found[node].result += powers.sum(0).numpy()
            found[node].variances += (shares @ (inputs - shares @ inputs).square()).numpy() / len(self.samples)

        self.env[layer.x] = self.watched(x, at_operand)
        result = super().run_node(node)
        self.env[layer.x] = x
        return self.watched(result, at_result)

    def _at_value(self, node: Node, gradient: Tensor) -> None:
        self.found.values[node] += float(gradient.norm()) ** 2

    def _at_factor(self, matmul: Node, operand: Node, gradient: Tensor) -> None:
        self.found.factors[matmul, operand] += float(gradient.norm()) ** 2

    def _at_attention(self, matmul: Node, weights: Tensor, gradient: Tensor) -> None:
        """Many small weights round to zero together, so the errors of a row are summed before they are squared."""
        rounded = (weights * (255 / weights.amax(-1, keepdim=True))).round_()
        errors = rounded.div_(rounded.sum(-1, keepdim=True)).sub_(weights)
        self.found.attention[matmul] += float(errors.mul_(gradient).sum(-1).nan_to_num(0, 0, 0).square().sum())
