"""The operators, types and fields that TOSA 1.1 adds."""

import numpy as np
import pytest
from random_tosa import EVERYTHING
from random_tosa_1_1 import EVERYTHING_1_1, OPS, cases

from tosa_spec import (
    DType,
    Graph,
    Interpreter,
    Op,
    TosaError,
    TosaSpecification,
    UnpredictableError,
    format_graph,
    join_scales,
    parse_graph,
    read_graph,
    read_version,
    split_scales,
    verify,
    write_graph,
)
from tosa_spec.dtypes import BLOCK_SCALED
from tosa_spec.files import decoder, schema
from tosa_spec.files.packing import pack

UNSIGNED = "graph main(%x: int8[3]) { %y: int32[3] = cast(%x, input_unsigned=true) return %y }"
LOWEST, HIGHEST = DType.INT64.bounds


def results(graph, arrays):
    return [array.tobytes() for array in Interpreter(graph).run(arrays)]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_new_forms_survive_bytes_and_text_and_get_the_version_that_they_need(op):
    for graph, arrays in cases(op, 3):
        assert verify(graph, EVERYTHING_1_1) == []
        assert read_version(write_graph(graph)) == ((1, 1) if verify(graph, EVERYTHING) else (1, 0))
        for save, load in ((write_graph, read_graph), (format_graph, parse_graph)):
            copy = load(saved := save(graph))
            assert save(copy) == saved
            assert results(copy, arrays) == results(graph, arrays)


def test_a_specification_decides_the_version(sample):
    assert write_graph(sample, EVERYTHING) == write_graph(sample)
    data = write_graph(sample, EVERYTHING_1_1)
    assert read_version(data) == (1, 1)
    assert write_graph(read_graph(data)) == write_graph(sample)
    with pytest.raises(TosaError, match=r"input_unsigned in CAST 'y' needs TOSA 1\.1, so .* for TOSA-1\.0"):
        write_graph(parse_graph(UNSIGNED), EVERYTHING)


def test_an_unsigned_cast_is_kept_and_declared():
    data = write_graph(parse_graph(UNSIGNED))
    assert Interpreter(read_graph(data)).run([[-1, -128, 5]])[0].tolist() == [255, 128, 5]
    assert decoder.decode(data, schema.ROOT).table("compatibility").number("features") == schema.UNSIGNED_CAST
    plain = parse_graph(UNSIGNED.replace("true", "false"))
    assert (plain.operators[0].attrs, read_version(write_graph(plain))) == ({}, (1, 0))


@pytest.mark.parametrize(
    ("inputs", "statement", "tokens", "message"),
    [
        ("%x: int64[2]", "%y = abs(%x)", "1.0+INT", "needs TOSA 1.1 and the int64 extension"),
        ("%x: int64[2]", "%y = abs(%x)", "1.1+INT", "int64 to int64 needs the int64 extension"),
        ("%x: fp32[2]", "%y = argmin(%x, axis=0)", "1.0+FP", "ARGMIN 'y': needs TOSA 1.1"),
        ("%x: fp32[2]", "%y: bool[2] = cast(%x)", "1.0+FP", "fp32 to bool needs TOSA 1.1"),
        ("%x: fp32[2]", "%y: fp16[2] = cast(%x, input_unsigned=true)", "1.1+FP", "needs an integer input"),
        ("%x: fp32[2,2]", "%z: fp32[1] = const [0] %y = matmul(%x, %x, %z, %z)", "1.0+FP", "[N,C,W], needs TOSA 1.1"),
        ("%x: fp32[32]", "%y: bs32_fp4e2m1[32] = cast(%x)", "1.1+FP", "needs the mxfp extension"),
        ("%x: fp32[8]", "%y: mxint8[8], %s: fp8ue8m0[1] = cast_to_block_scaled(%x)", "1.1+FP+mxfp", "multiple of 32"),
        ("%x: mxint8[64], %s: fp8ue8m0[1]", "%y = cast_from_block_scaled(%x, %s)", "1.1+FP+mxfp", "not one scale for"),
        ("%x: bs32_mxint8[32,32]", "%y = transpose(%x, perms=[1, 0])", "1.1+FP+mxfp", "must stay in place"),
        (
            "%x: bs32_mxint8[64]",
            "%a: shape[1] = const [16] %n: shape[1] = const [32] %y = slice(%x, %a, %n)",
            "1.1+FP+mxfp",
            "must start at a multiple of 32",
        ),
    ],
)
def test_violations(inputs, statement, tokens, message):
    graph = parse_graph(f"graph main({inputs}) {{ {statement} return %y }}")
    (violation,) = verify(graph, TosaSpecification.create_from_string(f"TOSA-{tokens}"))
    assert message in str(violation)


def test_int64_is_exact_beyond_the_precision_of_a_float():
    a, b = [HIGHEST, LOWEST + 1, 2**53 + 1, -7, 0, 1], [3, 10, -1, 2, 5, HIGHEST]
    graph = parse_graph("graph main(%a: int64[6], %b: int64[6]) { %q = intdiv(%a, %b) %z = clz(%a) return %q, %z }")
    for checked in (False, True):
        quotients, zeros = Interpreter(graph, checked).run([a, b])
        assert quotients.tolist() == [abs(x) // abs(y) * (1 if x * y > 0 else -1) for x, y in zip(a, b, strict=True)]
        assert zeros.tolist() == [0 if x < 0 else 64 - x.bit_length() for x in a]


@pytest.mark.parametrize("statement", ["add(%x, %x)", "abs(%x)", "reduce_sum(%x, axis=0)"])
def test_a_checked_run_names_an_overflow_of_int64(statement):
    graph = parse_graph(f"graph main(%x: int64[2]) {{ %y = {statement} return %y }}")
    with pytest.raises(UnpredictableError, match="the int64 result reaches"):
        Interpreter(graph, checked=True).run([[LOWEST, -1]])


@pytest.mark.parametrize("element", BLOCK_SCALED, ids=str)
def test_both_spellings_of_blocks_agree(element):
    graph = Graph()
    x = graph.input("x", (2, 64), DType.FP32)
    pair, joined = (
        graph.add_multi(Op.CAST_TO_BLOCK_SCALED, x, out=element),
        graph.add(Op.CAST, x, out=BLOCK_SCALED[element]),
    )
    graph.outputs = [
        *pair,
        joined,
        graph.add(Op.CAST_FROM_BLOCK_SCALED, *pair),
        graph.add(Op.CAST, joined, out=DType.FP32),
    ]
    numbers = np.random.default_rng(0).standard_normal((2, 64)) * np.repeat([[1e-9, 1], [1e3, 1e20]], 32, 1)
    values, scales, blocks, back, also_back = Interpreter(graph).run([numbers])
    assert [each.tobytes() for each in split_scales(blocks)] == [values.tobytes(), scales.tobytes()]
    np.testing.assert_array_equal(back, also_back)
    assert (np.abs(back - numbers).reshape(4, 32).max(1) <= np.abs(numbers).reshape(4, 32).max(1) / 4).all()


def test_narrow_floats_are_packed_as_arms_serializer_packs_them():
    assert pack(DType.FP6E2M3.array([0.125, 0.25, -0.375, 7.5, 1]), DType.FP6E2M3).tolist() == [129, 48, 126, 8]


def test_a_block_has_one_scale():
    blocks = join_scales(np.ones(64), [1, 4], DType.BS32_FP8E4M3)
    blocks["scale"][3] = 2
    with pytest.raises(TosaError, match="must have one scale"):
        Graph().const(blocks)
    with pytest.raises(TosaError, match="make one with join_scales"):
        Graph().const(np.ones(32), DType.BS32_FP8E4M3)
    with pytest.raises(TosaError, match="not one scale for each 32"):
        join_scales(np.ones(64), [1], DType.BS32_FP8E4M3)
