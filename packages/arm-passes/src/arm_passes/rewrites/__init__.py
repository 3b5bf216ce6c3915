"""Rewrites of TOSA graphs whose layouts are settled. Each keeps every bit of every output."""

from arm_passes.lowering.strategy import Strategy
from arm_passes.rewrites.duplicates import merge_duplicates
from arm_passes.rewrites.maximum import halve_maxima
from tosa_spec import Graph, TosaSpecification


def optimize_graph(graph: Graph, spec: TosaSpecification, strategy: Strategy | None = None) -> None:
    """In place. A strategy adds the rewrites that pay only on an Ethos-U."""
    for body in graph.nested():
        merge_duplicates(body)
        if strategy is not None and strategy.maximum_by_halving:
            halve_maxima(body, spec)
    graph.prune()
