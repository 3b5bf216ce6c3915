"""Reading payloads, whole and damaged, and giving them inputs."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from assembler import SCRATCH, U55, U85, Assembler, Map, dense_layer, packed, random_values, uncompressed

from ethosu_sim import DamagedPayloadError, Npu, Payload, Simulator, SimulatorError, disassemble, run_payload
from ethosu_sim.weights.standard import decode_standard

X, Y = Map(0, (2, 3, 32)), Map(512, (2, 3, 8))
VALUES, WEIGHTS = random_values(X).astype(np.int8), np.random.default_rng(0).integers(-127, 128, (8, 32))
PAYLOAD = dense_layer(U55, X, Y, WEIGHTS, [0] * 8, [1] * 8, [10] * 8).payload([X], [Y])
EXPECTED = (VALUES @ WEIGHTS.T + 512 >> 10).clip(-128, 127).reshape(1, 1, 1, 2, 3, 8)


def test_a_payload_is_read_from_its_blocks():
    assert Payload.read(packed(PAYLOAD)) == PAYLOAD
    assert Simulator(packed(PAYLOAD)).npu == Npu("u55", 128)
    assert np.array_equal(run_payload(packed(PAYLOAD), [VALUES])[0], EXPECTED)


def test_a_block_can_be_kept_in_the_programs_named_data():
    data = packed(PAYLOAD, keys=["weight_data"])
    assert Payload.read(data, {"weight_data": PAYLOAD.weights}) == PAYLOAD
    with pytest.raises(SimulatorError, match="named data 'weight_data'"):
        Payload.read(data)


@pytest.mark.parametrize(
    "array", [VALUES.ravel(), VALUES.view(np.uint8), np.asfortranarray(VALUES)], ids=["flat", "unsigned", "strided"]
)
def test_an_input_needs_only_its_width_and_size(array):
    assert np.array_equal(run_payload(PAYLOAD, [array])[0], EXPECTED)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], "a list of 1 arrays"),
        (VALUES[None], "a list of 1 arrays"),
        ([VALUES[0]], r"input 0 is int8\[3, 32\], but the payload takes 192 integers of 8 bits"),
        ([VALUES[0].astype(np.int16)], "input 0 is int16"),
        ([VALUES[:, :, :8].astype(np.float32)], "input 0 is float32"),
    ],
)
def test_inputs_that_do_not_fit(arrays, message):
    with pytest.raises(SimulatorError, match=message):
        run_payload(PAYLOAD, arrays)


def test_runs_are_independent():
    simulator, inputs = Simulator(PAYLOAD), [random_values(X, seed).astype(np.int8) for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: simulator.run([x], noise=int(x[0, 0, 0]) & 0xFF)[0], inputs))
    assert np.array_equal(results, [run_payload(PAYLOAD, [x])[0] for x in inputs])


def test_the_disassembler_names_commands_and_fields():
    program = Assembler(U85).dma((SCRATCH, 0x1234567890), (None, 0), 256).set(DMA_WAIT=1)
    program.words.append(0x00FF | 7 << 16)
    assert list(disassemble(program.payload([], []).commands)) == [
        "ethos-u85-256",
        "000000    DMA_SRC_REGION region=1 place=external axes=1D indexed=0",
        "000004    DMA_SRC 0x1234567890",
        "00000c    DMA_DST_REGION region=0 place=internal indexed=0",
        "000010    DMA_DST 0x0",
        "000018    DMA_LEN 0x100",
        "000020  DMA_START",
        "000024  DMA_WAIT 1",
        "000028  unknown 0x00ff 0x7",
        "00002c  STOP mask=65535",
    ]


def with_words(*words, npu=U85):
    program = Assembler(npu)
    program.words += words
    return program.payload([], [])


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (b"", "lacks the blocks"),
        (packed(PAYLOAD)[:-50], "ends in the middle of a block"),
        (replace(PAYLOAD, commands=PAYLOAD.commands[4:]), "start with COP1"),
        (replace(PAYLOAD, commands=PAYLOAD.commands[:-4]), "cut short"),
        (with_words(npu="u55-512"), "names no Ethos-U"),
        (with_words(0x00FF), "has no command 0x00ff"),
        (with_words(0x4000), "end without a STOP"),
        (with_words(0x4100, 2), "the middle of a word"),
        (with_words(0x4100, 0), "a loop that has no way out"),
        (with_words(0x0006 | 60 << 16), "reserved value 60"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(payload, message):
    with pytest.raises(DamagedPayloadError, match=message):
        run_payload(payload, [])


def test_a_scratch_past_the_limit_is_refused():
    with pytest.raises(SimulatorError, match="the limit is 1,073,741,824"):
        Simulator(replace(PAYLOAD, scratch_size=2**30 + 1))


def test_damaged_bytes_give_this_packages_errors_in_little_memory():
    rng, data, refused = np.random.default_rng(0), np.frombuffer(packed(PAYLOAD), np.uint8), 0
    tracemalloc.start()
    try:
        for _ in range(1500):
            damaged, count = data.copy(), rng.integers(1, 4)
            damaged[rng.integers(len(data), size=count)] = rng.choice([0xFF, 0x7F, *rng.integers(256, size=2)], count)
            try:
                run_payload(damaged.tobytes(), [VALUES])
            except SimulatorError:
                refused += 1
        assert refused > 500 and tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_weight_stream_must_have_the_kernels_weights():
    stream = uncompressed(WEIGHTS.ravel())
    assert np.array_equal(decode_standard(stream, 256), WEIGHTS.ravel())
    for data, count in (stream, 255), (stream, 257), (stream[:-32], 256), (b"", 1):
        with pytest.raises(DamagedPayloadError):
            decode_standard(data, count)
