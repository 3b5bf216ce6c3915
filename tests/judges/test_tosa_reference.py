"""tosa-spec against Arm's reference model, on random operators and graphs."""

import numpy as np
import pytest
from random_tosa import EVERYTHING, FORMS, RandomTosa

from tosa_spec import DType, Interpreter, Op, UnpredictableError, parse_graph, verify, write_graph
from tosac_tests.reference_model import ReferenceUnpredictable, run_reference

INTEGER_FORMS = [(op, form) for op, form in FORMS if not any(t.is_float for t in (*form.inputs, form.output))]
FLOAT32_FORMS = [(op, form) for op, form in FORMS if form.inputs[-1] is form.output is DType.FP32]


def operators(forms):
    return pytest.mark.parametrize("op", dict.fromkeys(op for op, _ in forms), ids=lambda op: op.name)


def cases(op, forms, count):
    for number, form in enumerate(form for other, form in forms if other is op):
        for seed in range(count):
            source = RandomTosa(1000 * number + seed)
            graph = source.operator(op, form)
            assert verify(graph, EVERYTHING) == []
            yield graph, source.arrays


@operators(INTEGER_FORMS)
def test_integer_results_are_exact_and_overflows_are_named(op):
    valid = 0
    for graph, arrays in cases(op, INTEGER_FORMS, 12):
        try:
            expected = run_reference(write_graph(graph), arrays)
        except ReferenceUnpredictable:
            with pytest.raises(UnpredictableError, match=op.name):
                Interpreter(graph, checked=True).run(arrays)
            continue
        valid += 1
        for checked in (False, True):
            np.testing.assert_array_equal(Interpreter(graph, checked).run(arrays)[0], expected[0])
    assert valid >= 4


@operators(FLOAT32_FORMS)
def test_float_results_are_close(op):
    for graph, arrays in cases(op, FLOAT32_FORMS, 5):
        for ours, expected in zip(
            Interpreter(graph).run(arrays), run_reference(write_graph(graph), arrays), strict=True
        ):
            np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("dtype", "wide"), [(DType.INT8, DType.INT32), (DType.INT16, DType.INT48)])
@pytest.mark.parametrize("channels", [1023, 1025, 1041, 5001])
def test_sums_around_the_limit_of_float32_are_exact(dtype, wide, channels):
    graph = parse_graph(f"graph main(%x: {dtype}[1,2,2,{channels}]) {{ return }}")
    weight, zero = graph.const(np.full((2, 1, 1, channels), 127, np.int8)), graph.const([0], DType.INT8)
    point = graph.const([-128 if dtype is DType.INT8 else 0], dtype)
    graph.outputs = [graph.add(Op.CONV2D, graph.inputs[0], weight, graph.const([1], wide), point, zero)]
    arrays = [np.full(graph.inputs[0].shape, dtype.bounds[1], dtype.numpy)]
    np.testing.assert_array_equal(Interpreter(graph).run(arrays)[0], run_reference(write_graph(graph), arrays)[0])


@pytest.mark.parametrize("rounding", ["single_round", "double_round"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("shift", [31, 32, 36, 37, 44, 45, 53])
def test_rescale_is_exact_on_both_sides_of_every_tie(rounding, dtype, shift):
    multipliers = [2**30, 2**31 - 1, 1518500249]
    ties = (np.arange(-130, 130)[:, None] + 0.5) * 2.0**shift / multipliers
    x = (ties.round() + np.arange(-16, 17)[:, None, None]).clip(-(2**30), 2**30 - 1).astype(np.int32)
    graph = parse_graph(f"""
        graph main(%x: int32{list(x.shape)}) {{
          %m: int32[3] = const {multipliers}  %s: int8[3] = const {[shift] * 3}
          %in: int32[1] = const [0]  %out: {dtype}[1] = const [{-3 if dtype == "int8" else 0}]
          %y: {dtype}{list(x.shape)} = rescale(%x, %m, %s, %in, %out, rounding_mode={rounding}, per_channel=true)
          return %y
        }}""")
    np.testing.assert_array_equal(Interpreter(graph).run([x])[0], run_reference(write_graph(graph), [x])[0])


@pytest.mark.parametrize("copies", [1, 2])
def test_int16_table_is_exact_for_every_input(copies):
    x = np.arange(-(2**15), 2**15, dtype=np.int16)[:: 3 - copies]
    graph = parse_graph(f"graph main(%x: int16[{x.size}]) {{ return }}")
    table = graph.const(np.random.default_rng(0).integers(-16000, 16000, 513), DType.INT16)
    graph.outputs = [graph.add(Op.TABLE, graph.inputs[0], table)]
    np.testing.assert_array_equal(Interpreter(graph).run([x])[0], run_reference(write_graph(graph), [x])[0])


@pytest.mark.parametrize("op", [Op.CONV2D, Op.DEPTHWISE_CONV2D], ids=lambda op: op.name)
def test_convolutions_larger_than_a_block_are_exact(op):
    rng = np.random.default_rng(0)
    graph = parse_graph("graph main(%x: int8[2,20,1000,32]) { return }")
    weight = rng.integers(-128, 128, (2, 3, 3, 32) if op is Op.CONV2D else (3, 3, 32, 1), dtype=np.int8)
    constants = [graph.const(weight), graph.const([5], DType.INT32), *[graph.const([-7], DType.INT8)] * 2]
    graph.outputs = [graph.add(op, graph.inputs[0], *constants, pad=[1, 1, 1, 1])]
    arrays = [rng.integers(-128, 128, graph.inputs[0].shape, dtype=np.int8)]
    np.testing.assert_array_equal(Interpreter(graph).run(arrays)[0], run_reference(write_graph(graph), arrays)[0])


def test_the_reference_model_runs_our_loops_branches_and_variables():
    graph = parse_graph("""
        variable $total: int32[1] = [100]
        graph positive(%n: int32[1]) { %zero: int32[1] = const [0]  %more = greater(%n, %zero)  return %more }
        graph down(%n: int32[1]) { %three: int32[1] = const [3]  %less = sub(%n, %three)  return %less }
        graph settle(%n: int32[1]) { %m = while_loop(%n, cond_graph=positive, body_graph=down)  return %m }
        graph main(%c: bool[1], %n: int32[1]) {
          %m = cond_if(%c, %n, then_graph=settle, else_graph=down)
          %old = variable_read(variable=$total)  %new = add(%old, %m)  variable_write(%new, variable=$total)
          return %new
        }""")
    for condition, expected in ((True, 98), (False, 107)):
        arrays = [np.array([condition]), np.array([10], np.int32)]
        assert Interpreter(graph).run(arrays) == run_reference(write_graph(graph), arrays) == [expected]
