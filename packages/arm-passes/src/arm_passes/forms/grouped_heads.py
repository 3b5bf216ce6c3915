"""Grouped-query attention over a cache, without a copy of the cache for each head of a group."""

from typing import cast

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.caches import row_writes
from arm_passes.ir.graph import add_call, remove_dead_code
from arm_passes.ir.nodes import aten, rank_of, shape_of, size_of, sole_user, source_of, target_of
from arm_passes.ir.operators import Expand, Matmul, Permute, Reshape, Softmax
from arm_passes.ir.program import Program

_MOVERS = Reshape.targets | Permute.targets | Expand.targets


def group_heads(program: Program) -> None:
    """The heads that read the same keys or values become further rows of one matrix product. Edits in place."""
    stored = {value for old, new in program.state_updates for value in (old, *row_writes(old, new))}
    for node in program.module.graph.find_nodes(op="call_function", target=aten.bmm.default) if stored else ():
        chain, source = list[Node](), Matmul.of(node).y
        while source.target in _MOVERS and source not in stored:
            chain.insert(0, source)
            source = source_of(source)
        if source in stored and size_of(source) < size_of(Matmul.of(node).y):
            _regroup(node, source, chain)
    if stored:
        remove_dead_code(program.module)


def _regroup(node: Node, source: Node, chain: list[Node]) -> None:
    """Follows each element's number through the chain, to see whether that only repeats whole matrices."""
    (batch, depth, columns), x = shape_of(chain[-1]), Matmul.of(node).x
    groups, rest = divmod(size_of(source), depth * columns)
    if rest or not groups or batch % groups:
        return
    moved = numbers = torch.arange(size_of(source), dtype=torch.int32).reshape(shape_of(source))
    for mover in chain:
        moved = cast(Tensor, target_of(mover)(moved, *mover.args[1:]))
    moved = moved.reshape(groups, -1, depth, columns)
    is_turned = not (moved == numbers.reshape(groups, 1, depth, columns)).all()
    if is_turned and not (moved == numbers.reshape(groups, 1, columns, depth).transpose(2, 3)).all():
        return

    def reshaped(value: Node, *shape: int) -> Node:
        return add_call(node.graph, aten.reshape.default, value, list(shape), like=node)

    with node.graph.inserting_before(node):
        y = reshaped(source, groups, *((columns, depth) if is_turned else (depth, columns)))
        y = add_call(node.graph, aten.permute.default, y, [0, 2, 1], like=node) if is_turned else y
        while x.target in Reshape.targets and sole_user(x):
            x = source_of(x)
        # A softmax stays right before its matmul, since the two lower as a whole.
        softmax = Softmax.match(x) if sole_user(x) and shape_of(x)[-1:] == (depth,) else None
        if softmax and softmax.axis == rank_of(x) - 1:
            scores = reshaped(softmax.x, groups, size_of(x) // (groups * depth), depth)
            rows = add_call(node.graph, target_of(x), scores, 2, False, like=x)
        else:
            rows = reshaped(x, groups, size_of(x) // (groups * depth), depth)
        product = add_call(node.graph, aten.bmm.default, rows, y, like=node)
        node.replace_all_uses_with(reshaped(product, *shape_of(node)))
