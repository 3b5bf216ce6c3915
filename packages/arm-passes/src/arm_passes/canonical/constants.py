"""Works out calls whose operands are all constants."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import Argument, map_aggregate

from arm_passes.canonical.schemas import has_tag
from arm_passes.ir.graph import add_call, add_constant, bodies_of, remove_dead_code
from arm_passes.ir.nodes import Keywords, Operator, aten, constant_of, data_of
from arm_passes.ir.operators import Layer
from arm_passes.passes.base import ArmPass, PassResult

_MAX_GROWN_ELEMENTS = 1 << 20
_MAX_REPEATED_ELEMENTS = 4096
_MAY_GROW = {aten.reshape.default, aten.cat.default}


def unexpanded(tensor: Tensor) -> Tensor:
    """`tensor` with one element along each axis that only repeats its memory."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(1) if stride == 0 else slice(None) for stride in tensor.stride())]


def shrunk(tensor: Tensor) -> Tensor:
    """`tensor` with one element along each axis where its values do not vary."""
    tensor = unexpanded(tensor)
    for axis, size in enumerate(tensor.shape):
        if size > 1:
            first = tensor.narrow(axis, 0, 1)
            if first.equal(tensor.narrow(axis, size - 1, 1)) and first.expand_as(tensor).equal(tensor):
                tensor = first
    return tensor


def is_all(node: Argument, value: float) -> bool:
    """Whether `node` is a constant with `value` in every element."""
    data = constant_of(node)
    return data is not None and bool((unexpanded(data) == value).all())


def call_on(op: Operator, args: Sequence[Argument], kwargs: Keywords, data: Callable[[Node], Tensor]) -> object:
    """Runs `op` on the CPU, with `data(node)` for each node."""

    def real(arg: Argument) -> Argument:
        if isinstance(arg, Node):
            return data(arg)
        return torch.device("cpu") if isinstance(arg, torch.device) else arg

    return op(*[map_aggregate(arg, real) for arg in args], **{name: real(arg) for name, arg in kwargs.items()})


def fold(op: Operator, args: Sequence[Argument], kwargs: Keywords, operands: Sequence[Node]) -> object:
    """The call's result; None if storing it would take far more room than storing its operands."""
    whole = [data_of(node) for node in operands]
    stored = [unexpanded(data) for data in whole]
    pointwise = has_tag(op, torch.Tag.pointwise) or op is aten._to_copy.default
    if pointwise and any(part is not data for part, data in zip(stored, whole, strict=True)):
        result = call_on(op, args, kwargs, lambda node: unexpanded(data_of(node)))
        if isinstance(result, Tensor):
            result = result.expand(torch.broadcast_shapes(*(data.shape for data in whole)))
    else:
        result = call_on(op, args, kwargs, data_of)
    if (pointwise or op in _MAY_GROW) and isinstance(result, Tensor):
        room = max(_MAX_GROWN_ELEMENTS, 2 * sum(data.numel() for data in stored))
        if unexpanded(result).numel() > room:
            return None
    return result


class ExpandConstantsLatePass(ArmPass):
    """Stores a large constant that only repeats itself once, and expands it at run time."""

    _passes_required_after = frozenset[type[ArmPass]]()

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = any([self.call(body).modified for body in bodies_of(graph_module)])  # noqa: C419 (visit all)
        graph = graph_module.graph
        for node in list(graph.find_nodes(op="get_attr")):
            data = constant_of(node)
            if data is None or data.numel() - unexpanded(data).numel() <= _MAX_REPEATED_ELEMENTS:
                continue
            for user in [user for user in node.users if user.target not in Layer.targets]:
                with graph.inserting_before(user):
                    small = add_constant(graph, unexpanded(data))
                    expanded = add_call(graph, aten.expand.default, small, list(data.shape), like=user)
                user.replace_input_with(node, expanded)
                modified = True
        if modified:
            remove_dead_code(graph_module)
        return PassResult(graph_module, modified)
