"""Graphs that several tests compile."""

import numpy as np

from tosa_opt import NO_LIMITS
from tosa_spec import DType, Graph, Op, RoundingMode, read_graph, write_graph


def convolutions(layers):
    random, graph = np.random.default_rng(0), Graph()
    x = graph.input("x", (1, 32, 32, 16), DType.INT8)
    zero, zero32 = graph.const(np.zeros(1, np.int8)), graph.const(np.zeros(1, np.int32))
    scale = graph.const(np.array([1 << 30], np.int32)), graph.const(np.array([40], np.int8))
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1)}
    rounding = {"scale32": True, "rounding_mode": RoundingMode.SINGLE_ROUND, "per_channel": False}
    for index in range(layers):
        weights = graph.const(random.integers(-127, 128, (48, 3, 3, x.shape[-1]), np.int8))
        sums = graph.add(Op.CONV2D, x, weights, graph.const(np.zeros(48, np.int32)), zero, zero, **window)
        x = graph.add(Op.RESCALE, sums, *scale, zero32, zero, out=DType.INT8, name=f"layer{index}", **rounding)
    graph.outputs = [graph.add(Op.CLAMP, x, min_val=-3, max_val=100, name="clamped")]
    return write_graph(graph)


def emitted(tosa, backend, budget=NO_LIMITS):
    return backend.emit(read_graph(tosa), budget)
