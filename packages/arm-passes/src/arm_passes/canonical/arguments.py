"""The flattened inputs of an exported program, and where each one is among the arguments of `forward`."""

from dataclasses import dataclass, replace

from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from arm_passes.ir.graph import placeholders_of


@dataclass(frozen=True)
class ModelInput:
    """One flattened input. `path` leads from a dictionary of the model's arguments down to it."""

    name: str
    node: Node
    path: pytree.KeyPath

    @property
    def keys(self) -> tuple[object, ...]:
        """The path as plain keys, indices and attribute names."""
        return tuple(map(_key, self.path))

    @property
    def parameter(self) -> str | None:
        """Its name in `forward`, if it is a whole argument."""
        return str(self.keys[0]) if len(self.path) == 1 else None


def _key(step: pytree.KeyEntry) -> object:
    match step:
        case pytree.MappingKey(key=key) | pytree.SequenceKey(idx=key) | pytree.GetAttrKey(name=key):
            return key
    return step


def model_arguments(exported: ExportedProgram) -> dict[str, object]:
    """The arguments by name, positional ones first. Each leaf is its position among the flattened inputs."""
    layout = exported.call_spec.in_spec
    args, kwargs = pytree.tree_unflatten(range(layout.num_leaves), layout)
    call = exported.module_call_graph[0].signature
    names = (call.forward_arg_names if call else None) or [f"args_{index}" for index in range(len(args))]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def model_inputs(exported: ExportedProgram) -> list[ModelInput]:
    """They have torch.export's names, unless one of those is another parameter's.

    It calls the parameters H and h by the names h and h_1.
    """
    specs = zip(placeholders_of(exported.graph_module), exported.graph_signature.input_specs, strict=True)
    nodes = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    paths = {position: path for path, position in pytree.tree_leaves_with_path(model_arguments(exported))}
    inputs = [ModelInput(node.name, node, paths[position]) for position, node in enumerate(nodes)]
    parameters = {each.parameter for each in inputs}
    if all(each.name == each.parameter or each.name not in parameters for each in inputs):
        return inputs
    return [replace(each, name=each.parameter or ".".join(map(str, each.keys))) for each in inputs]
