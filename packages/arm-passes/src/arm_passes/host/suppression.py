"""Non-maximum suppression as a loop of portable kernels, which ends as soon as no box is left."""

import operator
from collections.abc import Sequence
from typing import cast

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.builder_pass import BuilderPass
from arm_passes.canonical.suppression import goes_on, keep_best, start
from arm_passes.ir.graph import add_call, new_module
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import WHILE_LOOP, Operator, origin_of, target_of, value_of
from arm_passes.passes.base import Result


def suppression_loop(build: CoreBuilder, node: Node) -> Result:
    operands = cast(list[Node], build.decompose(start, start, node.args, {}))
    test, body = (_body(function, operands, node) for function in (goes_on, keep_best))
    carried, shared = operands[:3], operands[3:]
    loop = node.graph.create_node("call_function", WHILE_LOOP, (test, body, carried, shared))
    Meta(loop).origin, Meta(loop).value = origin_of(node), list(map(value_of, carried))
    count, kept, _ = build.results_of(loop)
    return [kept, build.reshape(count, [])]


def _body(function: Operator, operands: Sequence[Node], node: Node) -> Node:
    """Adds the graph of `function` to the module of `node`, and returns the node that names it."""
    body, owner = new_module(), node.graph.owning_module
    assert owner is not None
    inputs = [body.graph.placeholder(f"operand_{index}") for index in range(len(operands))]
    for placeholder, operand in zip(inputs, operands, strict=True):
        Meta(placeholder).value = value_of(operand)
    call = add_call(body.graph, function, *inputs, like=node)
    positions = range(len(cast(list[object], Meta(call).value)))
    body.graph.output([add_call(body.graph, operator.getitem, call, index, like=node) for index in positions])
    _TracePass()(body)
    name = f"{node.name}_{function.__name__}"
    owner.add_module(name, body)
    return node.graph.get_attr(name)


class _TracePass(BuilderPass):
    """Replaces the call of a Python function with the calls that it makes."""

    def rewrite(self, make: CoreBuilder, node: Node) -> Result | None:
        return make.decompose(target_of(node), target_of(node), node.args, {})
