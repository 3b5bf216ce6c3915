"""Any pointwise function of one value becomes one node, and so one TABLE."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import Argument, map_aggregate, map_arg

from arm_passes.canonical.operators.functions import UNARY_FUNCTIONS
from arm_passes.ir.encoding import Floats
from arm_passes.ir.graph import add_call, add_constant, bodies_of, remove_dead_code
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, aten, constant_of, is_float, shape_of, target_of, variable_inputs
from arm_passes.passes.base import ArmPass, PassResult

_ARITHMETIC = {aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.maximum.default, aten.minimum.default}
_HAVE_CHEAPER_RULES = {*_ARITHMETIC, aten.clamp.default}
_COMPOSABLE = {
    *UNARY_FUNCTIONS,
    *_HAVE_CHEAPER_RULES,
    *(aten.div.Tensor, aten.pow.Tensor_Tensor, aten.div.Tensor_mode, aten.remainder.Tensor),
    *(aten.eq.Tensor, aten.ne.Tensor, aten.lt.Tensor, aten.le.Tensor, aten.gt.Tensor, aten.ge.Tensor),
    *(aten.where.self, aten._to_copy.default, aten.logical_and.default, aten.logical_or.default),
    *(aten.logical_not.default, aten.bitwise_and.Tensor, aten.bitwise_or.Tensor, aten.bitwise_not.default),
}
_STEEP = {
    *(aten.exp.default, aten.expm1.default, aten.log.default, aten.log2.default, aten.log10.default),
    *(aten.log1p.default, aten.logit.default, aten.reciprocal.default, aten.rsqrt.default, aten.sqrt.default),
    *(aten.tan.default, aten.atanh.default, aten.erfinv.default, aten.sinh.default, aten.cosh.default),
    *(aten.floor.default, aten.ceil.default, aten.round.default, aten.sin.default, aten.cos.default),
    *(aten.div.Tensor, aten.div.Tensor_mode, aten.remainder.Tensor),
}
_LONGEST = 64

HUGE = 1e3
"""A constant this large is taken for a mask's."""


@dataclass(frozen=True)
class _Earlier:
    """The result of an earlier step. Zero is the function's operand."""

    number: int


@dataclass(frozen=True, eq=False)
class Expression:
    steps: tuple[tuple[Operator, Sequence[Argument], dict[str, Argument]], ...]

    def apply(self, operand: object, call: Callable[..., object]) -> object:
        results = [operand]
        for target, args, kwargs in self.steps:
            filled = map_aggregate(tuple(args), lambda a: results[a.number] if isinstance(a, _Earlier) else a)
            results.append(call(target, *filled, **kwargs))
        return results[-1]


def pointwise(x: Tensor, expression: Expression) -> Tensor:
    return (
        x if x.is_meta else cast(Tensor, expression.apply(x, lambda target, *args, **kwargs: target(*args, **kwargs)))
    )


def function_of(node: Node) -> Callable[[Floats], Floats]:
    return lambda x: np.asarray(pointwise(torch.from_numpy(x).float(), _expression_of(node)).double())


def is_steep(node: Node) -> bool:
    """Whether the function can magnify a small error in its operand."""
    return has_huge_constant(node) or any(target in _STEEP for target, _, _ in _expression_of(node).steps)


def has_huge_constant(node: Node) -> bool:
    steps = _expression_of(node).steps
    return any(isinstance(arg, Tensor) and abs(arg.item()) >= HUGE for _, args, _ in steps for arg in args)


def unfuse(node: Node) -> None:
    """Puts the function's own operators back, for the CPU."""

    def call(target: Operator, *args: Argument, **kwargs: Argument) -> Node:
        operands = [add_constant(node.graph, arg) if isinstance(arg, Tensor) else arg for arg in args]
        return add_call(node.graph, target, *operands, like=node, **kwargs)

    with node.graph.inserting_before(node):
        node.replace_all_uses_with(cast(Node, _expression_of(node).apply(node.args[0], call)))
    node.graph.erase_node(node)


def _expression_of(node: Node) -> Expression:
    return cast(Expression, node.args[1])


class FusePointwisePass(ArmPass):
    _passes_required_after = frozenset[type[ArmPass]]()

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = any([self.call(body).modified for body in bodies_of(graph_module)])  # noqa: C419 (visit them all)
        order = {node: position for position, node in enumerate(graph_module.graph.nodes)}
        absorbed: set[Node] = set()
        for node in reversed(order):
            if node in absorbed or not (is_float(node) and self._composes(node)):
                continue
            source, region = self._largest_region(node, order)
            if source is not None and (len(region) > 1 or not _is_cheap(node)):
                absorbed.update(region)
                _fuse(source, region[::-1])
                modified = True
        remove_dead_code(graph_module)
        return PassResult(graph_module, modified)

    def _composes(self, node: Node) -> bool:
        return (
            node.target in _COMPOSABLE
            and self.allowed_to_transform(node.meta)
            and not Meta(node).is_kept
            and all(c.numel() == 1 for source in node.all_input_nodes if (c := constant_of(source)) is not None)
        )

    def _largest_region(self, last: Node, order: dict[Node, int]) -> tuple[Node | None, list[Node]]:
        """The most nodes, from `last` backward, that depend on one float value and that nothing else uses."""
        region: list[Node] = []
        best: tuple[Node | None, list[Node]] = None, []
        frontier = [(-order[last], last)]
        while frontier and len(region) < _LONGEST:
            _, node = heapq.heappop(frontier)
            if region and not (self._composes(node) and all(user in region for user in node.users)):
                break
            region.append(node)
            for source in variable_inputs(node):
                if (-order[source], source) not in frontier:
                    heapq.heappush(frontier, (-order[source], source))
            if len(frontier) == 1 and is_float(source := frontier[0][1]) and shape_of(source) == shape_of(last):
                best = source, list(region)
        return best


def _is_cheap(node: Node) -> bool:
    """A negative factor is left to a table, which can saturate where a mask is made by multiplying."""
    factors = [c for source in node.all_input_nodes if (c := constant_of(source)) is not None]
    is_extreme = node.target is aten.mul.Tensor and any(not 0 < factor.item() < HUGE for factor in factors)
    return node.target in _HAVE_CHEAPER_RULES and not is_extreme


def _fuse(source: Node, region: list[Node]) -> None:
    numbers = {node: _Earlier(number) for number, node in enumerate([source, *region])}

    def operand(node: Node) -> Argument:
        constant = constant_of(node)
        return cast(Argument, numbers[node]) if constant is None else constant.reshape(())

    steps = tuple((target_of(node), map_arg(node.args, operand), dict(node.kwargs)) for node in region)
    last = region[-1]
    with last.graph.inserting_before(last):
        fused = add_call(last.graph, pointwise, source, cast(Argument, Expression(steps)), like=last)
    last.replace_all_uses_with(fused)
    for node in reversed(region):
        last.graph.erase_node(node)
