"""Branches and loops. Constant operands move into the bodies, where weights must be constants too."""

from dataclasses import replace

from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.ir.graph import add_constant, placeholders_of, remove_dead_code
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import COND, WHILE_LOOP, constant_of
from arm_passes.ir.operators import Cond, Loop


@reducer(COND, WHILE_LOOP)
def _move_constants(b: CoreBuilder, *_: Argument) -> Node:
    """Edits the visited call in place. Its shared operands are the last inputs of each body."""
    node = b.owner.current_node
    call = Cond.match(node) or Loop.of(node)
    bodies, operands = call.bodies, call.shared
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
    node.args = replace(call, shared=kept).args
    return node
