"""Graphs that tosac would never write get payloads with their bits, or a refusal that says why."""

import numpy as np
import pytest
from small_graphs import convolutions

from ethosu_backend import VELA_FAULTS, EthosUBackend
from ethosu_backend.rewrites.alternatives import alternatives
from ethosu_sim import Simulator
from tosa_opt import BackendRejected, Budget
from tosa_spec import Interpreter, Op, RoundingMode, parse_graph, read_graph

BACKENDS = [EthosUBackend("ethos-u55-128"), EthosUBackend("ethos-u85-256")]
CLAMPED = "%y = clamp(%x, min_val=0, max_val=9)"
EXAMPLES = {fault.name: fault.example for fault in VELA_FAULTS}

on_both = pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)


def assert_same_bits(graph, partition):
    rng = np.random.default_rng(7)
    inputs = [rng.integers(-128, 128, x.shape).astype(x.dtype.numpy) for x in graph.inputs]
    expected, found = Interpreter(graph).run(inputs), Simulator(partition.payload.data).run(inputs)
    assert partition.is_verified and [a.tobytes() for a in found] == [a.tobytes() for a in expected]


@on_both
@pytest.mark.parametrize(
    "body",
    [
        "return %x",
        f"{CLAMPED}  return %y, %x, %y",
        f"%dead: fp32[1,2,2,4] = cast(%x)  {CLAMPED}  return %y",
        """%flat: int8[8] = const [1, -2, 3, 4, 5, 6, -7, 8]  %shape: shape[4] = const [4, 1, 1, 2]
        %turned = reshape(%flat, %shape)  %w = transpose(%turned, perms=[3,1,2,0])
        %b: int32[2] = const [5, -5]  %z: int8[1] = const [0]  %y = conv2d(%x, %w, %b, %z, %z)  return %y""",
    ],
    ids=["only an input", "repeated ports", "dead floats", "moved weights"],
)
def test_odd_graphs(backend, body):
    graph = parse_graph(f"graph main(%x: int8[1,2,2,4]) {{ {body} }}")
    assert_same_bits(graph, backend.compile(graph))


@on_both
def test_double_rounding_as_from_tflite(backend):
    graph = read_graph(convolutions(2))
    single = backend.compile(graph).payload.data
    for operator in graph.operators:
        if operator.op is Op.RESCALE:
            operator.attrs["rounding_mode"] = RoundingMode.DOUBLE_ROUND
    assert_same_bits(graph, double := backend.compile(graph))
    assert double.payload.data != single


@pytest.mark.parametrize("name", ["", "x.0", 'a\0 é,"\n'])
def test_a_graph_is_tiled_whatever_its_names(name):
    graph = read_graph(convolutions(2))
    graph.outputs = [graph.add(Op.MAX_POOL2D, *graph.outputs, kernel=(4, 4), stride=(4, 4))]
    for operator in graph.operators:
        operator.location = name
    for value in graph.users():
        value.name = name
    partition = BACKENDS[0].compile(graph, budget=Budget(scratch=40_000))
    assert partition.estimate.scratch <= 40_000 and all(stage.first for stage in partition.tiled) and partition.tiled
    assert_same_bits(graph, partition)


@on_both
def test_twin_convolutions_keep_their_own_biases_without_a_repair(backend):
    graph = EXAMPLES["weight_cache_bias"]()
    graph.operators[0].inputs[2] = graph.const(np.int32([49]))
    assert_same_bits(graph, partition := backend.compile(graph))
    assert not partition.repairs


def test_no_repair_of_an_exact_compile_changes_a_multiplier():
    graph = EXAMPLES["weight_cache_bias"]()

    def multipliers(exact):
        graphs = filter(None, (each.applied(graph, 0) for each in alternatives(graph.operators[0], exact)))
        return {int(o.inputs[1].data[0]) for each in graphs for o in each.operators if o.op is Op.RESCALE}

    assert multipliers(False) - multipliers(True) == {1288490187}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph main(%x: fp32[4]) { %y = add(%x, %x)  return %y }", "Ethos-U55 cannot run ADD 'y'.* FP profile"),
        ("graph main(%x: int32[4]) { %y = intdiv(%x, %x)  return %y }", "at y: u55: the NPU has no INTDIV"),
        (f"graph main(%spare: int8[4], %x: int8[4]) {{ {CLAMPED}  return %y }}", "input 'spare'"),
        ("graph main(%x: int8[4]) { return }", "no outputs"),
        ("graph main(%x: int32[1]) { %s: int8[1] = const [50]  %y = mul(%x, %x, %s)  return %y }", "MUL at y twice"),
        (
            """variable $v: int32[1] = [0]
            graph main(%x: int32[1]) { variable_write(%x, variable=$v)  return %x }""",
            "var extension",
        ),
    ],
    ids=["floats", "division", "unread input", "no output", "long shift", "state"],
)
def test_refusals(text, message):
    with pytest.raises(BackendRejected, match=message):
        BACKENDS[0].compile(parse_graph(text))
