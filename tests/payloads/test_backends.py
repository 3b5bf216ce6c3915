"""Vela and the converter, against what ExecuTorch makes of the same TOSA file."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from executorch.backends.arm.arm_vela import vela_compile

from ethosu_backend import CONFIGURATIONS, EthosUBackend, vela_process
from ethosu_backend.vela_config import VELA_FOLDER
from ethosu_sim import read_blocks, read_ports
from tosa_opt import NO_LIMITS, BackendError, BackendRejected, Budget, VgfBackend
from tosa_spec import DType, Graph, Op, RoundingMode, read_graph, write_graph

DEFAULTS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
U55 = EthosUBackend("ethos-u55-128")


def convolutions(layers):
    random, graph = np.random.default_rng(0), Graph()
    x = graph.input("x", (1, 32, 32, 16), DType.INT8)
    zero, zero32 = graph.const(np.zeros(1, np.int8)), graph.const(np.zeros(1, np.int32))
    scale = graph.const(np.array([1 << 30], np.int32)), graph.const(np.array([40], np.int8))
    window = {"pad": (1, 1, 1, 1), "stride": (1, 1), "dilation": (1, 1)}
    rounding = {"scale32": True, "rounding_mode": RoundingMode.SINGLE_ROUND, "per_channel": False}
    for index in range(layers):
        weights = graph.const(random.integers(-127, 128, (48, 3, 3, x.shape[-1]), np.int8))
        sums = graph.add(Op.CONV2D, x, weights, graph.const(np.zeros(48, np.int32)), zero, zero, **window)
        x = graph.add(Op.RESCALE, sums, *scale, zero32, zero, out=DType.INT8, name=f"layer{index}", **rounding)
    graph.outputs = [graph.add(Op.CLAMP, x, min_val=-3, max_val=100, name="clamped")]
    return write_graph(graph)


TOSA = convolutions(3)


def emitted(tosa, backend, budget=NO_LIMITS):
    return backend.emit(read_graph(tosa), budget)


def stock(tosa, target, folder, *flags, system=None):
    system_config, memory_mode = system or DEFAULTS[target.device.name]
    flags = [f"--accelerator-config={target.name}", "--config=Arm/vela.ini", "--output-format=raw", *flags]
    flags += [f"--system-config={system_config}", f"--memory-mode={memory_mode}"]
    payload = vela_compile(tosa, flags, intermediate_path=str(folder)).processed_bytes
    (summary,) = folder.glob("output/*summary*.csv")
    return payload, next(csv.DictReader(summary.read_text().splitlines()))


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_payload_and_estimates_are_those_of_velas_command_line(name, tmp_path, capfd):
    ours = emitted(TOSA, EthosUBackend(name))
    assert capfd.readouterr() == ("", "")
    payload, summary = stock(TOSA, EthosUBackend(name), tmp_path)
    assert ours.payload.data == payload
    assert ours.estimate.cycles == float(summary["cycles_total"])
    assert ours.estimate.macs == float(summary["nn_macs"])
    assert ours.estimate.sram == float(summary["sram_memory_used"]) * 1024
    assert ours.estimate.seconds == pytest.approx(float(summary["inference_time"]))
    assert sum(layer.cycles for layer in ours.estimate.layers) == ours.estimate.cycles


def test_a_graph_without_weights(tmp_path):
    tosa = convolutions(0)
    payload = emitted(tosa, U55).payload.data
    assert payload == stock(tosa, U55, tmp_path)[0]
    (port,) = read_ports(dict(read_blocks(payload))["inputs"])
    assert (port.shape, port.element_size) == ((1, 1, 1, 32, 32, 16), 1)


@pytest.mark.parametrize(
    ("backend", "budget", "flags", "system"),
    [
        (U55, Budget(optimize="size"), ["--optimise=Size"], None),
        (U55, Budget(scratch=90_000), ["--arena-cache-size=90000"], None),
        (
            EthosUBackend(U55.name, system_config="ethos_u55_deep_embedded", memory_mode="SRAM_ONLY"),
            NO_LIMITS,
            [],
            ("Ethos_U55_Deep_Embedded", "Sram_Only"),
        ),
    ],
)
def test_options_reach_vela(backend, budget, flags, system, tmp_path):
    payload = emitted(TOSA, backend, budget).payload.data
    assert payload == stock(TOSA, U55, tmp_path, *flags, system=system)[0]
    assert payload != emitted(TOSA, U55).payload.data


def test_own_ini_file_as_windows_saves_it(tmp_path):
    ini = tmp_path / "ma carte électronique.ini"
    text = (VELA_FOLDER / "config_files/Arm/vela.ini").read_text()
    text = "# réglages\n" + text.replace("Sram_clock", "sram_clock").replace("_port=", "_PORT: ")
    text += "[System_Config.Board]\ninherit=System_Config.Ethos_U55_High_End_Embedded\ncore_clock = 1e6 ; 1 MHz\n"
    ini.write_text(text, encoding="utf-8-sig", newline="\r\n")
    board = emitted(TOSA, EthosUBackend(U55.name, vela_config=ini, system_config="board"))
    assert board.payload == emitted(TOSA, U55).payload
    assert board.estimate.seconds == board.estimate.cycles / 1e6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("core_clock=1", "no section headers"),
        ("[System_Config.Mine]", "Choose from Mine"),
        ("[System_Config.Ethos_U55_High_End_Embedded]\ninherit=System_Config.Ethos_U55_High_End_Embedded", "itself"),
    ],
)
def test_bad_ini_files(text, message, tmp_path):
    if text:
        (tmp_path / "vela.ini").write_text(text)
    with pytest.raises(BackendError, match=message):
        EthosUBackend(U55.name, vela_config=tmp_path / "vela.ini").check()


def test_a_memory_that_the_board_lacks_is_not_blamed_on_the_graph(tmp_path):
    (bare := tmp_path / "bare.ini").write_text("[System_Config.Bare]\n[Memory_Mode.Shared_Sram]\n")
    for settings in {"memory_mode": "Dedicated_Sram"}, {"vela_config": bare, "system_config": "Bare"}:
        with pytest.raises(BackendError, match="_Sram") as raised:
            emitted(TOSA, EthosUBackend(U55.name, **settings))
        assert not isinstance(raised.value, BackendRejected)


def test_threads_get_their_own_results():
    jobs = [(convolutions(layers), backend) for layers in (1, 2) for backend in (U55, VgfBackend())]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: emitted(*job).payload, jobs))
    assert together == [emitted(*job).payload for job in jobs]
    assert together[1].data.startswith(b"VGF1")


@pytest.mark.parametrize(
    ("backend", "module"), [(U55, "ethosu_backend.compiler"), (VgfBackend(), "tosa_opt.backends.vgf")]
)
def test_a_refusal_carries_the_tools_message(backend, module, monkeypatch):
    monkeypatch.setattr(f"{module}.write_graph", lambda graph: TOSA[:2000])
    with pytest.raises(BackendRejected, match=r"rejected the graph: .*load TOSA"):
        emitted(TOSA, backend)


def test_a_native_crash_is_a_refusal(tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGSEGV)")
    monkeypatch.setattr(vela_process, "__file__", str(tmp_path / "crash.py"))
    with pytest.raises(BackendRejected, match=r"Vela crashed \(Segmentation fault"):
        emitted(TOSA, U55)


def test_a_missing_converter_says_what_to_install(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BackendError, match="pip install ai-ml-sdk-model-converter"):
        VgfBackend().check()
