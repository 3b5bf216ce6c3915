"""Rewrites of TOSA graphs whose layouts are settled."""

from arm_passes.rewrites.duplicates import merge_duplicates
from arm_passes.rewrites.padding import fold_padding
from arm_passes.rewrites.tiling.tiler import Tiler, Tiling
from arm_passes.rewrites.vela.alternatives import Alternative, alternatives
from arm_passes.rewrites.vela.faults import VELA_FAULTS, VelaFault, avoid_faults
from arm_passes.rewrites.vela.pools import avoid_pools
from tosa_spec import Graph

__all__ = ["VELA_FAULTS", "Alternative", "Tiler", "Tiling", "VelaFault", "alternatives", "optimize_graph"]


def optimize_graph(graph: Graph, for_vela: bool = False, npu: str = "") -> None:
    """In place. `for_vela` also avoids Vela's faults: on every NPU whose name, such as ethos-u55-128, starts so."""
    for body in graph.nested():
        merge_duplicates(body)
    graph.prune()
    if for_vela:
        for body in graph.nested():
            fold_padding(body)
            avoid_pools(body, npu)
        avoid_faults(graph, npu)
