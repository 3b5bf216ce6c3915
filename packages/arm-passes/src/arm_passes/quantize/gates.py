"""Finds the few values from which a large one is scaled, as in a squeeze-excite block.

Their errors reach every pixel alike, so nothing averages them out, and they differ much from sample to sample. Their
layers have one row, and wait for their weights at any width.
"""

from collections.abc import Sequence

from torch.fx import Node

from arm_passes.ir.nodes import aten, is_float, size_of, variable_inputs

_LEAST_SPREAD = 16


def find_gates(nodes: Sequence[Node]) -> set[Node]:
    """The operators from each pooling to the product that its gate enters."""
    scaled: dict[Node, int] = {}
    for node in reversed([node for node in nodes if is_float(node) and node.op == "call_function"]):
        sizes = [size_of(user) if user.target is aten.mul.Tensor else 0 for user in node.users]
        largest = max([*sizes, *(scaled.get(user, 0) for user in node.users)], default=0)
        if largest >= _LEAST_SPREAD * size_of(node):
            scaled[node] = largest
    pooled: set[Node] = set()
    for node in reversed(scaled):
        if any(x in pooled or size_of(x) >= _LEAST_SPREAD * size_of(node) for x in variable_inputs(node)):
            pooled.add(node)
    return pooled
