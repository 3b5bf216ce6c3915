"""Operators whose parts compare values. An NPU without truth values would share each with the CPU, back and forth."""

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.ir.call import Call
from arm_passes.ir.nodes import constant_of, size_of
from tosa_spec import Device


def cannot_compare(b: CoreBuilder) -> bool:
    return b.spec is not None and not Device.for_spec(b.spec).has_bool


def stays_whole(b: CoreBuilder, x: Node, y: Node) -> bool:
    """Whether a pointwise call is best left to its CPU kernel. A function of one value is not: it becomes a table."""
    if not cannot_compare(b):
        return False
    pending = _varying([x, y])
    while len(pending) > 1:
        latest = max(pending)  # nodes compare by their place in the graph
        if latest.op != "call_function" or not Call.of(latest).is_pointwise:
            return True
        pending = (pending - {latest}) | _varying(latest.all_input_nodes)
    return False


def _varying(nodes: list[Node]) -> set[Node]:
    return {node for node in nodes if constant_of(node) is None or size_of(node) > 1}
