"""Attention in the form that lowers as a whole, a few heads at a time."""

import functools
import math
from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.pointwise import FusePointwisePass
from arm_passes.ir.nodes import aten, is_float, rank_of, shape_of, size_of, sole_user, source_of, target_of
from arm_passes.ir.operators import Softmax
from arm_passes.passes.base import PassResult

_ON_SCORES = (aten._softmax.default, aten.reshape.default, aten.mul.Tensor, aten.add.Tensor, aten.where.self)
_LEAST_PART = 1 << 16


class SplitAttentionPass(FormPass):
    """Puts softmax right before its matmul, and splits the heads so that the scores do not set the peak of SRAM."""

    _passes_required_after = frozenset({FusePointwisePass})
    target_ops = (aten.bmm.default,)

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        nodes = graph_module.graph.nodes
        scores = {score for node in nodes if node.target is aten.bmm.default for score in _scores_of(node)}
        others = (size_of(n) for n in nodes if is_float(n) and n.op != "get_attr" and n not in scores)
        self._room = max(_LEAST_PART, *others, 0)
        return super().call_submodule(graph_module, inputs)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        scores = _scores_of(node)
        if not scores:
            return None
        heads, rows, columns = shape_of(source_of(node))
        # Whole attention has cheaper layouts, so it is split only if it is the largest value, and then in earnest.
        at_once = heads if heads * rows * columns <= self._room else max(1, self._room // (2 * rows * columns))
        at_once = math.ceil(heads / math.ceil(heads / at_once))
        if at_once == heads and scores[0].target is aten._softmax.default:
            return None

        @functools.cache
        def part(value: Node, within: tuple[int, ...], first: int, last: int) -> Node:
            """Those heads of a value that broadcasts against leading axes `within`."""
            if value not in scores and value is not node:
                return _heads(make, value, within, first, last)
            if value.target is aten.reshape.default:
                return part(source_of(value), within, first, last)
            own = shape_of(value)[:-2]
            operands = [part(arg, own, first, last) if isinstance(arg, Node) else arg for arg in value.args]
            make.credit(value)
            is_softmax = value.target is aten._softmax.default
            return make.keep(target_of(value), *([operands[0], 2, False] if is_softmax else operands))

        parts = [part(node, (heads,), first, min(first + at_once, heads)) for first in range(0, heads, at_once)]
        return make(aten.cat.default, parts, 0)


def _scores_of(matmul: Node) -> list[Node]:
    """The values from a matmul's softmax back to the matmul of queries and keys; none unless it is attention."""
    found: list[Node] = []
    value: Node | None = source_of(matmul)
    shape = shape_of(source_of(matmul))

    def is_score(node: Node) -> bool:
        whole = is_float(node) and shape_of(node)[-2:] == shape[1:] and size_of(node) == math.prod(shape)
        return whole and sole_user(node) is not None and (node.target in _ON_SCORES or node.target is aten.bmm.default)

    while value is not None and is_score(value):
        if (softmax := Softmax.match(value)) and softmax.axis != rank_of(value) - 1:
            break
        found.append(value)
        value = None if value.target is aten.bmm.default else next(filter(is_score, value.all_input_nodes), None)
    while found and found[-1].target is aten.reshape.default:
        found.pop()
    return found if any(score.target is aten._softmax.default for score in found[:2]) else []


def _heads(make: CoreBuilder, value: Node, within: tuple[int, ...], first: int, last: int) -> Node:
    shape = (1,) * (len(within) + 2 - rank_of(value)) + shape_of(value)
    if math.prod(shape) == 1 and value.op == "get_attr":
        return make.reshape(value, [])
    flat = make.reshape(value, [math.prod(shape[:-2]), *shape[-2:]])
    used = torch.arange(math.prod(shape[:-2])).reshape(shape[:-2]).expand(within).flatten()[first:last]
    if used.min() == used.max() or (used.diff() == 1).all():
        return make.slice(flat, 0, int(used[0]), int(used[-1]) + 1)
    return make.keep(aten.index_select.default, flat, 0, make.constant(used))
