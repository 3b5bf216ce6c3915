"""TOSA 1.1 in tosa-spec against Arm's tools. Set TOSAC_DRAFT_TOOLS to judge what the installed release lacks."""

import json
import subprocess

import numpy as np
import pytest
from random_tosa_1_1 import EVERYTHING_1_1, OPS, cases

from tosa_spec import (
    DType,
    Graph,
    Interpreter,
    Op,
    UnpredictableError,
    parse_graph,
    read_graph,
    resolve_shapes,
    write_graph,
)
from tosa_spec.dtypes import BLOCK_SCALED
from tosa_spec.kernels.kernel import widen
from tosac_tests.reference_model import DRAFT_PROGRAMS, INSTALLED_PROGRAMS, ReferenceUnpredictable, run_reference

needs_draft = pytest.mark.skipif(DRAFT_PROGRAMS is None, reason="TOSAC_DRAFT_TOOLS does not name tosa-tools 2026.11")

IN_BOTH_DRAFTS = [
    *(
        Op.ABS,
        Op.ADD,
        Op.SUB,
        Op.MUL,
        Op.INTDIV,
        Op.CLZ,
        Op.GREATER,
        Op.ARITHMETIC_RIGHT_SHIFT,
        Op.REDUCE_SUM,
        Op.ARGMAX,
    ),
    *(Op.AVG_POOL2D_ADAPTIVE, Op.MAX_POOL2D_ADAPTIVE, Op.CAST_FROM_BLOCK_SCALED),
    *(Op.MATMUL_T_BLOCK_SCALED, Op.CONV2D_BLOCK_SCALED),
]
ROUNDING = ("CONV", "MATMUL", "AVG_POOL", "RESIZE")


def judge(graph, arrays, programs):
    try:
        expected = run_reference(write_graph(graph, EVERYTHING_1_1), arrays, programs)
    except ReferenceUnpredictable:
        with pytest.raises(UnpredictableError):
            Interpreter(graph, checked=True).run(arrays)
        return
    operator = graph.operators[-1]
    for value, ours, wanted in zip(graph.outputs, Interpreter(graph, True).run(arrays), expected, strict=True):
        if value.dtype.is_float and any(word in operator.op.name for word in ROUNDING):
            is_wide = value.dtype is operator.attrs.get("acc_type", DType.FP32) is DType.FP32
            np.testing.assert_allclose(
                widen(ours), widen(wanted), 0, np.abs(widen(wanted)).max() * (1e-5 if is_wide else 0.1)
            )
        else:
            np.testing.assert_array_equal(widen(ours), widen(wanted))


@pytest.mark.parametrize("op", IN_BOTH_DRAFTS, ids=lambda op: op.name)
def test_what_the_installed_reference_model_has(op):
    for graph, arrays in cases(op, 3):
        judge(graph, arrays, INSTALLED_PROGRAMS)


@needs_draft
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_new_operator(op):
    for graph, arrays in cases(op, 6):
        judge(graph, arrays, DRAFT_PROGRAMS)


@needs_draft
@pytest.mark.parametrize("dtype", BLOCK_SCALED.values(), ids=str)
def test_the_scale_of_a_block_at_every_threshold(dtype):
    peaks = [*(1 + np.arange(256) / 256), 0, np.inf, -np.inf, np.nan, 1e-45, 1e-38, 3e38]
    x = (np.array(peaks)[:, None] * np.linspace(-1, 1, 32)).astype(np.float32)
    graph = Graph()
    graph.outputs = [graph.add(Op.CAST, graph.input("x", x.shape, DType.FP32), out=dtype)]
    judge(graph, [x], DRAFT_PROGRAMS)


def test_arms_tools_resolve_our_symbolic_file_as_we_do(tmp_path):
    graph = parse_graph("""graph main(%x: int32[?,4]) {
      %n = dim(%x, axis=0)  %two: shape[1] = const [2]  %rows = mul_shape(%n, %two)  %s = concat_shape(%rows, %two)
      %y: int32[?,2] = reshape(%x, %s)  %sums = reduce_sum(%y, axis=0)  %z = add(%y, %sums)
      return %z }""")
    (tmp_path / "in.tosa").write_bytes(write_graph(graph))
    (tmp_path / "sizes.json").write_text(json.dumps({"tosa_file": str(tmp_path / "in.tosa"), "shapes": {"x": [3, 4]}}))
    subprocess.run([INSTALLED_PROGRAMS / "infer_shapes", "sizes.json"], cwd=tmp_path, check=True, capture_output=True)
    theirs, x = (tmp_path / "resolved_in.tosa").read_bytes(), np.arange(12, dtype=np.int32).reshape(3, 4)
    assert read_graph(theirs).outputs[0].type == resolve_shapes(graph, [x.shape]).outputs[0].type
    np.testing.assert_array_equal(Interpreter(graph).run([x])[0], run_reference(theirs, [x])[0])
