import numpy as np
import pytest

from tosa_spec import DType, Graph, TosaError, format_graph, parse_graph, write_graph
from tosa_spec.dtypes import TYPES_OF_1_1


def test_the_printed_form():
    graph = parse_graph("""
        # Result types may be left out.
        graph anything(%x: FP32[2, 3]) {
          %k: fp32[1,1] = const [0.1]  %"x + k" = add(%x, %k) at "model.py:7"
          %top = reduce_max(%"x + k", axis=1, nan_mode=propagate)
          return %top
        }""")
    assert format_graph(graph).splitlines() == [
        "graph main(%x: fp32[2,3]) {",
        "  %k: fp32[1,1] = const [0.1]",
        '  %"x + k": fp32[2,3] = add(%x, %k) at "model.py:7"',
        '  %top: fp32[2,1] = reduce_max(%"x + k", axis=1)',
        "  return %top",
        "}",
    ]


def test_text_as_editors_save_it(sample_text, sample):
    assert write_graph(parse_graph("\ufeff" + sample_text.replace("\n", "\r\n").replace("  ", "\t"))) == write_graph(
        sample
    )


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_float and dtype not in TYPES_OF_1_1])
def test_floats_keep_their_bits(dtype):
    noise = np.random.default_rng(0).integers(0, 256, (200, 32), np.uint8).view(dtype.numpy)
    graph = Graph()
    graph.outputs = [graph.const(row) for row in (*noise, noise, dtype.array([-0.0, np.inf, -np.inf]))]
    copies = parse_graph(format_graph(graph)).outputs
    assert [value.data.tobytes() for value in copies] == [value.data.tobytes() for value in graph.outputs]


def test_elided_text_does_not_pass_for_the_graph():
    graph = Graph()
    graph.outputs = [graph.const(np.zeros(100, np.int8))]
    with pytest.raises(TosaError, match="left out"):
        parse_graph(format_graph(graph, elide=True))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("%y = abs(%z)", "%z is not defined"),
        ("%x = abs(%x)", "%x is defined twice"),
        ("%y = relu(%x)", "expected an operator or 'return', but found 'relu'"),
        ("%y = reverse(%x, axes=0)", r"expected an operand or an attribute \(axis\), but found 'axes'"),
        ("%y = reverse(%x, axis=0, axis=0)", "attribute axis is given twice"),
        ("%y = add(%x %x)", r"expected ',' or '\)'"),
        ("%y, %z = abs(%x)", "the operator has 1 results, but 2 are named"),
        ("%c: shape[] = const [1]", "a shape has rank 1"),
        ("%c = const [1]", "a constant has one name and a type"),
        ("%c: int8[2] = const [1]", r"int8\[2\] has 2 elements, but 1 are listed"),
        ("%c: int8[1] = const [300]", "values from 300 to 300 do not all fit int8"),
        ("%c: int8[1] = const [1" + "0" * 30 + "]", "data of type object does not fit int8"),
        ("%c: int8[1] = const [" + "9" * 5000 + "]", "expected a number"),
        ('%c: int8[1] = const "é"', "the string is not base64"),
        ('%c: int8[2000000000] = const ""', r"int8\[2000000000\] takes 2000000000 bytes, but has 0"),
        ("%c: int8[9999999999] = const []", r"int8\[9999999999\] exceeds the limit"),
        ('%"\\ud800" = abs(%x)', "expected a string"),
    ],
)
def test_errors_name_the_line(statement, message):
    with pytest.raises(TosaError, match=f"^line 2: {message}"):
        parse_graph(f"graph main(%x: int32[2]) {{\n{statement}\nreturn }}")
