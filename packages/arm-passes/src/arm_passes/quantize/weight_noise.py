"""Measures by backpropagation how much noise a given error in each layer's weights causes at the results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.nodes import target_of
from arm_passes.ir.operators import Layer
from arm_passes.ir.program import Program
from arm_passes.quantize.backpropagation import Backpropagation, can_backpropagate


@dataclass(frozen=True)
class Perturbation:
    """The errors in one layer's weights and bias."""

    weight: Tensor
    bias: Tensor


def noise_from_weights(
    program: Program, errors: Mapping[Node, Perturbation], samples: Sequence[Sequence[Tensor]]
) -> dict[Node, float]:
    """By weight, as a share of the results' power. Empty if the model cannot be differentiated."""
    probe = _OfWeights(program, samples, errors)
    return probe.noise if errors and can_backpropagate(program) and probe.succeeds() else {}


class _OfWeights(Backpropagation):
    """Measures how much of each perturbation reaches the results."""

    def __init__(
        self, program: Program, samples: Sequence[Sequence[Tensor]], errors: Mapping[Node, Perturbation]
    ) -> None:
        super().__init__(program, samples, through_state=True)
        self.noise, self._errors = defaultdict[Node, float](float), errors

    def run_node(self, node: Node) -> object:
        value = super().run_node(node)
        if node not in self._errors:
            has_gradient = isinstance(value, Tensor) and value.requires_grad
            return self.watched(value, lambda _: None) if has_gradient else value  # which stops a NaN from spreading
        layer, error = Layer.of(node), self._errors[node]
        x, *rest = self.fetch_args_kwargs_from_env(node)[0]
        with torch.no_grad():
            change = cast(Tensor, target_of(node)(x, error.weight, error.bias, *rest[2:]))

        def record(gradient: Tensor) -> None:
            """One channel's error is the same at every position, and independent of the other channels' errors."""
            by_channel = (gradient * change).movedim(layer.axis, 0).reshape(len(error.bias), -1).sum(1)
            self.noise[layer.weight] += float(by_channel.nan_to_num(0, 0, 0).double().square().sum())

        return self.watched(value, record)
