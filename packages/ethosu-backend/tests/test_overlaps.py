"""Vela lets some kernels start too early. Proving a payload mends that, and leaves the graph alone."""

import numpy as np
import pytest

from ethosu_backend import EthosUBackend
from ethosu_sim import MissingWaitError, Simulator
from tosa_spec import parse_graph, read_graph, write_graph

POOLED = "%a = max_pool2d(%x, kernel=[3,3], stride=[1,1], pad=[1,1,1,1])"
TRANSPOSED = "%t = transpose(%a, perms=[0,2,1,3])  %y = max_pool2d(%t, kernel=[1,3], stride=[1,1], pad=[0,0,1,1])"
HALVES = """%size: shape[4] = const [1,8,7,16]  %left: shape[4] = const [0,0,0,0]  %right: shape[4] = const [0,0,7,0]
    %l = slice(%a, %left, %size)  %r = slice(%a, %right, %size)  %none: int8[1] = const [0]  %y = mul(%r, %l, %none)"""
STRIDED = "%y = max_pool2d(%a, kernel=[1,1], stride=[2,2], pad=[0,0,0,0])"


@pytest.mark.parametrize(
    ("npu", "shape", "rest"),
    [
        ("ethos-u55-64", [1, 28, 28, 16], TRANSPOSED),
        ("ethos-u55-32", [1, 8, 14, 16], HALVES),
        ("ethos-u55-256", [1, 15, 31, 16], STRIDED),
    ],
    ids=["square transpose", "two slices", "stride beyond the window"],
)
def test_an_overlap_that_goes_too_far_is_mended(npu, shape, rest):
    backend, image = EthosUBackend(npu), np.zeros(shape, np.int8)
    graph = read_graph(write_graph(parse_graph(f"graph main(%x: int8{shape}) {{ {POOLED} {rest} return %y }}")))
    backend.rewrite(graph)
    unproven = backend.translate(graph)
    with pytest.raises(MissingWaitError, match="with BLOCKDEP"):
        Simulator(unproven.payload.data).run([image])
    proven = backend.prove(unproven)
    Simulator(proven.payload.data).run([image])
    assert (proven.is_verified, proven.repairs, proven.tosa) == (True, (), unproven.tosa)
