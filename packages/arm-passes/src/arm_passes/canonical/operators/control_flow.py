"""Branches and loops. Constant operands move into the bodies, where weights must be constants too."""

from collections.abc import Sequence

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, rule
from arm_passes.ir.graph import add_constant, body_of, placeholders_of, remove_dead_code
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import COND, WHILE_LOOP, constant_of


def _move_constants(node: Node, names: Sequence[Node], operands: Sequence[Node]) -> Node:
    """Rewrites the last argument of `node`, whose operands are the last inputs of each body."""
    bodies = [body_of(name) for name in names]
    inputs = [placeholders_of(body)[-len(operands) :] for body in bodies]
    kept = []
    for operand, *placeholders in zip(operands, *inputs, strict=False):
        data = constant_of(operand)
        if data is None and any(placeholder.users for placeholder in placeholders):
            kept.append(operand)
            continue
        for placeholder in placeholders:
            graph = placeholder.graph
            if data is not None:
                with graph.inserting_before(next(other for other in graph.nodes if other.op != "placeholder")):
                    constant = add_constant(graph, data)
                Meta(constant).element_scales = Meta(operand).element_scales
                placeholder.replace_all_uses_with(constant)
            graph.erase_node(placeholder)
    for body in bodies:
        remove_dead_code(body)
    node.update_arg(3, kept)
    return node


@rule(COND)
def _cond(b: CoreBuilder, condition: Node, then: Node, otherwise: Node, operands: Sequence[Node]) -> Node:
    return _move_constants(b.owner.current_node, [then, otherwise], operands)


@rule(WHILE_LOOP)
def _while_loop(b: CoreBuilder, test: Node, body: Node, carried: Sequence[Node], shared: Sequence[Node]) -> Node:
    return _move_constants(b.owner.current_node, [test, body], shared)
