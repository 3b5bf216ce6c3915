"""The integer recipes against NumPy, and the choices of range and rounding against the plain ones."""

import numpy as np
import pytest
import torch
from torch import nn

from arm_passes import Encoding, Quantized, canonicalize
from arm_passes.ir.operators import Layer
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.inverse import inverse_root
from arm_passes.lowering.tables import tabulate, tabulate_finely
from arm_passes.quantize.gptq import Covariance
from arm_passes.quantize.ranges import choose_encoding
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.weights import quantize_filter
from tosa_spec import Device, DType, Interpreter, TosaSpecification


def run(recipe, array, spec="TOSA-1.0+INT+int16+u55"):
    emit = TosaBuilder(Device.for_spec(TosaSpecification.create_from_string(spec)))
    result = recipe(emit, emit.graph.input("x", array.shape, DType.of(array.dtype)))
    return Interpreter(emit.finish([result]), checked=True).run([array])[0]


@pytest.mark.parametrize(("degree", "span"), [(1, (255, 255 * 4096)), (1, (1, 2**15)), (2, (1, 2**31 - 1))])
def test_inverse_roots_are_right_over_their_whole_span(degree, span):
    x = np.unique(np.geomspace(*span, 3000).round().clip(*span)).astype(np.int32)
    fraction_bits = []

    def recipe(emit, value):
        factor, bits = inverse_root(emit, value, degree, 3.0, span)
        fraction_bits.append(bits)
        return factor

    got = run(recipe, x) / 2.0 ** fraction_bits[0]
    np.testing.assert_allclose(got, 3.0 * x.astype(float) ** (-1 / degree), rtol=2e-4)


def test_a_table_without_the_int16_extension_gives_the_same_bits():
    x, encoding = np.arange(-32768, 32768, 7, dtype=np.int16), Encoding(16, 2.0**-12)

    def recipe(emit, value):
        return tabulate(emit, Quantized(value, encoding), np.sin, encoding).value

    np.testing.assert_array_equal(run(recipe, x, "TOSA-1.0+INT"), run(recipe, x))
    np.testing.assert_allclose(encoding.dequantize(run(recipe, x)), np.sin(encoding.dequantize(x)), atol=5e-4)


def test_a_steep_table_is_right_near_its_pole():
    x, out = np.unique(np.geomspace(8, 32767, 500).astype(np.int16)), Encoding(16, 2.0**-11)
    (seen := Statistics()).record(torch.from_numpy(x))

    def log(values):
        return np.log(np.maximum(values, 0.5))

    got = run(
        lambda emit, value: tabulate_finely(emit, Quantized(value, Encoding(16, 1.0)), log, out, seen, 0.002).value, x
    )
    np.testing.assert_allclose(out.dequantize(got), log(x), atol=0.01)


def test_a_chosen_range_has_less_error_than_min_max():
    rng, seen = np.random.default_rng(0), Statistics()
    for _ in range(8):
        seen.record(torch.from_numpy(rng.standard_normal(200_000) * rng.uniform(0.2, 1, 200_000)))
    unseen = rng.standard_normal(200_000) * rng.uniform(0.2, 1, 200_000)
    chosen, whole = (
        np.square(encoding.dequantize(encoding.quantize(unseen)) - unseen).mean()
        for encoding in (choose_encoding(seen, 8), Encoding.covering(seen.low, seen.high, 8))
    )
    assert chosen < 0.9 * whole


def test_feedback_and_bias_correction_each_cut_the_error_of_weights():
    torch.manual_seed(0)
    layer, source = nn.Linear(200, 32).eval(), Encoding(16, 1e-3)
    mixing = torch.randn(12, 200)
    x, unseen = (torch.randn(256, 12) @ mixing + 0.1 * torch.randn(256, 200) + 3 for _ in range(2))
    node = next(
        n for n in canonicalize(torch.export.export(layer, (x,)), None, quantized=True).module.graph.nodes if n.args
    )
    covariance = Covariance(Layer.of(node))
    covariance.record(x, Layer.of(node))

    def error(**aids):
        kernel = quantize_filter(layer.weight[:, :, None, None], layer.bias, source, **aids)
        sums = unseen.numpy() / source.scale @ kernel.weights[:, 0, 0].T + kernel.bias
        return np.square(sums * kernel.steps - layer(unseen).detach().numpy()).mean()

    means = x.mean(0).double().numpy()
    assert error(input_means=means) < 0.8 * error()
    assert error(input_means=means, covariance=covariance) < 0.5 * error(input_means=means)
