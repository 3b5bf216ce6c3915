"""The back end as its callers see it: payloads, budgets, floats, control flow and refusals."""

import json
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from random_networks import I8, Network, check, on_host

from cortex_m_backend import CORES, CortexMBackend, CProgram, HostRunner, Style, generate
from tosa_opt import BackendError, BackendRejected, Budget
from tosa_spec import DType, Graph, Interpreter, Op, parse_graph

M4 = CortexMBackend("cortex-m4")


def stack(*widths, side=24):
    net = Network(1)
    net.narrow = lambda x: net.rescale(x, 2**-10 * net.numbers.uniform(0.5, 1, x.shape[3]), I8)
    net.weights = lambda shape: (net.graph.const(net.noise(shape, I8)), net.const(0, I8))
    x = net.input((1, side, side, widths[0]))
    for width in widths[1:]:
        x = net.pointwise(x, width)
        x = net.convolve(Op.DEPTHWISE_CONV2D, x, (3, 3, width, 1), width, pad=(1, 1, 1, 1))
    net.graph.outputs = [x]
    return net.graph


def test_the_payload_is_laid_out_as_documented():
    data = M4.emit(stack(4, 8)).payload.data
    program = CProgram.read(data)
    magic, version, constants, scratch, described, tosa = struct.unpack_from("<4s5I", data)
    assert (magic, version, scratch) == (b"CMCP", 1, program.scratch_size)
    assert len(data) == 32 + constants + described + tosa and data[-tosa:] == program.tosa
    assert CProgram.read(replace(program, tosa=b"").to_bytes()).source == program.source
    assert data[32 : 32 + constants] == program.constants and program.to_bytes() == data
    assert json.loads(zlib.decompress(data[32 + constants :]))["inputs"][0]["shape"] == [1, 24, 24, 4]
    for damaged, message in (data[:-9], "damaged"), (b"COP1" + data[4:], "not a"), (b"CMCP\2" + data[5:], "version 2"):
        with pytest.raises(BackendError, match=message):
            CProgram.read(damaged)


def test_layers_work_in_place():
    assert M4.emit(stack(32, 32, 32, 32)).estimate.scratch < 1.3 * 24 * 24 * 32


def test_a_budget_is_met_by_tiles(host):
    graph = stack(4, 64, 4)
    assert M4.emit(graph).estimate.scratch > 36_000
    partition = M4.compile(graph, budget=Budget(scratch=16_000))
    assert partition.is_verified and partition.tiled and partition.estimate.scratch <= 16_000


def test_layers_share_their_code_when_size_matters():
    graph = stack(8, 16, 24, 32, 40, side=6)
    sources = [
        CProgram.read(M4.emit(graph, Budget(optimize=goal)).payload.data).source for goal in ("performance", "size")
    ]
    fast, small = (source.count("LAYER int layer_") for source in sources)
    assert fast == 8 and small <= 3


def test_names_stay_text(host):
    graph = Graph()
    graph.outputs = [graph.add(Op.ABS, graph.input("x", (3,), DType.INT32), name='*/\n#error "é\\ ??/')]
    assert HostRunner(generate(graph, M4.core).program).run([np.array([-1, 2, -3], np.int32)])[0].tolist() == [1, 2, 3]


def test_floats_and_control_flow(host):
    graph = parse_graph("""
        graph more(%n: int32[1], %v: fp32[1,4,8]) {
            %three: int32[1] = const [3]  %go = greater(%three, %n)  return %go }
        graph turn(%n: int32[1], %v: fp32[1,4,8]) {
            %one: int32[1] = const [1]  %next = add(%n, %one)  %w = tanh(%v)  return %next, %w }
        graph same(%v: fp32[1,4,8]) { return %v }
        graph other(%v: fp32[1,4,8]) { %w = exp(%v)  return %w }
        graph main(%n: int32[1], %x: fp32[1,4,8], %flag: bool[1]) {
            %count, %y = while_loop(%n, %x, cond_graph=more, body_graph=turn)
            %z = cond_if(%flag, %y, then_graph=same, else_graph=other)
            %re, %im = rfft2d(%z)
            %half: fp16[1,4,5] = cast(%re)
            %total = reduce_sum(%half, axis=1)
            %best = argmax(%z, axis=2)
            return %count, %im, %total, %best }""")
    x = np.random.default_rng(0).standard_normal((1, 4, 8), np.float32)
    check(graph, [np.zeros(1, np.int32), x, np.array([False])], "cortex-m4", on_host, Style())
    assert generate(graph, M4.core).program.needs_libm and not generate(stack(4, 8), M4.core).program.needs_libm


def test_a_last_bit_of_a_float_does_not_fail_the_proof(host):
    graph = parse_graph("""graph main(%x: fp32[40,300]) {
        %sums = reduce_sum(%x, axis=1)  %big: fp32[1,1] = const [1048576.0]  %none: int8[1] = const [0]
        %scaled = mul(%sums, %big, %none)  %y: int32[40,1] = cast(%scaled)  return %y }""")
    partition, x = M4.compile(graph), [np.random.default_rng(0).standard_normal((40, 300), np.float32)]
    error = np.abs(M4.load(partition.payload.data, {}).run(x)[0] - Interpreter(graph).run(x)[0])
    assert partition.is_verified and 0 < error.max() < 100


def test_a_bad_index_is_reported(host):
    graph = parse_graph("graph main(%x: int8[1,3,2], %i: int32[1,1]) { %y = gather(%x, %i)  return %y }")
    runner, x = HostRunner(generate(graph, M4.core).program), np.arange(6, dtype=np.int8)
    assert runner.run([x, np.int32([2])])[0].ravel().tolist() == [4, 5]
    with pytest.raises(BackendError, match="out of range"):
        runner.run([x, np.int32([3])])


def test_refusals():
    with pytest.raises(BackendError, match=", ".join(CORES)):
        CortexMBackend("cortex-a53")
    with pytest.raises(BackendRejected, match="FP"):
        CortexMBackend("cortex-m4", floats=False).compile(
            parse_graph("graph main(%x: fp32[2]) { %y = exp(%x) return %y }")
        )
    graph = stack(4, 8)
    graph.operators[1].inputs[1] = graph.input("multipliers", (8,), DType.INT32)
    with pytest.raises(BackendRejected, match="dynamic"):
        M4.translate(M4.optimize(graph))
