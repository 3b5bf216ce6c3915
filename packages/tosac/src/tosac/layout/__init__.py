"""The layout stage: leaves the cheapest set of transposes in a TOSA graph."""

from functools import cache

from evt_layout import assign
from tosa_spec import NPUS, Graph
from tosac.layout.description import Description
from tosac.layout.emission import Emitter

__all__ = ["assign_layouts"]


def assign_layouts(graph: Graph, npu: str | None) -> Graph:
    """A new graph with the same inputs, outputs and bits. `npu` is "u55", "u65", "u85", or None for no NPU."""
    family = None if npu is None else NPUS[npu]

    @cache
    def rewrite(old: Graph) -> Graph:
        description = Description(old, family)
        assignment = assign(description.flow, description.transpose_cost)
        return Emitter(old, family, description, assignment.options, rewrite).emit()

    return rewrite(graph)
