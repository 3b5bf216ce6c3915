"""The library's operators against NumPy's own functions and plain definitions."""

from fractions import Fraction

import numpy as np
import pytest

from tosa_spec import (
    DType,
    ExternalCall,
    Graph,
    Interpreter,
    NonMaxSuppression,
    Op,
    RealFft,
    TensorType,
    TopK,
    TosaError,
    format_graph,
    parse_graph,
    read_graph,
    write_graph,
)

I16, I32, F32 = DType.INT16, DType.INT32, DType.FP32


def run(operator, arrays, *results):
    """Through a file and the text form."""
    graph = Graph()
    inputs = [graph.input(f"x{i}", array.shape, DType.of(array.dtype)) for i, array in enumerate(arrays)]
    graph.outputs = graph.add_multi(Op.CUSTOM, *inputs, out=[TensorType(*each) for each in results], **operator.attrs)
    return Interpreter(parse_graph(format_graph(read_graph(write_graph(graph))))).run(arrays)


@pytest.mark.parametrize("descending", [False, True])
def test_top_k_is_stable_and_takes_nan_as_the_largest(descending):
    x = np.random.default_rng(0).choice(np.array([-np.inf, -1, 0, 2, np.inf, np.nan], np.float32), (3, 20))
    keys = np.nan_to_num(x, nan=9, posinf=8, neginf=-8) * (-1 if descending else 1)
    wanted = [sorted(range(20), key=row.__getitem__)[:15] for row in keys]
    assert run(TopK(descending), [x], ((3, 15), I32))[0].tolist() == wanted


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared and Fraction(shared, sum((c[2] - c[0]) * (c[3] - c[1]) for c in (a, b)) - shared)


@pytest.mark.parametrize("seed", range(6))
def test_suppression_keeps_what_no_better_box_overlaps(seed):
    rng, is_float = np.random.default_rng(seed), seed % 2
    corners = rng.integers(-20, 20, (60, 2))
    boxes = np.hstack([corners, corners + rng.integers(-2, 30, (60, 2))]) * (1 if is_float else 600)
    scores, classes, kept = rng.integers(0, 9, 60), rng.integers(0, 1 + seed // 2, 60).astype(np.int32), []
    for i in sorted(np.flatnonzero(scores > 1), key=lambda i: -scores[i]):
        if all(classes[i] != classes[j] or iou(boxes[i].tolist(), boxes[j].tolist()) <= 0.25 for j in kept):
            kept.append(i)
    limits = np.array([1, 0.25], np.float32) if is_float else np.array([1, NonMaxSuppression.IOU_ONE // 4], np.int32)
    arrays = [each.astype(np.float32 if is_float else np.int16) for each in (boxes, scores)]
    (got,) = run(NonMaxSuppression(), [*arrays, limits, classes], ((61,), I32))
    assert got.tolist() == kept + [0] * (60 - len(kept)) + [len(kept)]


@pytest.mark.parametrize("size", [4, 6, 16, 28, 96, 400, 512, 882, 1024, 31250])
def test_the_fft_is_right_to_its_last_step_even_at_full_scale(size):
    rng, window = np.random.default_rng(size), np.hanning(size + 2)[1:-1] if size % 3 else np.ones(size)
    length, hop = size + 2 * (hop := size // 3), hop
    loudest = [np.full(length, -32768), np.where(np.arange(length) % 4 < 2, 32767, -32768)]
    x = np.array([rng.integers(-32768, 32768, length), *loudest], np.int16)
    exact = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, size, 1)[:, ::hop] * window)
    exact = np.stack([exact.real, exact.imag])
    for wanted_gain in 1 / size, 1 / size**0.5:
        fft, steps, gain = RealFft.in_fixed_point(window, hop, wanted_gain)
        (got,) = run(fft, [x, steps, RealFft.twiddles(size, I32)], (exact.shape, I16))
        assert gain == wanted_gain and np.abs(got - (exact * gain).clip(-32768, 32767)).max() < 1
    floats = [x.astype(np.float32), window.astype(np.float32), RealFft.twiddles(size, F32)]
    assert np.abs(run(RealFft(hop), floats, (exact.shape, F32))[0] - exact).max() < 1e-6 * np.abs(exact).max()


def test_sizes_without_a_transform():
    assert [size for size in (2, 9, 22, 2 * 7**3, 2**17) if RealFft.radices(size)] == []


def test_a_function_runs_only_where_it_was_defined():
    x, call = np.arange(4, dtype=np.int32), ExternalCall("shifted_for_a_test", [3, None])
    with pytest.raises(TosaError, match="only the process that compiled it"):
        run(call, [x], ((4,), I32))
    ExternalCall.define(call.function, lambda by, array: [array + by])
    assert run(call, [x], ((4,), I32))[0].tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("operator", "result"),
    [
        (TopK(True), ((2, 9), I32)),
        (NonMaxSuppression(), ((2,), I32)),
        (RealFft(0), ((2, 2, 1, 5), I16)),
        (ExternalCall("f(); g", [None]), ((2,), I32)),
        (ExternalCall("f", [None, "1); g("]), ((2,), I32)),
    ],
)
def test_what_does_not_fit_is_refused(operator, result):
    with pytest.raises(TosaError, match=f"{type(operator).__name__} takes"):
        run(operator, [np.zeros((2, 8), np.int16)], result)
