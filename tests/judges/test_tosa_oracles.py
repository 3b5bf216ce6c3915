"""tosa-spec's specifications against ExecuTorch's, and its u55 subset against what Vela's payloads compute."""

from itertools import combinations

import pytest
from executorch.backends.arm.tosa import specification as theirs
from random_tosa import FORMS, RandomTosa

from ethosu_backend import EthosUBackend
from ethosu_backend.vela import run_vela
from ethosu_backend.verification import payload_fault
from tosa_opt import NO_LIMITS, BackendRejected, samples_for
from tosa_spec import DType, Interpreter, Op, TosaError, TosaSpecification, parse_graph, verify, write_graph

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


def is_compiled_right(graph, samples):
    try:
        payload = run_vela(write_graph(graph), EthosUBackend("ethos-u55-128").config, NO_LIMITS).payload
    except BackendRejected:
        return False
    return payload_fault(graph, payload, 0, samples) is None


@pytest.mark.parametrize(
    ("op", "form"),
    [
        pytest.param(op, form, id=f"{op.name}-{form.inputs[0]}-{form.output}")
        for op, form in FORMS
        if not any(t.is_float or t is DType.INT4 for t in (*form.inputs, form.output))
        and DType.INT48 not in form.inputs[:1]
    ],
)
def test_the_u55_subset_is_what_vela_compiles_right(op, form):
    """A refused operator can be right by luck, such as a CAST of small values, but not for all seeds."""
    refused, compared, wanted = [], 0, 6 if op.name.endswith("D") else 3
    for seed in range(100):
        graph = (random := RandomTosa(seed)).operator(op, form)
        if form.output is DType.INT48:
            factors = graph.const([2**14], DType.INT16), graph.const([30], DType.INT8)
            points = graph.const([0], DType.INT48), graph.const([0], DType.INT16)
            graph.outputs = [graph.add(Op.RESCALE, *graph.outputs, *factors, *points, out=DType.INT16, scale32=False)]
        if op is Op.LOGICAL_LEFT_SHIFT:  # what the NPU does on overflow is unsettled
            random.arrays = [array % 8 for array in random.arrays]
        try:
            Interpreter(graph, checked=True).run(random.arrays)
        except TosaError:
            continue  # TOSA defines no result for this data
        if verify(graph, U55):
            refused.append(is_compiled_right(graph, [random.arrays]))
        else:
            assert is_compiled_right(graph, [random.arrays]), seed
        if (compared := compared + 1) == wanted:
            break
    assert compared == wanted
    assert not (refused and all(refused))


@pytest.mark.parametrize(("bias", "fits"), [(2**39 - 1, True), (2**39, False), (-(2**39), True), (-(2**39) - 1, False)])
def test_a_u55_bias_has_40_bits(bias, fits):
    graph = parse_graph(f"""graph main(%x: int16[1,1,1,1]) {{
        %w: int8[1,1,1,1] = const [0]  %b: int48[1] = const [{bias}]  %m: int16[1] = const [1]  %s: int8[1] = const [30]
        %z8: int8[1] = const [0]  %z16: int16[1] = const [0]  %z48: int48[1] = const [0]
        %sums = conv2d(%x, %w, %b, %z16, %z8)
        %y: int16[1,1,1,1] = rescale(%sums, %m, %s, %z48, %z16, scale32=false)  return %y }}""")
    assert (verify(graph, U55) == []) == is_compiled_right(graph, samples_for(graph, None)) == fits


@pytest.mark.parametrize("factor", [2, 3, 8, 16])
@pytest.mark.parametrize("form", ["half pixel", "aligned", "plain"])
def test_u55_resizes(factor, form):
    scale, offset, border = {
        "half pixel": ([2 * factor, 2], 1 - factor, factor - 1),
        "aligned": ([factor, 1], 0, 0),
        "plain": ([factor, 1], 0, factor - 1),
    }[form]
    graph = parse_graph(f"""graph main(%x: int8[1,4,5,3]) {{
            %s: shape[4] = const {scale * 2}  %o: shape[2] = const {[offset] * 2}  %b: shape[2] = const {[border] * 2}
            %y = resize(%x, %s, %o, %b, mode=nearest)  return %y }}""")
    assert (verify(graph, U55) == []) == is_compiled_right(graph, samples_for(graph, None))
