"""Measures by backpropagation how much noise in each value reaches the results.

The gradient of a random projection of the results gives that for all values at once. Every figure here is the noise
power at the results, as a share of their signal power, that white noise of variance one would cause.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.fx import Interpreter, Node

from arm_passes.ir.encoding import AS_INFINITE, Floats
from arm_passes.ir.nodes import constant_of, is_float, size_of
from arm_passes.ir.operators import Cond, Layer, Loop, Matmul, Norm, Softmax
from arm_passes.ir.program import Program
from arm_passes.quantize.structure import weight_axis

SAMPLES = 3
_MOST_ELEMENTS = 1 << 31  # backpropagation holds about a third of them
_LEAST_ROW = 8


@dataclass
class LayerSensitivity:
    """By channel: to noise in the layer's operand and in its result, and the operand's variance where that matters."""

    operand: Floats
    result: Floats
    variances: Floats


@dataclass
class Sensitivity:
    values: dict[Node, float] = field(default_factory=lambda: defaultdict(float))
    factors: dict[tuple[Node, Node], float] = field(default_factory=lambda: defaultdict(float))
    """For a matmul and one of its operands: to noise that only this matmul reads."""
    attention: dict[Node, float] = field(default_factory=lambda: defaultdict(float))
    """For a matmul that reads a softmax: the noise from 8-bit exponentials, which is far from white."""
    layers: dict[Node, LayerSensitivity] = field(default_factory=dict)


def can_have_outliers(program: Program) -> bool:
    """Outliers grow where a norm lets training scale one channel or token up against all the others."""
    nodes = program.module.graph.nodes
    targets = {node.target for node in nodes}
    size = sum(size_of(node) for node in nodes if is_float(node) and node.op != "get_attr")
    return bool(targets & Norm.targets) and not targets & (Cond.targets | Loop.targets) and size <= _MOST_ELEMENTS


def measure_sensitivity(program: Program, samples: Sequence[Sequence[Tensor]]) -> Sensitivity | None:
    """None if the model cannot be differentiated."""
    probe, state = _Backpropagation(program, len(samples)), [entry.initial for entry in program.states]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            for sample in samples:
                state = probe.add([x.detach().clone() for x in (*sample, *state)])
    except (IndexError, RuntimeError):
        return None
    return probe.found


class _Backpropagation(Interpreter):
    def __init__(self, program: Program, samples: int) -> None:
        super().__init__(program.module)
        self.found, self._outputs, self._samples = Sensitivity(), len(program.outputs), samples
        self._random = torch.Generator().manual_seed(0)
        self._leaves: list[Tensor] = []

    def add(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the new state."""
        results = self.run(*inputs)
        floats = [result for result in results[: self._outputs] if result.requires_grad]
        if floats:
            torch.autograd.grad(floats, self._leaves, list(map(self._projection, floats)), allow_unused=True)
        self._leaves = []
        return list(results[self._outputs :])

    def _projection(self, result: Tensor) -> Tensor:
        """The offset of a row of scores is no signal."""
        signal = result.detach().nan_to_num(0, 0, 0).where(result.abs() < AS_INFINITE, 0)
        signs = torch.randint(2, result.shape, generator=self._random, dtype=result.dtype) * 2 - 1
        if signal.dim() and signal.shape[-1] >= _LEAST_ROW:
            signal, signs = (each - each.mean(-1, keepdim=True) for each in (signal, signs))
        return signs / (float(signal.norm()) * self._samples**0.5 or 1.0)

    def run_node(self, node: Node) -> object:
        if (constant := constant_of(node)) is not None:
            return constant.clone() if constant.is_inference() else constant.detach()
        if weight_axis(node) is not None:
            value = self._run_layer(node)
        elif node.target in Matmul.targets:
            operands = [self._watched(self.env[x], partial(self._at_factor, node, x)) for x in Matmul.of(node).data]
            if Matmul.of(node).x.target in Softmax.targets:
                operands[0].register_hook(partial(self._at_attention, node, operands[0].detach()))
            value = torch.bmm(*operands)
        else:
            value = super().run_node(node)
        is_watched = isinstance(value, Tensor) and is_float(node) and node.op != "output"
        return self._watched(value, partial(self._at_value, node)) if is_watched else value

    def _watched(self, value: object, record: Callable[[Tensor], None]) -> Tensor:
        """An alias whose own gradient is recorded. One that is not finite, as at a root of zero, counts as zero."""

        def hook(gradient: Tensor) -> Tensor:
            record(gradient := gradient.nan_to_num(0, 0, 0))
            return gradient

        assert isinstance(value, Tensor)
        alias = value.view_as(value) if value.requires_grad else value.detach().requires_grad_()
        self._leaves += [alias] * alias.is_leaf
        alias.register_hook(hook)
        return alias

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
            found[node].variances += (shares @ (inputs - shares @ inputs).square()).numpy() / self._samples

        self.env[layer.x] = self._watched(x, at_operand)
        result = super().run_node(node)
        self.env[layer.x] = x
        return self._watched(result, at_result)

    def _at_value(self, node: Node, gradient: Tensor) -> None:
        self.found.values[node] += float(gradient.norm()) ** 2

    def _at_factor(self, matmul: Node, operand: Node, gradient: Tensor) -> None:
        self.found.factors[matmul, operand] += float(gradient.norm()) ** 2

    def _at_attention(self, matmul: Node, weights: Tensor, gradient: Tensor) -> None:
        """Many small weights round to zero together, so the errors of a row are summed before they are squared."""
        rounded = (weights * (255 / weights.amax(-1, keepdim=True))).round_()
        errors = rounded.div_(rounded.sum(-1, keepdim=True)).sub_(weights)
        self.found.attention[matmul] += float(errors.mul_(gradient).sum(-1).nan_to_num(0, 0, 0).square().sum())
