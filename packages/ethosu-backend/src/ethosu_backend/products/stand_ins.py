"""Asks Vela how it would run each new operation: in which blocks, with what use of the NPU's RAM, and how fast.

A stand-in is a graph of that one operation, compiled with its constants in the memory that holds the stream.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ethosu_backend.products.terms import LARGEST_WEIGHT
from ethosu_backend.vela import run_vela
from ethosu_backend.vela_config import VelaConfig
from ethosu_sim import Issue, Settings, StreamEditor
from tosa_opt import NO_LIMITS, BackendRejected
from tosa_spec import DType, Graph, Op, write_graph

_BLOCK_REGISTERS = "OFM_BLK_HEIGHT_M1", "OFM_BLK_WIDTH_M1", "OFM_BLK_DEPTH_M1", "IFM_IB_END", "AB_START", "ACC_FORMAT"
_COPIED = 16, 16, 8
_OUTPUTS = {8: DType.INT8, 16: DType.INT16, 32: DType.INT32}


@dataclass(frozen=True)
class StandIn:
    """Vela's one operation for a stand-in, and its estimate for that."""

    operation: Issue
    cycles: int


@dataclass(frozen=True)
class CopyCosts:
    """How a copy through a table is run, and what it takes."""

    operation: Issue
    per_byte: float
    latency: int
    """The cycles of the smallest operation, from its first read to its last write."""


def blocks_of(operation: Issue) -> Settings:
    """They suit any size of the same kind of operation."""
    return {name: operation[name] for name in _BLOCK_REGISTERS}


@lru_cache(maxsize=256)
def convolution(config: VelaConfig, rows: int, depth: int, columns: int, terms: int, bits: int) -> StandIn:
    """Its weights are random, so that they take about a byte each, as in the stream."""
    graph, shape = Graph(), (columns, terms, 1, depth)
    weights = np.random.default_rng(0).integers(-LARGEST_WEIGHT, LARGEST_WEIGHT + 1, shape)
    zero, wide_zero = graph.const([0], DType.INT8), graph.const([0], DType.INT32)
    operands = graph.input("x", (1, terms, rows, depth), DType.INT8), graph.const(weights, DType.INT8), wide_zero
    result = graph.add(
        Op.CONV2D, *operands, zero, zero, acc_type=DType.INT32, pad=(0,) * 4, stride=(1, 1), dilation=(1, 1)
    )
    if bits < 32:
        scale = graph.const([3 << 29], DType.INT32), graph.const([40], DType.INT8)
        result = graph.add(Op.RESCALE, result, *scale, wide_zero, graph.const([0], _OUTPUTS[bits]), out=_OUTPUTS[bits])
    graph.outputs.append(result)
    return _compiled(graph, config, "CONV")


@lru_cache(maxsize=16)
def copy_costs(config: VelaConfig) -> CopyCosts:
    large, smallest = _copy(config, _COPIED), _copy(config, (1, 1, _COPIED[2]))
    return CopyCosts(large.operation, (large.cycles - smallest.cycles) / math.prod(_COPIED), smallest.cycles)


def _copy(config: VelaConfig, shape: tuple[int, int, int]) -> StandIn:
    """It reads a few bytes of each long row, as the real ones do."""
    graph = Graph()
    whole = graph.input("x", (1, *shape[:2], 8 * shape[2]), DType.INT8)
    part = graph.add(Op.SLICE, whole, graph.shape((0, 0, 0, 0)), graph.shape((1, *shape)))
    graph.outputs.append(graph.add(Op.TABLE, part, graph.const(np.arange(127, -129, -1), DType.INT8)))
    return _compiled(graph, config, "POOL")


def _compiled(graph: Graph, config: VelaConfig, name: str) -> StandIn:
    output = run_vela(write_graph(graph), config, NO_LIMITS)
    kernels = [
        each for each in StreamEditor(output.commands).operations if each.name in ("CONV", "POOL", "ELEMENTWISE")
    ]
    if [each.name for each in kernels] != [name]:
        raise BackendRejected(f"Vela does not run a stand-in as one {name}")
    return StandIn(kernels[0], output.estimate.cycles)
