"""ethosu-sim against others' work: firmware's test vectors, Vela's weight codec, and graphs that Vela compiles."""

from dataclasses import replace

import numpy as np
import pytest
from ethosu import mlw_codec

from ethosu_backend import CONFIGURATIONS, EthosUBackend
from ethosu_backend.vela import run_vela
from ethosu_sim import DamagedPayloadError, MissingWaitError, Payload, Port, SimulatorError, run_payload
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.weights.standard import decode_standard
from tosa_opt import Budget
from tosa_spec import parse_graph, read_graph, write_graph
from tosac_tests.outside import outside_file
from tosac_tests.random_npu_graphs import random_case
from tosac_tests.reference_model import run_reference

NPUS = list(CONFIGURATIONS)
DMA_WAIT, PMU_MASK = 0x11, 0x13


def keyword_spotter(npu):
    vectors = np.load(outside_file(f"keyword_spotting_{npu}.npz"))
    ports = [(Port((vectors[side].size,), 1, int(vectors[f"{side}_offset"]), 1),) for side in ("input", "output")]
    blocks = vectors["commands"].tobytes(), vectors["weights"].tobytes()
    return Payload(*blocks, int(vectors["scratch_size"]), *ports), vectors["input"], vectors["output"]


@pytest.mark.parametrize("npu", ["u55_128", "u55_256", "u85_256"])
def test_a_keyword_spotter_gives_what_its_firmware_expects(npu):
    payload, given, expected = keyword_spotter(npu)
    assert run_payload(payload, [given])[0].tobytes() == expected.tobytes()
    assert run_payload(payload, [~given])[0].tobytes() != expected.tobytes()


def weights_like(kind, rng):
    """Each kind makes the encoder choose other palettes, codes and zero runs."""
    size = int(rng.integers(1, 40_000))
    normal = rng.normal(0, rng.choice([0.7, 3, 20, 90]), size).round().clip(-255, 255)
    return {
        "normal": normal,
        "uniform": rng.integers(-255, 256, size),
        "clustered": rng.choice(rng.integers(-127, 128, rng.integers(1, 33)), size),
        "sparse": normal * (rng.random(size) < rng.choice([0.0, 0.0005, 0.02, 0.2])),
        "changing": normal * np.repeat(rng.choice([0, 0.1, 1], size), 700)[:size] // 1,
    }[kind].astype(np.int16)


@pytest.mark.parametrize("kind", ["normal", "uniform", "clustered", "sparse", "changing"])
def test_weights_come_back_from_velas_encoder(kind):
    rng = np.random.default_rng(0)
    for _ in range(20):
        weights = weights_like(kind, rng)
        stream = bytearray(mlw_codec.encode(weights.tolist()))
        assert np.array_equal(decode_standard(bytes(stream), len(weights)), weights)
        for _ in range(5):
            stream[rng.integers(len(stream))] ^= 1 << int(rng.integers(8))
            try:
                assert len(decode_standard(bytes(stream), len(weights))) == len(weights)
            except DamagedPayloadError:
                continue


def compiled(graph, npu, **options):
    graph, backend = read_graph(write_graph(graph)), EthosUBackend(npu)
    backend.rewrite(graph, exact=False)
    tosa = write_graph(graph)
    return tosa, Payload.read(run_vela(tosa, backend.config, Budget(**options)).payload)


@pytest.mark.parametrize("npu", NPUS)
def test_random_graphs_give_the_reference_models_bits(npu):
    for seed in range(NPUS.index(npu), 220, len(NPUS)):
        case = random_case(seed, CONFIGURATIONS[npu][0].spec)
        tosa, payload = compiled(case.graph, npu, optimize="size" if seed % 5 == 0 else "performance")
        for ours, theirs in zip(run_payload(payload, case.arrays), run_reference(tosa, case.arrays), strict=True):
            assert ours.tobytes() == theirs.tobytes(), seed


LOOP = """
    graph test(%i: int32[1], %a: int32[4,8]) { %zero: int32[1] = const [0]  %more = greater(%i, %zero)  return %more }
    graph step(%i: int32[1], %a: int32[4,8]) {
        %one: int32[1] = const [1]  %less = sub(%i, %one)  %twice = add(%a, %a)  return %less, %twice }
    graph main(%n: int32[1], %x: int32[4,8]) {
        %count, %sum = while_loop(%n, %x, cond_graph=test, body_graph=step)  return %count, %sum }"""


@pytest.mark.parametrize("turns", [0, 1, 7])
def test_a_loop_on_a_u85(turns):
    x = np.arange(-16, 16, dtype=np.int32)
    _, payload = compiled(parse_graph(LOOP), "ethos-u85-256")
    assert np.array_equal(run_payload(payload, [np.int32([turns]), x])[1].ravel(), x << turns)


TABLE = f"""graph main(%x: int8[1,4,4,16]) {{
    %entries: int8[256] = const {list(range(127, -129, -1))}  %y = table(%x, %entries)  return %y }}"""


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"])
def test_velas_program_fails_without_its_wait(npu):
    _, payload = compiled(parse_graph(TABLE), npu)
    words, stream = np.frombuffer(payload.commands, "<u4").copy(), CommandStream.read(payload.commands)
    for offset, code, _ in stream.commands():
        if code == DMA_WAIT:
            words[offset // 4 - len(stream.words)] = PMU_MASK
    with pytest.raises(MissingWaitError):
        run_payload(replace(payload, commands=words.tobytes()), [np.zeros(256, np.int8)])


@pytest.mark.parametrize("npu", ["ethos-u55-64", "ethos-u65-512", "ethos-u85-1024"])
def test_damaged_commands_give_only_the_simulators_errors(npu):
    rng, refused = np.random.default_rng(0), 0
    for seed in range(10):
        case = random_case(seed, CONFIGURATIONS[npu][0].spec)
        _, payload = compiled(case.graph, npu)
        for _ in range(30):
            words = np.frombuffer(payload.commands, "<u2").copy()
            words[rng.integers(len(words), size=2)] ^= np.uint16(1) << rng.integers(16, size=2, dtype=np.uint16)
            try:
                run_payload(replace(payload, commands=words.tobytes()), case.arrays)
            except SimulatorError:
                refused += 1
    assert refused > 100
