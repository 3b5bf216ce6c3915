"""Finds the few values from which a large one is scaled, as in a squeeze-excite block.

Their errors reach every pixel alike, so nothing averages them out, and they differ much from sample to sample. Their
layers have one row, and wait for their weights at any width.
"""

from torch.fx import Node

from arm_passes.ir.nodes import aten, is_float, size_of, variable_inputs
from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence

_LEAST_SPREAD = 16  # each value of a gate scales at least this many, and is pooled from as many


def pooled_gates(evidence: Evidence) -> list[Demand]:
    """The operators from each pooling to the product that its gate enters."""
    scaled: dict[Node, int] = {}
    for node in reversed([node for node in evidence.nodes if is_float(node) and node.op == "call_function"]):
        sizes = [size_of(user) if user.target is aten.mul.Tensor else 0 for user in node.users]
        largest = max([*sizes, *(scaled.get(user, 0) for user in node.users)], default=0)
        if largest >= _LEAST_SPREAD * size_of(node):
            scaled[node] = largest
    pooled: set[Node] = set()
    for node in reversed(scaled):
        if any(x in pooled or size_of(x) >= _LEAST_SPREAD * size_of(node) for x in variable_inputs(node)):
            pooled.add(node)
    return demand(Need.WIDE_IF_SMALL, pooled, "a few pooled values scale a whole map")
