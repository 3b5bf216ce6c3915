"""Graphs with unknown axes and shape operators."""

import numpy as np
import pytest
from random_tosa import FORMS, RandomTosa
from random_tosa_1_1 import EVERYTHING_1_1, OPS, cases

from tosa_spec import (
    UNKNOWN,
    Graph,
    Interpreter,
    Op,
    TosaError,
    TosaSpecification,
    format_graph,
    is_resolved,
    parse_graph,
    read_graph,
    read_version,
    resolve_shapes,
    verify,
    write_graph,
)

HALVES = """graph main(%x: int32[?,4]) {
  %n = dim(%x, axis=0)
  %two: shape[1] = const [2]
  %rows = mul_shape(%n, %two)
  %shape = concat_shape(%rows, %two)
  %y: int32[?,2] = reshape(%x, %shape)
  %sums = reduce_sum(%y, axis=1) at "model.py:3"
  return %sums
}"""


def loosened(graph, rng):
    """A copy in which some axes of the inputs are unknown, and all else is inferred from that."""
    copy = Graph()
    known = {
        value: copy.input(value.name, [size if rng.random() < 0.5 else UNKNOWN for size in value.shape], value.dtype)
        for value in graph.inputs
    }
    for each in graph.operators:
        inputs = [known.get(value, value) for value in each.inputs]
        first = each.outputs[0]
        results = copy.add_multi(
            each.op, *inputs, out=first.dtype, name=first.name, location=each.location, **each.attrs
        )
        known.update(zip(each.outputs, results, strict=True))
    copy.outputs = [known[value] for value in graph.outputs]
    return copy


def one_of_each_operator():
    for seed, (op, form) in enumerate(dict(FORMS).items()):
        yield (source := RandomTosa(seed)).operator(op, form), source.arrays
    for op in OPS:
        yield from cases(op, 1)


def test_every_operator_takes_unknown_axes_and_resolves_to_what_it_was():
    rng = np.random.default_rng(0)
    for graph, arrays in one_of_each_operator():
        shapes = [array.shape for array in arrays]
        for loose in (loosened(graph, rng) for _ in range(3)):
            assert verify(loose, EVERYTHING_1_1) == []
            assert format_graph(resolve_shapes(loose, shapes)) == format_graph(resolve_shapes(graph, shapes))


def test_a_symbolic_graph_survives_bytes_and_text():
    graph = parse_graph(HALVES)
    text, data = format_graph(graph), write_graph(graph)
    assert "%sums: int32[?,1] = reduce_sum" in text
    assert format_graph(parse_graph(text)) == format_graph(read_graph(data)).replace("%two_0", "%two") == text
    assert read_version(data) == (1, 1)


@pytest.mark.parametrize(
    ("tokens", "needs"),
    [
        ("1.1+INT+shape+8k", None),
        ("1.1+INT", "needs the shape extension"),
        ("1.0+INT", "TOSA 1.1 and the shape extension"),
    ],
)
def test_unknown_axes_need_the_shape_extension(tokens, needs):
    violations = verify(parse_graph(HALVES), TosaSpecification.create_from_string(f"TOSA-{tokens}"))
    assert len({each.operator for each in violations}) == (5 if needs else 0)
    assert all(needs in each.rule for each in violations)


def test_resolving_leaves_a_graph_of_version_1_0():
    graph = parse_graph(HALVES)
    before, static = format_graph(graph), resolve_shapes(graph, [(3, 4)])
    assert [each.op for each in static.operators] == [Op.RESHAPE, Op.REDUCE_SUM]
    assert (static.outputs[0].shape, static.operators[1].location) == ((6, 1), "model.py:3")
    assert (is_resolved(graph), is_resolved(static), read_version(write_graph(static))) == (False, True, (1, 0))
    assert format_graph(graph) == before


def test_one_interpreter_runs_any_size_and_shows_the_callers_values():
    graph, seen = parse_graph(HALVES), {}
    interpreter = Interpreter(graph)
    for rows in (*range(1, 12), 1, 11):
        x = np.arange(4 * rows, dtype=np.int32).reshape(rows, 4)
        np.testing.assert_array_equal(interpreter.run([x], seen.__setitem__)[0], x.reshape(-1, 2).sum(1, keepdims=True))
        assert seen[graph.outputs[0]].shape == (2 * rows, 1)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "the shapes of 1 inputs, but got 0"),
        ([(3, 5)], r"input 'x' is int32\[\?,4\], not int32\[3,5\]"),
        ([(12,)], r"not int32\[12\]"),
        ([(0, 4)], "at least 1"),
        ([(-1, 4)], "at least 1"),
        ([3], "must be a list of integers"),
        ([(2**31, 4)], "exceeds the limit"),
    ],
)
def test_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(TosaError, match=message):
        resolve_shapes(parse_graph(HALVES), shapes)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = add(%a, %b)", "ADD 'y': the shapes .* do not broadcast"),
        ("%y: int32[5] = abs(%a)", r"the result is int32\[2\], but is declared as int32\[5\]"),
        ("assert_equal_shape(%m, %n) %y = abs(%a)", r"\[2\] and \[3\] must be equal"),
        ("%d = sub_shape(%m, %n) %y = div_floor_shape(%d, %n)", "must be at least 0, not -1"),
        ("%d = sub_shape(%m, %m) %y = mod_shape(%m, %d)", "must be at least 1, not 0"),
        ('%y: int32[?] = custom(%a, operator_name="mine")', "do not decide"),
    ],
)
def test_what_only_sizes_show(body, message):
    start = "graph main(%a: int32[?], %b: int32[?]) { %m = dim(%a, axis=0) %n = dim(%b, axis=0)"
    graph = parse_graph(f"{start} {body} return %y }}")
    graph.prune()
    assert verify(graph, None) == []
    with pytest.raises(TosaError, match=rf"cannot take \(int32\[2\], int32\[3\]\): .*{message}"):
        resolve_shapes(graph, [(2,), (3,)])


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("add_shape(%a, %b)", [9, 12, 4]),
        ("sub_shape(%a, %b)", [5, 4, -2]),
        ("max_shape(%a, %b)", [7, 8, 3]),
        ("min_shape(%a, %b)", [2, 4, 1]),
        ("mod_shape(%a, %b)", [1, 0, 1]),
        ("div_floor_shape(%a, %b)", [3, 2, 0]),
        ("div_ceil_shape(%a, %b)", [4, 2, 1]),
        ("exp2_shape(%a)", [128, 256, 2]),
        ("log2_floor_shape(%a)", [2, 3, 0]),
        ("log2_ceil_shape(%a)", [3, 3, 0]),
        ("slice_shape(%a, %one, %one)", [8]),
    ],
)
def test_arithmetic_on_shapes_that_are_inputs(statement, expected):
    graph = parse_graph(
        f"graph main(%a: shape[3], %b: shape[3]) {{ %one: int32[1] = const [1] %y = {statement} return %y }}"
    )
    assert Interpreter(graph).run([[7, 8, 1], [2, 4, 3]])[0].tolist() == expected


def test_a_reshape_may_leave_one_axis_open():
    graph = parse_graph("graph main(%x: int8[?,3]) { %s: shape[2] = const [2, -1] %y = reshape(%x, %s) return %y }")
    assert resolve_shapes(graph, [(4, 3)]).outputs[0].shape == (2, 6)
    with pytest.raises(TosaError, match="is not a shape with the 9 elements"):
        resolve_shapes(graph, [(3, 3)])


def test_bodies_are_resolved_for_each_use_and_state_outlasts_a_change_of_size():
    graph = parse_graph("""
        variable $total: int32[1] = [0]
        graph sum(%x: int32[?]) { %y = reduce_sum(%x, axis=0) return %y }
        graph main(%a: int32[?], %b: int32[?]) {
          %yes: bool[] = const [true]
          %p = cond_if(%yes, %a, then_graph=sum, else_graph=sum)
          %q = cond_if(%yes, %b, then_graph=sum, else_graph=sum)
          %old = variable_read(variable=$total)  %r = add(%p, %q)  %new = add(%old, %r)
          variable_write(%new, variable=$total)
          return %new
        }""")
    interpreter = Interpreter(graph)
    assert [interpreter.run(each)[0].item() for each in ([[1], [2, 3]], [[1, 1, 1], [4]])] == [6, 13]


def test_a_loop_whose_tensor_grows_is_refused():
    graph = parse_graph("""
        graph never(%x: int8[?]) { %no: bool[] = const [false] return %no }
        graph grow(%x: int8[?]) { %y = concat(%x, %x, axis=0) return %y }
        graph main(%x: int8[?]) { %y = while_loop(%x, cond_graph=never, body_graph=grow) return %y }""")
    with pytest.raises(TosaError, match=r"outputs of body_graph must be \(int8\[2\]\), not \(int8\[4\]\)"):
        resolve_shapes(graph, [(2,)])
