"""Weights and scales that the NPU itself writes."""

import gc
import weakref

import numpy as np
import pytest
from assembler import SCRATCH, U55, U65, WEIGHTS, Assembler, Map, bytewise, in_stream_order, scale_records

from ethosu_sim import DamagedPayloadError, MissingWaitError, Simulator
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.weights.standard import decode_standard

X, Y = Map(0, (1, 2, 32)), Map(64, (1, 2, 8), "int32")
GIVEN_STREAM, STREAM = (Map(offset, (1, 17, 16)) for offset in (256, 1024))
GIVEN_RECORDS, RECORDS = (Map(offset, (1, 5, 16)) for offset in (128, 2048))
UNSCALED = scale_records([0] * 8, [1] * 8, [0] * 8)


def convolve(program, stream=STREAM, records=RECORDS):
    program.set(WEIGHT_REGION=SCRATCH, WEIGHT0_BASE=stream.offset, WEIGHT0_LENGTH=272)
    program.set(SCALE_REGION=SCRATCH, SCALE0_BASE=records.offset, SCALE0_LENGTH=80)
    return program.window(X).output(Y, scale=None).emit("CONV")


def simulator_of(program):
    return Simulator(program.payload([X, GIVEN_STREAM, GIVEN_RECORDS], [Y]))


def assert_multiplies(simulator, seed=0):
    x, weights = np.split(np.random.default_rng(seed).integers(-127, 128, (10, 32)), [2])
    streams = (np.frombuffer(data, np.int8) for data in (bytewise(in_stream_order(weights)), UNSCALED))
    assert np.array_equal(simulator.run([x.astype(np.int8), *streams])[0].reshape(2, 8), x @ weights.T)


@pytest.fixture
def filters(monkeypatch):
    """A weak reference to the result of each decoding of weights."""
    made, decode = [], Convolution._filter

    def noting(unit, streams):
        made.append(weakref.ref(result := decode(unit, streams)))
        return result

    monkeypatch.setattr(Convolution, "_filter", noting)
    return made


@pytest.mark.parametrize("npu", [U55, U65])
@pytest.mark.parametrize("order", [1, -1], ids=["scales", "weights"])
def test_a_kernel_must_wait_for_the_one_that_writes_its_streams(npu, order):
    def written():
        first, second = [(GIVEN_STREAM, STREAM), (GIVEN_RECORDS, RECORDS)][::order]
        return Assembler(npu).copy(*first).set(KERNEL_WAIT=0).copy(*second)

    assert_multiplies(simulator_of(convolve(written().set(KERNEL_WAIT=0))))
    for too_little in written(), written().set(KERNEL_WAIT=1):
        with pytest.raises(MissingWaitError, match=r"CONV at \w+: it reads weights or scales .* waiting for the POOL"):
            assert_multiplies(simulator_of(convolve(too_little)))


def test_only_the_latest_weights_of_an_operation_are_kept(filters):
    simulator = simulator_of(convolve(Assembler(U55), GIVEN_STREAM, GIVEN_RECORDS))
    for seed in range(5):
        assert_multiplies(simulator, seed)
    gc.collect()
    assert [reference() is not None for reference in filters] == [False] * 4 + [True]


def test_constant_weights_are_decoded_once_though_they_share_a_buffer(filters):
    program = Assembler(U55)
    ones, twos = (program.constant(bytewise(np.full(256, value))) for value in (1, 2))
    for offset in ones, twos, ones:
        program.set(KERNEL_WAIT=0).dma((WEIGHTS, offset), (SCRATCH, STREAM.offset), 272).set(DMA_WAIT=0)
        convolve(program, records=GIVEN_RECORDS)
    simulator = Simulator(program.payload([X, GIVEN_RECORDS], [Y]))
    for _ in range(3):
        assert (simulator.run([np.ones(64, np.int8), np.frombuffer(UNSCALED, np.int8)])[0] == 32).all()
    assert len(filters) == 2


def test_a_stream_of_several_bytewise_slices():
    weights = np.random.default_rng(0).integers(-127, 128, 32_769 + 2 + 700)
    stream = bytewise(*np.split(weights, [32_769, 32_771]))
    assert np.array_equal(decode_standard(stream, len(weights)), weights)
    with pytest.raises(DamagedPayloadError):
        decode_standard(stream[:-32], len(weights))
