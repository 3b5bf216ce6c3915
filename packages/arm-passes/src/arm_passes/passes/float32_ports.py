"""Ports of another float type that are to be quantized, for which their own type no longer matters."""

from collections.abc import Collection

import torch
from torch.fx import Node

from arm_passes.ir.graph import outputs_of, remove_dead_code
from arm_passes.ir.inference import meta_tensor
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import dtype_of, is_tensor, shape_of, source_of
from arm_passes.ir.operators import Cast
from arm_passes.ir.program import Program


def use_float32_ports(program: Program, names: Collection[str]) -> None:
    """Removes the casts at those ports, in place."""
    outputs = outputs_of(program.module)
    for position, name in enumerate(program.output_names):
        if name in names and _is_other_float(outputs[position]) and outputs[position].target in Cast.targets:
            outputs[position] = source_of(outputs[position])
    program.module.graph.output_node().args = (outputs,)
    for name, node in zip(program.input_names, program.inputs, strict=True):
        if name in names and _is_other_float(node):
            Meta(node).value = meta_tensor(shape_of(node), torch.float32)
            for user in [user for user in node.users if user.target in Cast.targets and is_tensor(user, torch.float32)]:
                user.replace_all_uses_with(node)
    remove_dead_code(program.module)


def is_port_cast(node: Node) -> bool:
    """Whether it only converts an input or an output between float types, as quantizing converts it to integers."""
    if node.target not in Cast.targets or not (dtype_of(node).is_floating_point and is_tensor(source_of(node))):
        return False
    is_at_input = source_of(node).op == "placeholder" and _is_other_float(source_of(node))
    return is_at_input or (_is_other_float(node) and all(user.op == "output" for user in node.users))


def _is_other_float(node: Node) -> bool:
    return dtype_of(node).is_floating_point and dtype_of(node) != torch.float32
