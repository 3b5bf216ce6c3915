"""Rewrites of TOSA graphs whose layouts are settled. Each keeps every bit of every output."""

from arm_passes.rewrites.duplicates import merge_duplicates
from arm_passes.rewrites.widening import widen_before_magnifying
from tosa_spec import Graph


def optimize_graph(graph: Graph) -> None:
    """In place."""
    for body in graph.nested():
        merge_duplicates(body)
        widen_before_magnifying(body)
    graph.prune()
