"""tosa-spec's specifications against ExecuTorch's, and its u55 subset against Vela."""

from itertools import combinations

import pytest
from executorch.backends.arm.tosa import specification as theirs

from tosa_spec import DType, Op, TosaSpecification, parse_graph, verify, write_graph
from tosac.backends import BackendRejected, compile_partition
from tosac.options import Options
from tosac.targets import parse_target
from tosac_tests.random_tosa import FORMS, RandomTosa

U55 = TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+doubleround+var+u55")


@pytest.mark.parametrize("start", ["TOSA-1.0", "TOSA-1.0.1+INT", "TOSA-1.0+FP", "TOSA-1.1+FP+INT", "TOSA-1.1+FP"])
def test_specification_strings_mean_what_they_do_in_executorch(start):
    def fields(kind, text):
        try:
            spec = kind.create_from_string(text)
        except ValueError:
            return None
        return spec.version, set(spec.profiles), set(spec.extensions), spec.level_8k, spec.is_U55_subset

    tokens = ["8k", "int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "var", "cf", "mxfp", "shape", "int64", "x"]
    for chosen in (*combinations(tokens, 1), *combinations(tokens, 2)):
        text = "+".join([start, *chosen])
        assert fields(TosaSpecification, text) == fields(theirs.TosaSpecification, text), text


def assert_agrees_with_vela(graph):
    try:
        compile_partition(write_graph(graph), parse_target("ethos-u55-128"), Options())
    except BackendRejected:
        assert verify(graph, U55)
    else:
        assert verify(graph, U55) == []


@pytest.mark.parametrize(
    ("op", "form"),
    [
        pytest.param(op, form, id=f"{op.name}-{form.inputs[0]}-{form.output}")
        for op, form in FORMS
        if op is not Op.RESCALE and not any(t.is_float or t is DType.INT4 for t in (*form.inputs, form.output))
    ],
)
def test_the_u55_subset_is_what_vela_compiles(op, form):
    for seed in range(3 if op.name.endswith("2D") else 1):
        graph = RandomTosa(seed).operator(op, form)
        if form.output is DType.INT48:
            factors = graph.const([2**14], DType.INT16), graph.const([30], DType.INT8)
            points = graph.const([0], DType.INT48), graph.const([0], DType.INT16)
            graph.outputs = [graph.add(Op.RESCALE, *graph.outputs, *factors, *points, out=DType.INT16, scale32=False)]
        assert_agrees_with_vela(graph)


@pytest.mark.parametrize("factor", [2, 3, 8, 16])
@pytest.mark.parametrize("form", ["half pixel", "aligned", "plain"])
def test_u55_resizes(factor, form):
    scale, offset, border = {
        "half pixel": ([2 * factor, 2], 1 - factor, factor - 1),
        "aligned": ([factor, 1], 0, 0),
        "plain": ([factor, 1], 0, factor - 1),
    }[form]
    assert_agrees_with_vela(
        parse_graph(f"""graph main(%x: int8[1,4,5,3]) {{
            %s: shape[4] = const {scale * 2}  %o: shape[2] = const {[offset] * 2}  %b: shape[2] = const {[border] * 2}
            %y = resize(%x, %s, %o, %b, mode=nearest)  return %y }}""")
    )
