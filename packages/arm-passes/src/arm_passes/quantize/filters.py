"""The integer weights that a plan gives a layer."""

from torch import Tensor
from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import constant_of, data_of
from arm_passes.ir.operators import Layer
from arm_passes.quantize.demands import Need
from arm_passes.quantize.gptq import covariance_key
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.weights import Filter, quantize_filter


def planned_filter(plan: Plan, node: Node, operand: Encoding) -> Filter:
    """For a layer with constant weights that reads `operand`."""
    layer = Layer.of(node)
    given, covariance = layer.weight_scales, plan.calibration.covariances.get(covariance_key(layer))
    bits, means = plan.config.weight_bits_of(node) if given is None else 8, plan.channel_means(layer.x, layer.axis)
    weight, bias = as_convolution(data_of(layer.weight)), constant_of(layer.bias)
    # A search lowers the program many times, and changes few layers from one time to the next.
    made, key = plan.calibration.filters, (operand, bits, _coarseness(plan, node), covariance, id(plan.seen(layer.x)))
    if node not in made or made[node][0] != key:
        made[node] = (
            key,
            quantize_filter(weight, bias, operand, bits, means, covariance, given, _coarseness(plan, node)),
        )
    return made[node][1]


def can_have_fine_weights(plan: Plan, node: Node) -> bool:
    """Whether 15-bit weights would go against nothing that the user or the model has chosen."""
    is_own = Layer.of(node).weight_scales is None and plan.config.override_of(node) not in ("int8", "int4")
    return is_own and plan.config.weight_bits_of(node) == 8 and not _coarseness(plan, node)


def has_fine_weights(plan: Plan, node: Node) -> bool:
    return node in plan.demands.needing(Need.FINE_WEIGHTS) and can_have_fine_weights(plan, node)


def as_convolution(weight: Tensor) -> Tensor:
    return weight if weight.dim() == 4 else weight[:, :, None, None]


def _coarseness(plan: Plan, node: Node) -> float:
    return 0.0 if plan.config.override_of(node) else plan.config.coarseness.get(Layer.of(node).weight, 0.0)
