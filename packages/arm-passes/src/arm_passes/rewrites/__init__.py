"""Rewrites of TOSA graphs whose layouts are settled. Each keeps every bit of every output."""

from arm_passes.rewrites.duplicates import merge_duplicates
from arm_passes.rewrites.widening import shield_widenings
from tosa_spec import Graph


def optimize_graph(graph: Graph, for_vela: bool = False) -> None:
    """In place. `for_vela` also steers around Vela's faults."""
    for body in graph.nested():
        merge_duplicates(body)
        if for_vela:
            shield_widenings(body)
    graph.prune()
