import weakref

import numpy as np
import pytest

from tosa_spec import Interpreter, TosaError, UnpredictableError, parse_graph

ABS = "graph main(%x: int32[2]) { %y = abs(%x) return %y }"
NAN = float("nan")


def test_state_carries_over_until_reset(sample, sample_inputs):
    interpreter = Interpreter(sample)
    assert [interpreter.run(sample_inputs)[1].item() for _ in range(3)] == [4, 5, 6]
    interpreter.reset()
    _, count, clamped, nibbles = interpreter.run(sample_inputs)
    assert (count.item(), clamped.tolist(), nibbles.tolist()) == (4, [-1, 0.5], [-7, 7, 1])


def test_a_failed_run_changes_no_state():
    graph = parse_graph("""
        variable $v: int32[1] = [7]
        graph main(%x: int32[1]) {
          %old = variable_read(variable=$v)  variable_write(%x, variable=$v)  %y = intdiv(%old, %x)  return %y
        }""")
    interpreter = Interpreter(graph)
    with pytest.raises(UnpredictableError, match="INTDIV 'y': division by zero"):
        interpreter.run([[0]])
    assert interpreter.run([[-2]]) == [-3]


def test_only_a_checked_run_names_an_overflow():
    arrays = [np.array([-(2**31), -1], np.int32)]
    assert Interpreter(parse_graph(ABS)).run(arrays)[0][1] == 1
    with pytest.raises(UnpredictableError, match="ABS 'y': the int32 result reaches 2147483648"):
        Interpreter(parse_graph(ABS), checked=True).run(arrays)


@pytest.mark.parametrize("index", [-1, 2])
def test_a_bad_index_never_wraps(index):
    graph = parse_graph("graph main(%v: int8[1,2,1], %i: int32[1,1]) { %y = gather(%v, %i) return %y }")
    with pytest.raises(UnpredictableError, match=f"an index reaches {index}"):
        Interpreter(graph).run([[[[1], [2]]], [[index]]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], "expected 1 inputs, but got 0"),
        (np.zeros((1, 2), np.int32), "a list of arrays"),
        ([[1, 2, 3]], r"input 'x' must have shape \[2\], not \[3\]"),
        ([[0.5, 1]], "input 'x': values from 0.5 to 1.0 do not all fit int32"),
        ([[2**31, 1]], "do not all fit int32"),
        ([["a", "b"]], "does not fit int32"),
    ],
)
def test_bad_inputs(arrays, message):
    with pytest.raises(TosaError, match=message):
        Interpreter(parse_graph(ABS)).run(arrays)


def test_any_memory_layout_gives_the_same_result(sample, sample_inputs):
    expected = Interpreter(sample).run(sample_inputs)[0]
    image = sample_inputs[0]
    for twin in (np.asfortranarray(image), image.astype(">i2"), image[:, ::-1].copy()[:, ::-1], image.tolist()):
        np.testing.assert_array_equal(Interpreter(sample).run([twin, *sample_inputs[1:]])[0], expected)


def test_outputs_are_the_callers_own():
    interpreter = Interpreter(parse_graph("graph main(%x: int8[1]) { %c: int8[1] = const [5] return %x, %c }"))
    x = np.array([1], np.int8)
    for output in interpreter.run([x]):
        output[0] = 0
    assert interpreter.run([x]) == [1, 5]


def test_values_are_freed_after_their_last_use():
    graph = parse_graph("graph main(%x: int32[2]) { %a = abs(%x) %b = abs(%a) %c = abs(%b) %d = abs(%c) return %d }")
    seen, alive = {}, []

    def observe(value, array):
        seen[value.name] = weakref.ref(array)
        alive.append("".join(name for name in "abcd" if name in seen and seen[name]() is not None))

    Interpreter(graph).run([[1, 2]], observe)
    assert alive == ["", "a", "ab", "bc", "cd"]


@pytest.mark.parametrize(
    ("body", "propagated", "ignored"),
    [
        ("reduce_max(%x, axis=0, nan_mode=?)", [NAN], [2]),
        ("argmax(%x, axis=0, nan_mode=?)", 1, 2),
        ("clamp(%x, min_val=0, max_val=1, nan_mode=?)", [0, NAN, 1], [0, 0, 1]),
    ],
)
def test_nan_modes(body, propagated, ignored):
    for mode, expected in (("propagate", propagated), ("ignore", ignored)):
        graph = parse_graph(f"graph main(%x: bf16[3]) {{ %y = {body.replace('?', mode)} return %y }}")
        np.testing.assert_array_equal(Interpreter(graph).run([[-np.inf, NAN, 2]])[0].astype(float), expected)


def test_parameters_may_arrive_with_the_inputs():
    graph = parse_graph("""graph main(%x: int32[2], %m: int32[1], %s: int8[1]) {
        %in: int32[1] = const [0]  %out: int8[1] = const [1]  %y: int8[2] = rescale(%x, %m, %s, %in, %out)
        return %y }""")
    interpreter = Interpreter(graph)
    assert [interpreter.run([[10, -10], [m], [2]])[0].tolist() for m in (1, 99)] == [[4, -1], [127, -128]]
    with pytest.raises(UnpredictableError, match="shifts must be from 2 to 62"):
        interpreter.run([[10, -10], [1], [63]])


def test_custom_operators_need_a_meaning():
    graph = parse_graph('graph main(%x: int8[2]) { %y: int8[2] = custom(%x, operator_name="twice") return %y }')
    with pytest.raises(TosaError, match="pass the meaning of 'twice'"):
        Interpreter(graph)
    twice = Interpreter(graph, custom={"twice": lambda operator, arrays: [arrays[0] * 2]})
    assert twice.run([[1, 2]])[0].tolist() == [2, 4]


def test_an_illegal_graph_is_refused():
    with pytest.raises(TosaError, match="not valid TOSA: ABS 'y': TOSA has no form"):
        Interpreter(parse_graph(ABS.replace("int32", "int8")))


def test_endless_loops_end():
    graph = parse_graph("""
        graph always() { %yes: bool[] = const [true] return %yes }
        graph nothing() { return }
        graph main() { while_loop(cond_graph=always, body_graph=nothing) return }""")
    with pytest.raises(TosaError, match="WHILE_LOOP: the run passed max_iterations=50"):
        Interpreter(graph, max_iterations=50).run([])


def test_branches_cannot_multiply_without_end():
    text = "graph g0(%c: bool[]) { return }"
    for n in range(30):
        branch = f"cond_if(%c, %c, then_graph=g{n}, else_graph=g{n})"
        text += f"graph g{n + 1}(%c: bool[]) {{ {branch} {branch} return }}"
    graph = parse_graph(text)
    with pytest.raises(TosaError, match="max_iterations=50"):
        Interpreter(graph, max_iterations=50).run([True])


def test_huge_padding_is_refused_before_it_is_allocated():
    graph = parse_graph("""graph main(%x: int8[1,1,1,1]) { %z: int8[1] = const [0]
        %y = avg_pool2d(%x, %z, %z, kernel=[1000000, 1000000], stride=[1, 1], pad=[999999, 0, 999999, 0])
        return %y }""")
    with pytest.raises(TosaError, match="exceeds the limit"):
        Interpreter(graph)
