"""The layout stage: leaves the cheapest set of transposes in a TOSA graph."""

from functools import cache

from evt_layout import Frame, assign
from tosa_opt.layout.costs import LayoutCosts, round_up
from tosa_opt.layout.description import Description
from tosa_opt.layout.emission import Emitter
from tosa_opt.layout.operators import is_bound_to_layout
from tosa_spec import Graph, read_graph, write_graph

__all__ = ["Frame", "LayoutCosts", "assign_layouts", "round_up"]


def assign_layouts(graph: Graph, costs: LayoutCosts | None = None) -> Graph:
    """A new graph with the same inputs, outputs and bits. Without `costs`, it moves the fewest bytes.

    A graph with a block-scaled type, or with a MATMUL that broadcasts, keeps the layouts that it has.
    """
    if any(map(is_bound_to_layout, (operator for body in graph.nested() for operator in body.operators))):
        return read_graph(write_graph(graph))

    @cache
    def rewrite(old: Graph) -> Graph:
        description = Description(old, costs)
        assignment = assign(description.flow, description.transpose_cost)
        return Emitter(old, costs, description, assignment.options, rewrite).emit()

    return rewrite(graph)
