import numpy as np
import pytest

from tosa_spec import DType, Graph, Op, parse_graph, verify, verify_operator

CONSTANTS = """%z8: int8[1] = const [0]  %z16: int16[1] = const [0]  %z32: int32[1] = const [0]
    %one16: int16[1] = const [1]  %shift: int8[1] = const [30]  %minus: int32[1] = const [-1]"""


def rules(inputs, body, spec):
    graph = parse_graph(f"graph main({inputs}) {{ {CONSTANTS} {body} return }}")
    return [violation.rule for violation in verify(graph, spec)]


@pytest.mark.parametrize(
    ("inputs", "body", "lacking", "enough", "message"),
    [
        ("%x: fp32[2]", "%y = abs(%x)", "INT", "FP", "needs the FP profile"),
        ("%x: int32[2]", "%y = abs(%x)", "FP", "INT", "needs the INT profile"),
        ("%x: bf16[2]", "", "FP", "FP+bf16", "needs the bf16 extension"),
        ("%x: int16[2]", "%y = concat(%x, %x, axis=0)", "INT", "INT+int16", "needs the int16 extension"),
        ("%x: fp32[1,2,2]", "%a, %b = rfft2d(%x)", "FP", "FP+fft", "needs the fft extension"),
        ("%x: int8[1]", "%y = negate(%x, %x, %z8)", "INT", "INT+dynamic", "input1_zp must be a constant"),
        (
            "%x: int32[2]",
            "%y: int8[2] = rescale(%x, %z32, %shift, %z32, %z8, rounding_mode=double_round)",
            "INT",
            "INT+doubleround",
            "DOUBLE_ROUND needs the doubleround extension",
        ),
        ("%x: int32[1,1,1,1,1,1,2]", "%y = abs(%x)", "INT+8k", "INT", "level 8k: the rank"),
        ("%x: int32[32768,16384]", "%y = abs(%x)", "INT+8k", "INT", "exceeds 2147483647 bytes"),
        ("%x: int8[1,1,1,1]", "%y = max_pool2d(%x, kernel=[1,1], stride=[1,8193])", "INT+8k", "INT", "stride"),
        ("%x: int8[1]", f"%y = concat({'%x, ' * 65} axis=0)", "INT+8k", "INT", "at most 64"),
        ("%x: int8[2]", "%y = bitwise_not(%x)", "INT+u55", "INT", "u55: the NPU has no BITWISE_NOT"),
        ("%x: int32[2,3]", "%y = reverse(%x, axis=0)", "INT+u55", "INT", "u55: the NPU has no REVERSE of int32"),
        ("%x: int16[2]", "%y: int8[2] = cast(%x)", "INT+u55", "INT", "u55: a narrowing CAST saturates"),
        ("%x: int32[2]", "%y = arithmetic_right_shift(%x, %x, round=false)", "INT+u55", "INT", "always rounds"),
    ],
)
def test_what_a_specification_must_have(spec, inputs, body, lacking, enough, message):
    (rule,) = rules(inputs, body, spec(lacking))
    assert message in rule
    assert rules(inputs, body, spec(enough)) == rules(inputs, body, None) == []


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("%x: int8[2]", "%y = add(%x, %x)", "TOSA has no form (int8, int8) -> int8"),
        ("%x: int32[2]", "%y: int32[3] = abs(%x)", "the result must be (int32[2]), not (int32[3])"),
        ("%x: int32[0]", "%y = abs(%x)", "at least 1"),
        ("%x: int16[2]", "%y = negate(%x, %one16, %z16)", "the zero point of int16 must be 0"),
        ("%x: int8[2]", "%y = mul(%x, %x, %shift)", "the shift of int8 must be 0"),
        ("%x: int8[2]", "%y = table(%x, %z8)", "must have 256 entries"),
        ("%x: fp32[2]", "%y = clamp(%x, min_val=nan, max_val=1)", "neither may be NaN"),
        ("%x: int32[2]", "%y: int8[2] = rescale(%x, %minus, %shift, %z32, %z8)", "must not be negative"),
        ("%x: int32[2]", "%y: int8[2] = rescale(%x, %z32, %z8, %z32, %z8)", "shifts must be from 2 to 62"),
        ("", '%w: int4[1] = const "CA=="  %y = identity(%w)', "from -7 to 7"),
    ],
)
def test_what_no_specification_allows(inputs, body, message):
    (rule,) = rules(inputs, body, None)
    assert message in rule


def test_every_violation_is_reported_with_its_operator(sample, spec):
    assert verify(sample, spec("INT+FP+int16+int4+cf+var+8k")) == []
    found = [str(violation) for violation in verify(sample, spec("INT+FP+int16+int4"))]
    assert [text.split()[0] for text in found] == ["VARIABLE_READ", "WHILE_LOOP", "COND_IF", "VARIABLE_WRITE:"]
    (violation,) = verify_operator(sample.operators[0], spec("INT"))
    assert violation.operator is sample.operators[0]
    assert str(violation) == "CONV2D 'sums' at model.py:3: int16 to int48 needs the int16 extension"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.operators.reverse(), "used before it is defined"),
        (lambda graph: graph.operators.append(graph.operators[0]), "defined twice"),
        (lambda graph: graph.operators[0].attrs.pop("pad"), "attribute pad is missing"),
        (lambda graph: graph.operators[0].attrs.update(stride="1"), "stride takes 2 ints"),
        (lambda graph: graph.operators[0].inputs.pop(), "but has 4"),
        (lambda graph: setattr(graph.operators[0].inputs[1], "data", np.zeros(3)), "holds float64[3]"),
        (lambda graph: graph.operators[-3].subgraphs[0].inputs.clear(), "the inputs of then_graph must be"),
    ],
)
def test_careless_edits_are_found(sample, damage, message):
    damage(sample)
    assert any(message in violation.rule for violation in verify(sample, None))


def test_a_result_of_the_wrong_rank_does_not_trip_later_rules(spec):
    found = rules("%x: int8[1,2,2,1]", "%y: int8[4] = max_pool2d(%x, kernel=[1,1], stride=[1,1])", spec("INT+u55"))
    assert found == ["the result must be (int8[1,2,2,1]), not (int8[4])"]


def test_level_8k_bounds_nesting(spec):
    graph, found = Graph(), []
    for _ in range(7):
        inner, graph = graph, Graph()
        graph.add_multi(Op.COND_IF, graph.const([True], DType.BOOL), then_graph=inner, else_graph=inner)
        found.append(len(verify(graph, spec("INT+cf+8k"))))
    assert found == [0, 0, 0, 0, 0, 1, 1]
