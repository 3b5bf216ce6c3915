"""Rewrites of TOSA graphs whose layouts are settled. Each keeps every bit of every output."""

from arm_passes.rewrites.duplicates import merge_duplicates
from tosa_spec import Graph


def optimize_graph(graph: Graph) -> None:
    """In place."""
    for body in graph.nested():
        merge_duplicates(body)
    graph.prune()
