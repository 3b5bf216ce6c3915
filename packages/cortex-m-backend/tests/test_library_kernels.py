"""Top-k, suppression, the FFT and a user's function. benchmarks/cortex_m_random.py checks many more seeds."""

import numpy as np
import pytest
from random_library import F32, Library, random_library
from random_networks import GUARD, I16, I32, check, in_qemu, on_host, style_of

from cortex_m_backend import CortexMBackend, Style
from tosa_opt import BackendError, Budget
from tosa_spec import ExternalCall

SCALED = """
void scaled(const int32_t *x, const int32_t *shape, float by, int32_t from, float *y, const int32_t *y_shape) {
    (void)shape;
    for (int i = 0; i < y_shape[0]; i++) y[i] = by * (float)x[from + i];
}
"""


@pytest.mark.parametrize(("seed", "core"), [(0, "cortex-m0plus"), (4, "cortex-m4")])
def test_on_the_host_under_sanitizers(host, seed, core):
    check(*random_library(seed), core, on_host, style_of(seed, GUARD * (seed == 0)))


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "clang"])
def test_helium_transforms_four_frames_at_once(emulator, compiler):
    net = Library(3)
    net.fft(I16, 480, 2, 3)
    check(net.graph, net.arrays, "cortex-m55", in_qemu(compiler), Style(guard=GUARD))


def test_layers_beside_them_are_still_tiled(host):
    graph, arrays = random_library(1)
    net = Library(1)
    net.graph, net.add, net.arrays = graph, graph.add, arrays
    graph.outputs.append(net.pointwise(net.pointwise(net.input((1, 24, 24, 4)), 64), 4))
    partition = CortexMBackend("cortex-m55").compile(graph, arrays, Budget(scratch=40_000))
    assert partition.is_verified and partition.tiled and partition.estimate.scratch <= 40_000


def test_a_users_function_is_proven_against_its_meaning(host):
    net = Library(0)
    ExternalCall.define("scaled", lambda x, by, start: [by * x[start:].astype(np.float32)])
    net.call(ExternalCall("scaled", [None, -0.25, 2]), [net.given(np.arange(7, dtype=I32.numpy))], ((5,), F32))

    def compiled(**functions):
        return CortexMBackend("cortex-m4", functions=functions).compile(net.graph, net.arrays)

    assert compiled(scaled=SCALED).is_verified
    for functions, message in [
        ({}, r"calls void scaled\(const int32_t \*input0, const int32_t \*input0_shape, float argument1"),
        ({"scaled": SCALED.replace("float by", "double by")}, "conflicting types"),
        ({"scaled": SCALED.replace("from + i", "i + from / 2")}, "gets 5 of 5 values wrong"),
    ]:
        with pytest.raises(BackendError, match=message):
            compiled(**functions)
