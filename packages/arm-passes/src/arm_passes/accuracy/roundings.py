"""The errors that a plan's encodings and integer weights would cause, each by itself."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.accuracy.attribution import Errors
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import constant_of, data_of, target_of
from arm_passes.ir.operators import Layer, Matmul, Softmax
from arm_passes.ir.pointwise import Pointwise, pointwise
from arm_passes.ir.staircase import Staircase
from arm_passes.lowering.tables import knot_entries
from arm_passes.quantize.filters import has_fine_weights, planned_filter
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.structure import range_donor, weight_axis


class Rounding(NamedTuple):
    """One cause of noise: a node's result, what it reads in fewer bits than were made, its weights, or its table.

    A "wide result" is what would remain of the first with 16 bits.
    """

    kind: Literal["result", "operand", "weights", "table", "wide result"]
    node: Node


class PlannedErrors(Errors[Rounding]):
    """The error of each rounding in `plan`. Tables are judged in `widest`, a plan with 16 bits everywhere."""

    def __init__(self, plan: Plan, widest: Plan) -> None:
        self._plan, self._widest, self._weight_errors = plan, widest, cache(self._errors_in_weights)
        self._fine_tables = widest.demands.fine_tables

    def of(self, node: Node, values: Mapping[Node, object]) -> Iterator[tuple[Rounding, Tensor]]:
        plan = self._plan
        if node.op == "get_attr" or not plan.covers(node) or (node.op == "call_function" and plan.float_reason(node)):
            return
        if self._is_rounded(node):
            yield Rounding("result", node), self._error(node, values, plan.encoding(node))
            yield Rounding("wide result", node), self._error(node, values, self._widest.encoding(node))
        if weight_axis(node) is not None and (layer := Layer.of(node)).constants and layer.x.op != "get_attr":
            if (read := plan.operand_of_layer(node)).bits < plan.encoding(layer.x).bits:
                yield Rounding("operand", node), _apply(node, self._error(layer.x, values, read), data_of(layer.weight))
            if not has_fine_weights(plan, node):
                yield Rounding("weights", node), _apply(node, cast(Tensor, values[layer.x]), *self._weight_errors(node))
        elif (table := Pointwise.match(node)) and self._has_plain_table(node, table):
            yield Rounding("table", node), self._error_in_table(node, table, cast(Tensor, values[table.x]))
        elif matmul := Matmul.match(node):
            exact = [data_of(x) if x.op == "get_attr" else cast(Tensor, values[x]) for x in matmul.data]
            read_as = [self._read_by_matmul(node, x, value) for x, value in zip(matmul.data, exact, strict=True)]
            if any(a is not b for a, b in zip(exact, read_as, strict=True)):
                yield Rounding("operand", node), torch.bmm(*read_as) - cast(Tensor, values[node])

    def _is_rounded(self, node: Node) -> bool:
        """A value with a range donor is counted there, so that what a clamp discards is no error."""
        is_attention = node.target in Softmax.targets and all(user.target in Matmul.targets for user in node.users)
        return range_donor(node) is None and node not in self._plan.extended and not is_attention

    def _error(self, node: Node, values: Mapping[Node, object], encoding: Encoding) -> Tensor:
        value = cast(Tensor, values[node]).clamp(*self._plan.bounds.limits(node))
        return rounded(value, encoding) - value

    def _has_plain_table(self, node: Node, table: Pointwise) -> bool:
        plan = self._widest
        is_own = table.x.op != "get_attr" and table.x not in plan.extended and node not in self._fine_tables
        return is_own and plan.encoding(node).bits == 16 and Staircase.of(table.expression) is None

    def _error_in_table(self, node: Node, table: Pointwise, x: Tensor) -> Tensor:
        """Between its knots, and from the one scale that it needs on either side."""
        operand = self._widest.encoding(table.x, 16).per_tensor()
        given = _interpolated(torch.from_numpy(knot_entries(table.expression, operand)).float(), x, operand)
        return rounded(given, self._widest.encoding(node).per_tensor()) - pointwise(x, table.expression)

    def _read_by_matmul(self, matmul: Node, x: Node, value: Tensor) -> Tensor:
        plan = self._plan
        if x.op == "get_attr" or plan.operand_bits(x, matmul) == 16:
            return value
        if x.target in Softmax.targets:  # each row's largest exponential has full scale
            steps = (value * (255 / value.amax(-1, keepdim=True))).round_()
            return steps.div_(steps.sum(-1, keepdim=True))
        return rounded(value, plan.encoding(x, 8)) if plan.encoding(x).bits == 16 else value

    def _errors_in_weights(self, node: Node) -> tuple[Tensor, Tensor]:
        """In the weights and in the bias."""
        layer, read = Layer.of(node), self._plan.operand_of_layer(node)
        kernel, weight, bias = planned_filter(self._plan, node, read), data_of(layer.weight), constant_of(layer.bias)
        offsets = torch.from_numpy(kernel.bias * kernel.steps).float() - (0 if bias is None else bias.detach())
        return kernel.real_weights(read).reshape(weight.shape) - weight.detach(), offsets


def rounded(value: Tensor, encoding: Encoding) -> Tensor:
    """The nearest values that the encoding holds."""
    shape = [-1 if axis == encoding.axis else 1 for axis in range(value.dim())] if encoding.factors else []
    scales = torch.from_numpy(encoding.scales).float().reshape(shape)
    ends = encoding.qmin - encoding.zero_point, encoding.qmax - encoding.zero_point
    return (value / scales).round_().clamp_(*ends).mul_(scales)


def _interpolated(entries: Tensor, x: Tensor, operand: Encoding) -> Tensor:
    steps = (x / operand.scale).round_().nan_to_num_().clamp_(operand.qmin, operand.qmax).sub_(operand.qmin)
    positions = steps.mul_((len(entries) - 1) / 2**16)
    knots = positions.long()
    return torch.lerp(entries[knots], entries[knots + 1], positions.frac_())


@torch.no_grad()
def _apply(layer: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return cast(Tensor, target_of(layer)(x, weight, bias, *layer.args[3:]))
