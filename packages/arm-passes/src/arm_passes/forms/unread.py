"""Rows that nothing reads are not computed, as where a transformer's last block serves only the class token."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch.fx import GraphModule, Node
from torch.fx.node import Argument, map_arg

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.attention import SplitAttentionPass
from arm_passes.forms.base import FormPass
from arm_passes.ir.call import Call
from arm_passes.ir.nodes import is_float, rank_of, shape_of, target_of
from arm_passes.ir.operators import ChannelAffine, Linear, Matmul, Norm, Permute, Reduction, Reshape, Slice, Softmax
from arm_passes.passes.base import PassResult


class _Part(NamedTuple):
    axis: int
    start: int
    stop: int


class SkipUnreadRowsPass(FormPass):
    """Moves a slice back through the operators that treat its positions apart, if they have no other use."""

    _passes_ordered_after = frozenset({SplitAttentionPass})

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        self._parts = self._parts_worth_making(graph_module)
        self._made: dict[Node, Node] = {}
        return super().call_submodule(graph_module, inputs)

    def _parts_worth_making(self, graph_module: GraphModule) -> dict[Node, _Part]:
        """The values of which all users read the same part, and that lead back to a layer or a matmul."""
        parts: dict[Node, _Part] = {}
        for node in reversed(graph_module.graph.nodes):
            if self._wants(node) and is_float(node):
                part, *others = {_read_by(user, node, parts.get(user)) for user in node.users}
                if part is not None and not others and _operand_parts(node, part) is not None:
                    parts[node] = part
        worth: dict[Node, _Part] = {}
        for node in reversed(parts):
            if node.target in Linear.targets | Matmul.targets or any(x in worth for x in node.all_input_nodes):
                worth[node] = parts[node]
        return worth

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        if (part := self._parts.get(node)) is None:
            cut = Slice.match(node)
            return self._made.get(cut.x) if cut else None
        read, call = _operand_parts(node, part) or {}, Call.of(node)

        def operand(x: Node) -> Node:
            return self._made.get(x) or (make.slice(x, *read[x]) if x in read else x)

        if isinstance(call, Reshape):
            shape = [part.stop - part.start if axis == part.axis else size for axis, size in enumerate(call.shape)]
            self._made[node] = make.reshape(operand(call.x), shape)
        elif isinstance(call, Permute):
            self._made[node] = make.permute(operand(call.x), call.order)
        elif isinstance(call, Linear):
            self._made[node] = make.keep_call(replace(call, x=operand(call.x)))
        else:
            self._made[node] = make.keep(target_of(node), *map_arg(node.args, operand), **node.kwargs)
        return None


def _read_by(user: Node, node: Node, wanted: _Part | None) -> _Part | None:
    """The part of `node` that the user needs for the `wanted` part of its result. None stands for all."""
    if cut := Slice.match(user):
        is_small = cut.step == 1 and 2 * len(cut.taken) <= shape_of(node)[cut.axis]
        return _Part(cut.axis, cut.start, cut.stop) if is_small else None
    return (_operand_parts(user, wanted) or {}).get(node) if wanted else None


def _operand_parts(node: Node, part: _Part) -> dict[Node, _Part] | None:
    """What that part of the result reads of each operand that it does not read whole. None if it reads them all."""
    call, axis, last = Call.of(node), part.axis, rank_of(node) - 1
    match call:
        case Reshape():
            earlier = _before_reshape(part, shape_of(call.x), shape_of(node))
            return {call.x: earlier} if earlier else None
        case Permute():
            return {call.x: part._replace(axis=call.axis_before(axis))}
        case Linear() | Norm():
            is_alone = all(other.op == "get_attr" for other in node.all_input_nodes if other is not call.x)
            return {call.x: part} if axis < last and is_alone else None
        case Softmax():
            return {call.x: part} if axis != call.axis else None
        case Reduction():
            return {call.x: part} if axis not in call.axes else None
        case Matmul() if call.x is not call.y:
            return dict.fromkeys([call.data, [call.x], [call.y]][axis], part)
    if not (call.is_pointwise or isinstance(call, ChannelAffine)):
        return None
    places = {x: axis - rank_of(node) + rank_of(x) for x in node.all_input_nodes}
    return {x: part._replace(axis=place) for x, place in places.items() if place >= 0 and shape_of(x)[place] > 1}


def _before_reshape(part: _Part, old: Sequence[int], new: Sequence[int]) -> _Part | None:
    """The same elements as a part of the old shape, if an axis of that starts where the part's does."""
    outer, inner = math.prod(new[: part.axis]), math.prod(new[part.axis + 1 :])
    axis = next((axis for axis, size in enumerate(old) if size > 1 and math.prod(old[:axis]) == outer), None)
    if axis is None:
        return None
    (start, before), (stop, after) = (divmod(end * inner, math.prod(old[axis + 1 :])) for end in part[1:])
    return None if before or after else _Part(axis, start, stop)
