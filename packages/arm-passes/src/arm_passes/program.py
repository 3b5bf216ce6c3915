"""A model as a functional FX graph, and the helpers that read, extend and run such graphs."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import Argument, map_arg
from torch.utils._pytree import TreeSpec, tree_unflatten

from arm_passes.errors import ArmPassError
from arm_passes.origin import PROVENANCE_KEYS, origin_of

__all__ = [
    *("COND", "WHILE_LOOP", "Observer", "Operator", "Program", "State", "add_call", "add_constant", "bodies_of"),
    *("body_of", "constant_of", "evaluate", "infer", "map_tensors", "meta_tensor", "new_module", "outputs_of"),
    *("placeholders_of", "remove_dead_code", "signature_of", "type_of", "value_of", "without_data"),
]

Operator: TypeAlias = Callable[..., object]
Observer: TypeAlias = Callable[[Node, Tensor], None]

COND: Operator = torch.ops.higher_order.cond
WHILE_LOOP: Operator = torch.ops.higher_order.while_loop

# The commonest pointwise operators are typed without their meta kernels, and fake quantization has none.
_KEEP_FLOAT32 = {getattr(torch.ops.aten, name).Tensor for name in ("add", "sub", "mul")} | {
    getattr(torch.ops.aten, name).default
    for name in ("clamp", "relu", "hardtanh", "hardswish", "silu", "fake_quantize_per_tensor_affine")
}
_MAX_CACHED_TYPES = 50_000
_inferred: dict[Hashable, object] = {}


@dataclass
class State:
    """A buffer that the model changes, and that carries over from one call to the next."""

    name: str
    initial: Tensor


@dataclass
class Program:
    """A graph that takes the flat tensor inputs, then the states, and returns the flat outputs, then the new states.

    Leaves of the model's arguments and results that are not tensors are fixed: they are kept here, by position.
    """

    module: GraphModule
    states: list[State]
    input_names: list[str]
    in_spec: TreeSpec
    out_spec: TreeSpec
    notes: list[str] = field(default_factory=list)
    fixed_inputs: dict[int, object] = field(default_factory=dict)
    fixed_outputs: dict[int, object] = field(default_factory=dict)

    def flatten_inputs(self, args: Sequence[object], kwargs: Mapping[str, object] | None = None) -> list[Tensor]:
        """The tensors among a call's arguments, in placeholder order, checked against the example's."""
        try:
            leaves = self.in_spec.flatten_up_to((tuple(args), dict(kwargs or {})))
        except ValueError as error:
            names = iter(self.input_names)
            labels = [self.fixed_inputs[i] if i in self.fixed_inputs else next(names) for i in self._input_positions()]
            positional, keywords = tree_unflatten(labels, self.in_spec)
            raise ArmPassError(
                f"the arguments are not arranged like the example's: pass {positional} and the keywords {keywords}"
            ) from error
        for position, fixed in self.fixed_inputs.items():
            if not isinstance(leaves[position], int | float | str | None) or leaves[position] != fixed:
                raise ArmPassError(
                    f"argument {position} was fixed to {fixed!r} at export, but is {leaves[position]!r}: "
                    "make it a tensor in the model if it has to vary"
                )
        tensors = [leaves[i] for i in self._input_positions() if i not in self.fixed_inputs]
        for name, tensor, node in zip(self.input_names, tensors, placeholders_of(self.module), strict=False):
            if not isinstance(tensor, Tensor):
                raise ArmPassError(f"input {name} must be a tensor, not {type(tensor).__name__}")
            if tensor.shape != value_of(node).shape:
                raise ArmPassError(
                    f"input {name} has shape {list(tensor.shape)}, but the program is compiled for "
                    f"{list(value_of(node).shape)}: resize it, or compile for that shape"
                )
        return tensors

    def unflatten_outputs(self, outputs: Sequence[Tensor]) -> object:
        """The flat tensor outputs in the structure that the model returns."""
        tensors = iter(outputs)
        fixed = self.fixed_outputs
        return tree_unflatten(
            [fixed[i] if i in fixed else next(tensors) for i in range(self.out_spec.num_leaves)], self.out_spec
        )

    def _input_positions(self) -> range:
        return range(self.in_spec.num_leaves)


def new_module() -> GraphModule:
    """An empty module, which generates Python code for its graph only if it is called or printed."""
    return _LazyGraphModule(torch.nn.Module(), Graph())


def placeholders_of(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def outputs_of(module: GraphModule) -> list[Node]:
    results = cast(Node | Sequence[Node], module.graph.output_node().args[0])
    return list(results) if isinstance(results, Sequence) else [results]


def bodies_of(module: GraphModule) -> Iterator[GraphModule]:
    """The branches and loop bodies that the graph uses directly."""
    for name in dict.fromkeys(node.target for node in module.graph.find_nodes(op="get_attr")):
        if isinstance(body := module._modules.get(name), GraphModule):
            yield body


def body_of(node: Argument) -> GraphModule:
    """The branch or loop body that an argument of `cond` or `while_loop` names."""
    assert isinstance(node, Node) and node.graph.owning_module is not None
    return cast(GraphModule, node.graph.owning_module.get_submodule(str(node.target)))


def value_of(node: Argument) -> Tensor:
    """The node's shape and type, as a tensor without data. Its strides mean nothing."""
    return cast(Tensor, cast(Node, node).meta["val"])


def constant_of(arg: object) -> Tensor | None:
    """The data of a constant node, or None for anything else. It may be the user's own weight: never write to it."""
    return arg.meta.get("constant") if isinstance(arg, Node) else None


@functools.lru_cache(maxsize=4096)
def meta_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def add_constant(graph: Graph, tensor: Tensor) -> Node:
    """Adds `tensor`, without copying it, at the graph's insertion point."""
    node = graph.create_node("get_attr", "constant")
    node.target = node.name
    node.meta.update(constant=tensor, val=meta_tensor(tensor.shape, tensor.dtype))
    if graph.owning_module is not None:
        vars(graph.owning_module)[node.name] = tensor
    return node


def add_call(graph: Graph, target: Operator, *args: Argument, like: Node, **kwargs: Argument) -> Node:
    """Adds a typed call at the graph's insertion point, as a part of the same user operator as `like`."""
    value = infer(target, args, kwargs)
    node = graph.create_node("call_function", target, args, kwargs)
    node.meta.update({key: like.meta[key] for key in PROVENANCE_KEYS if key in like.meta})
    node.meta.update(origin=origin_of(like), val=value)
    return node


def signature_of(arg: object, by_identity: bool = False) -> Hashable:
    """A key that is equal for arguments of equal types and values. Nodes count by their type, or `by_identity`."""
    if type(arg) is int or arg is None:
        return arg
    if isinstance(arg, Node):
        return arg if by_identity else signature_of(arg.meta["val"])
    if isinstance(arg, list | tuple):
        return tuple([signature_of(item, by_identity) for item in arg])
    if isinstance(arg, Tensor):
        return arg.shape, arg.dtype
    if isinstance(arg, dict):
        return signature_of(list(arg.items()), by_identity)
    return repr(arg) if isinstance(arg, bool | float) else arg  # 1, 1.0 and True differ; so do 0.0 and -0.0


def map_tensors(value: object, convert: Callable[[Tensor], object]) -> object:
    """`value` with each tensor or node in it converted; a node stands for its type. Sequences become lists."""
    if isinstance(value, Node):
        value = value.meta["val"]
    if isinstance(value, list | tuple):
        return [map_tensors(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: map_tensors(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, Tensor) else value


def type_of(value: object) -> object:
    """`value` with each tensor or node replaced by a contiguous tensor without data."""
    return map_tensors(value, lambda tensor: meta_tensor(tensor.shape, tensor.dtype))


def without_data(arg: object) -> object:
    return torch.device("meta") if isinstance(arg, torch.device) else type_of(arg)


def infer(target: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """The type of a call's result. Torch's meta kernels are slow, so each signature is worked out once."""
    key = target, signature_of(args), signature_of(kwargs) if kwargs else None
    value = _inferred.get(key)
    if value is None:
        value = _result_type(target, [without_data(arg) for arg in args], kwargs)
        if len(_inferred) >= _MAX_CACHED_TYPES:
            _inferred.clear()
        _inferred[key] = value
    return value


def _result_type(target: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if target in _KEEP_FLOAT32 and {tensor.dtype for tensor in tensors} == {torch.float32}:
        return meta_tensor(np.broadcast_shapes(*(tensor.shape for tensor in tensors)), torch.float32)
    return type_of(target(*args, **{name: without_data(arg) for name, arg in kwargs.items()}))


def remove_dead_code(module: GraphModule) -> None:
    """Erases unused nodes, and lets go of the data of unused constants."""
    for node in reversed(module.graph.nodes):
        if not node.users and not node.is_impure(impure_random=False):
            if "constant" in node.meta:
                vars(module).pop(node.target, None)
                del node.meta["constant"]
            module.graph.erase_node(node)


@torch.no_grad()
def evaluate(module: GraphModule, inputs: Sequence[Tensor], observe: Observer | None = None) -> list[Tensor]:
    """Runs the graph, freeing each value after its last use. `observe` sees inputs and results, in bodies too."""
    values: dict[Node, Argument] = dict(zip(placeholders_of(module), inputs, strict=True))
    uses_left = {node: len(node.users) for node in module.graph.nodes}
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = node.meta["constant"] if "constant" in node.meta else getattr(module, node.target)
            continue
        if node.op == "call_function":
            args, kwargs = map_arg(node.args, values.__getitem__), map_arg(node.kwargs, values.__getitem__)
            if node.target in _CONTROL_FLOW:
                values[node] = _CONTROL_FLOW[node.target](*args, observe)
            else:
                values[node] = node.target(*args, **kwargs)
            for source in node.all_input_nodes:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del values[source]
        if observe is not None and isinstance(value := values.get(node), Tensor):
            observe(node, value)
    return [cast(Tensor, values[node]) for node in outputs_of(module)]


def _branch(
    condition: Tensor, then: GraphModule, otherwise: GraphModule, operands: Sequence[Tensor], observe: Observer | None
) -> list[Tensor]:
    return evaluate(then if condition else otherwise, operands, observe)


def _loop(
    test: GraphModule, body: GraphModule, carried: Sequence[Tensor], shared: Sequence[Tensor], observe: Observer | None
) -> list[Tensor]:
    while evaluate(test, [*carried, *shared], observe)[0]:
        carried = evaluate(body, [*carried, *shared], observe)
    return list(carried)


_CONTROL_FLOW: dict[Operator, Callable[..., list[Tensor]]] = {COND: _branch, WHILE_LOOP: _loop}
