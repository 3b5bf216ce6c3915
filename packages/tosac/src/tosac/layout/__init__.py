"""The layout stage: leaves the cheapest set of transposes in a TOSA graph."""

from functools import cache

from evt_layout import Buffer, Layout, assign
from tosa_spec import Graph
from tosac.layout.description import Description
from tosac.layout.emission import Emitter
from tosac.layout.transposes import plan_transpose

_NEVER = 1e15

__all__ = ["assign_layouts"]


def assign_layouts(graph: Graph, npu: str | None) -> Graph:
    """A new graph with the same inputs, outputs and bits. `npu` is "u55", "u65", "u85", or None for no NPU."""

    def transpose_cost(step: Layout, buffer: Buffer) -> float:
        # Only int48 is wider than four bytes, and TRANSPOSE does not take it.
        return _NEVER if buffer.itemsize > 4 else plan_transpose(npu, step, buffer.itemsize).cost

    @cache
    def rewrite(old: Graph) -> Graph:
        description = Description(old, npu)
        assignment = assign(description.flow, transpose_cost)
        return Emitter(old, npu, rewrite).emit(description, assignment)

    return rewrite(graph)
