"""The generated C gives the interpreter's bits. benchmarks/cortex_m_random.py checks many more seeds."""

from dataclasses import replace

import numpy as np
import pytest
from random_networks import (
    GUARD,
    I4,
    I8,
    I16,
    I32,
    Network,
    check,
    in_qemu,
    on_host,
    random_network,
    random_tangles,
    style_of,
)

from cortex_m_backend import CORES, CortexMBackend, HostRunner, Style, emulate, generate
from tosa_opt import BackendError
from tosa_spec import Op, parse_graph

ONE_OF_EACH_KIND = ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55"]


def every_kernel(dtype):
    net = Network(1)
    net.dtype = dtype
    net.weights = lambda shape: (net.graph.const(net.noise(shape, I8).clip(-127)), net.const(0, I8))
    x = net.input((1, 9, 8, 3))
    x = net.convolve(Op.CONV2D, x, (12, 3, 3, 3), 12, pad=(1, 1, 1, 1))
    y = net.convolve(Op.DEPTHWISE_CONV2D, x, (3, 3, 12, 1), 12, pad=(1, 1, 1, 1))
    x = net.binary(Op.ADD, x, net.pointwise(y, 12))
    few = net.convolve(Op.DEPTHWISE_CONV2D, net.pointwise(x, 5), (2, 2, 5, 1), 5)
    single = net.pointwise(x, 1)
    net.weights = lambda shape: (net.graph.const(net.noise(shape, I8)), net.const(77, I8))  # these exceed int8
    wide = net.product(net.pointwise(x, 8))
    net.graph.outputs = [net.transposed(x), net.pointwise(net.reshape(x, 1, 1, 1, -1), 10), few, single, wide]
    return net.graph, net.arrays


@pytest.mark.parametrize(("seed", "core"), list(enumerate(ONE_OF_EACH_KIND)))
def test_random_networks_on_the_host_under_sanitizers(host, seed, core):
    check(*random_network(seed), core, on_host, style_of(seed, GUARD * (seed % 2)))


@pytest.mark.parametrize("seed", [1, 10])
def test_joins_within_joins(host, seed):
    check(*random_tangles(seed), "cortex-m4", lambda p, x: HostRunner(p, ["-O0"]).scratch_after(x), style_of(seed))


@pytest.mark.parametrize("core", CORES)
def test_each_core_runs_its_kernels(emulator, core):
    check(*every_kernel(I8), core, in_qemu("arm-none-eabi-gcc"), Style(guard=GUARD))


@pytest.mark.parametrize(("core", "dtype"), [("cortex-m0plus", I8), ("cortex-m4", I16), ("cortex-m55", I16)])
def test_clang_builds_the_kernels_too(emulator, core, dtype):
    check(*every_kernel(dtype), core, in_qemu("clang"), Style())


@pytest.mark.parametrize("core", ONE_OF_EACH_KIND)
def test_every_sum_around_the_rounding_steps(host, core):
    """Each of a rescale's ways must step where the exact product does."""
    net = Network(2)
    net.arrays, graph = [np.arange(-(2**14), 2**14, dtype=np.int16).repeat(4).reshape(-1, 4)], net.graph
    x = net.rescale(graph.input("x", (2**15, 4), I16), 3, I32)
    for scale in 2**-9, 2**-7, 0.6, 40:
        graph.outputs += [net.rescale(x, scale * net.numbers.uniform(0.5, 1, 4), dtype) for dtype in (I8, I8, I16)]
    check(graph, net.arrays, core, on_host, Style())


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m55"])
def test_four_bit_weights_take_half_the_flash(host, core):
    sizes = []
    for dtype in I8, I4:
        net = Network(1)
        net.weights = lambda shape, net=net, dtype=dtype: (
            net.graph.const(net.noise(shape, dtype), dtype),
            net.const(0, dtype),
        )
        net.graph.outputs = [net.pointwise(net.input((1, 1, 7, 512)), 16)]
        sizes.append(len(generate(net.graph, CORES[core]).program.constants))
    check(net.graph, net.arrays, core, on_host, Style())
    assert sizes[1] < 0.6 * sizes[0]


def test_dead_channels_are_dropped(host):
    net = Network(1)
    net.weights = lambda shape: (
        net.graph.const(net.noise(shape, I8) * (np.arange(shape[-1]) % 2 == 0)),
        net.const(0, I8),
    )
    net.narrow = lambda x: net.rescale(x, 2**-9, I8)
    x = net.pointwise(net.input((1, 5, 5, 8)), 32)
    x = net.convolve(Op.DEPTHWISE_CONV2D, x, (3, 3, 32, 1), 32, pad=(1, 1, 1, 1))
    net.graph.outputs = [net.pointwise(x, 4)]
    narrowed = CortexMBackend("cortex-m4").optimize(net.graph)
    assert [each.outputs[0].shape[3] for each in narrowed.operators if each.op is not Op.RESCALE] == [16, 16, 4]
    check(net.graph, net.arrays, "cortex-m4", on_host, Style())


def test_instructions_are_counted_by_layer_and_a_stray_write_is_seen(emulator):
    graph = parse_graph("""graph main(%x: int32[1000], %y: int32[4000]) {
        %few = abs(%x)  %many = abs(%y)  return %few, %many }""")
    program, inputs = generate(graph, CORES["cortex-m3"]).program, [np.ones(size, np.int32) for size in (1000, 4000)]
    few, many = emulate(program, inputs).instructions
    assert 3000 < few < 10_000 and many == pytest.approx(4 * few, 0.03)
    stray = program.source.replace("AFTER_LAYER(1);", "AFTER_LAYER(1); ((volatile uint8_t *)scratch)[-1] = 0;")
    with pytest.raises(BackendError, match="beside its scratch"):
        emulate(replace(program, source=stray), inputs)


def far_apart(dtype):
    """Layers whose offsets exceed what an instruction holds, sums beyond 32 bits, and columns of pixels."""
    net = Network(3)
    net.dtype = dtype
    net.weights = lambda shape: (net.graph.const(net.noise(shape, I8).clip(-127)), net.const(0, I8))
    deep, column = net.input((1, 3, 3, 1504)), net.input((2, 40, 1, 16))
    net.graph.outputs = [
        net.convolve(Op.DEPTHWISE_CONV2D, deep, (3, 3, 1504, 1), 1504, pad=(1, 1, 1, 1)),
        net.convolve(Op.CONV2D, deep, (5, 2, 2, 1504), 5, pad=(1, 1, 1, 1)),
        net.convolve(Op.CONV2D, deep, (9, 3, 3, 1504), 9),
        net.convolve(Op.DEPTHWISE_CONV2D, net.input((1, 8, 9, 32)), (7, 7, 32, 1), 32, pad=(3, 3, 3, 3)),
        net.convolve(Op.DEPTHWISE_CONV2D, column, (5, 1, 16, 1), 16, pad=(4, 0, 0, 0)),
        net.convolve(Op.CONV2D, column, (6, 3, 1, 16), 6, pad=(4, 0, 0, 0), dilation=(2, 1)),
    ]
    return net.graph, net.arrays


@pytest.mark.parametrize(("core", "dtype"), [("cortex-m0plus", I8), ("cortex-m4", I16), ("cortex-m55", I8)])
def test_large_and_narrow_layers(emulator, core, dtype):
    check(*far_apart(dtype), core, in_qemu("arm-none-eabi-gcc"), Style(guard=GUARD))
