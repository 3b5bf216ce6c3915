"""Programs that take and return images as NHWC."""

import torch

from arm_passes.lowering.arguments import shape_of
from arm_passes.program import Program, add_call, meta_tensor, outputs_of, placeholders_of, value_of

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def use_channels_last_io(program: Program) -> None:
    """Permutes every input and output of rank 4, in place. The layout stage then cancels the permutes."""
    graph, permute = program.module.graph, torch.ops.aten.permute.default
    placeholders, outputs = placeholders_of(program.module), outputs_of(program.module)
    for position, node in enumerate(outputs[: len(outputs) - len(program.states)]):
        if len(shape_of(node)) == 4:
            with graph.inserting_before(graph.output_node()):
                outputs[position] = add_call(graph, permute, node, TO_NHWC, like=node)
    graph.output_node().args = (outputs,)
    for node in placeholders[: len(program.input_names)]:
        if len(shape := shape_of(node)) == 4:
            users = list(node.users)
            node.meta["val"] = meta_tensor(tuple(shape[axis] for axis in TO_NHWC), value_of(node).dtype)
            if users:
                with graph.inserting_after(placeholders[-1]):
                    planes = add_call(graph, permute, node, TO_NCHW, like=users[0])
                for user in users:
                    user.replace_input_with(node, planes)
