"""Copies of graphs that share their constants."""

from collections.abc import Callable, Mapping

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from arm_passes.program import Operator, add_constant, body_of, constant_of, new_module


def copy_module(module: GraphModule, retarget: Mapping[Operator, Operator] | None = None) -> GraphModule:
    """A copy, bodies included, in which the operators in `retarget` are exchanged."""
    copy, made = new_module(), dict[Node, Node]()
    for node in module.graph.nodes:
        made[node] = copy_node(node, copy, made.__getitem__, lambda body: copy_module(body, retarget))
        made[node].target = (retarget or {}).get(node.target, made[node].target)
    return copy


def copy_node(
    node: Node, into: GraphModule, operand: Callable[[Node], Node], copy_body: Callable[[GraphModule], GraphModule]
) -> Node:
    if (constant := constant_of(node)) is not None:
        return add_constant(into.graph, constant)
    args, kwargs = map_arg((node.args, node.kwargs), operand)
    made = into.graph.create_node(node.op, node.target, args, kwargs, node.name)
    made.meta.update(node.meta)
    if node.op == "get_attr":
        into.add_module(str(node.target), copy_body(body_of(node)))
    return made
