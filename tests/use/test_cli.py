"""The command line, used as a user would."""

import importlib
import json
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tosac
from tosac.cli import main

MODEL = """
import torch
from torch import nn

class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image, bias):
        return self.conv(image).relu() - bias

def build():
    torch.manual_seed(0)
    return Mixer().eval(), (torch.zeros(1, 3, 6, 5), torch.zeros(1, 4, 6, 5))
"""
RANDOM = np.random.default_rng(0)
DATA = {"bias": RANDOM.standard_normal((4, 4, 6, 5)), "image": RANDOM.standard_normal((4, 3, 6, 5))}
COMPILE = "compile 'mon modèle.py' --calibration données.npz"


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs a command in a folder that holds a model and data. Returns its status, output and errors."""
    (folder := tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(folder)
    Path("mon modèle.py").write_text(MODEL)
    np.savez("données.npz", **DATA)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capfd.readouterr()

    return run


def test_source_lines_are_written_on_request(command):
    status, _, _ = command("compile 'mon modèle.py' -t portable -o m.pte --stack-traces --etrecord m.etrecord")
    assert status == 0 and b"relu() - bias" in Path("m.pte").read_bytes() and zipfile.is_zipfile("m.etrecord")
    status, _, errors = command(
        "compile 'mon modèle.py' -t portable -o n.pte --etrecord n.etrecord --etrecord-method go"
    )
    assert status == 1 and "name one of forward" in errors and not Path("n.pte").exists()


def test_compile_inspect_and_run(command):
    extras = "--report r.json --report r.HTML --c-header model.h --dump-tosa graphs"
    status, out, errors = command(f"{COMPILE} --TARGET Ethos-U55-128 -o out/m.pte {extras}")
    assert status == 0
    assert all(word in out for word in ("Delegates", "On the CPU", "Cycles", "SRAM", "Flash", "SQNR", "out/m.pte"))
    assert "Reading the model" in errors
    assert json.loads(Path("r.json").read_text())["memory"]["flash"] == Path("out/m.pte").stat().st_size
    assert Path("r.HTML").read_text().startswith("<!doctype html>")
    assert "MODEL_" in Path("model.h").read_text()

    status, out, _ = command("inspect out/m.pte --json")
    assert status == 0
    assert "EthosUBackend" in json.dumps(json.loads(out))

    compiled = tosac.compile("mon modèle.py", target="ethos-u55-128", calibration="données.npz")
    assert [file.read_bytes() for file in Path("graphs").iterdir()] == [compiled.partitions[0].tosa]
    samples = list(zip(*(torch.tensor(DATA[name]).float().split(1) for name in ("image", "bias")), strict=True))
    for output, flags in ("graphs.npz", "--tosa graphs"), ("payloads.npz", ""):
        assert command(f"run out/m.pte --inputs données.npz {flags} -o {output}")[0] == 0
        np.testing.assert_array_equal(np.load(output)["output0"], [compiled.run(*sample) for sample in samples])

    assert "  CONV" not in command("inspect out/m.pte")[1]
    assert all(word in command("inspect out/m.pte --verbose")[1] for word in ("  CONV", "IFM_BASE0 0x", "  STOP"))


@pytest.mark.parametrize(("flag", "verified"), [("", True), ("--no-verify", False)])
def test_the_report_says_whether_the_payloads_were_executed(command, flag, verified):
    out = command(f"{COMPILE} {flag} --report r.json")[1]
    assert json.loads(Path("r.json").read_text())["verified"] is verified
    assert ("not verified" in out) is not verified and "verified" in out


def test_one_sample_gives_the_models_own_shape(command):
    np.savez("one.npz", DATA["image"][:1], DATA["bias"][:1])
    assert command("compile 'mon modèle.py' --target portable -q")[::2] == (0, "")
    assert command("run 'mon modèle.pte' --inputs one.npz -o out.npz")[1] == "output0: float32 [1, 4, 6, 5]\n"


def test_flags_become_keywords(command, monkeypatch):
    def record(model, **keywords):
        seen.update(keywords)
        raise tosac.TosacError("seen")

    seen = {}
    monkeypatch.setattr("tosac.driver.compile", record)
    command(
        f"{COMPILE} --eval e.npz --precision auto --min-sqnr-db 30 --weight-bits 4 --override conv=float --io uint8 "
        "--channels-last-io --no-fallback --optimize size --max-sram 1k --max-flash 2MiB --size image=2x3 "
        "--preprocess p.py --sample-rate 8000 --classes a,b --metric m.py:f --max-metric-drop 0.5 "
        "--max-ram 3K --runtime none --overlap-io --normalize x=1/2 "
        "--system-config S --memory-mode M --vela-config v.ini --dump-passes d --no-verify -q --trust-pickle "
        "--accept-loss --stack-traces --constant sr=16000 --cpu cortex-m7 --kernel my::op=op.c"
    )
    assert seen == {
        **{
            "target": "ethos-u85-256",
            "board": None,
            "calibration": Path("données.npz"),
            "evaluation": Path("e.npz"),
            "verify": False,
        },
        "dynamic": False,
        **{"constants": {"sr": 16000}, "cpu": "cortex-m7", "kernels": {"my::op": "op.c"}},
        **{"precision": "auto", "min_sqnr_db": 30, "weight_bits": 4, "overrides": {"conv": "float"}},
        **{"io": {"*": "uint8"}, "normalize": {"x": ([1], [2])}},
        **{"preprocess": "p.py", "sample_rate": 8000, "classes": "a,b", "metric": "m.py:f", "max_metric_drop": 0.5},
        **{"max_ram": 3072, "runtime": "none", "overlap_io": True},
        **{"trust_pickle": True, "accept_loss": True, "stack_traces": True, "runtime_weights": True},
        **{"channels_last_io": True, "fallback": False, "optimize": "size", "max_sram": 1024, "max_flash": 2 << 20},
        **{"sizes": {"image": [(2, 3)]}, "dump_passes": Path("d"), "progress": False},
        **{"system_config": "S", "memory_mode": "M", "vela_config": Path("v.ini")},
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{COMPILE} --target ethos-u85-255", "Did you mean ethos-u85-256"),
        (f"{COMPILE} --calibration missing.npz", "no data file"),
        (f"{COMPILE} --memory-mode shared", "Did you mean Shared_Sram"),
        (f"{COMPILE} --target portable --memory-mode Sram_Only", "mean nothing to portable"),
        (f"{COMPILE} --report report.txt", "End it with .json or .html"),
        (f"{COMPILE} --report données.npz/report.json", "Cannot write"),
        (f"{COMPILE} --c-header 'mon modèle.py'", "would overwrite"),
        (f"{COMPILE} --c-header .", "it is a folder"),
        (f"{COMPILE} --override conv", "an equals sign"),
        (f"{COMPILE} --max-flash 100", "flash"),
        ("compile données.npz", "holds no exported program"),
        ("run données.npz --inputs données.npz", "not a valid .pte"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(line, message, command):
    Path("old.pte").write_bytes(b"old")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    status, out, errors = command(f"{line} -o old.pte" + " -q" * line.startswith("compile"))
    assert (status, out) == (1, "")
    assert errors.startswith("error: ")
    assert errors.count("error: ") == 1
    assert message in errors
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_ctrl_c_while_writing(command, monkeypatch):
    Path("old.pte").write_bytes(b"old")
    before = set(Path().iterdir())
    monkeypatch.setattr("os.fsync", lambda file: signal.default_int_handler(signal.SIGINT, None))
    status, _, errors = command(f"{COMPILE} -o old.pte -q")
    assert status == 130
    assert errors.strip().startswith("Interrupted")
    assert Path("old.pte").read_bytes() == b"old"
    assert set(Path().iterdir()) == before


def test_help_targets_and_inspect_need_no_torch(command):
    command(f"{COMPILE} -o m.pte")
    without_torch = "import sys; sys.modules['torch'] = None; from tosac.cli import main; main()"
    for line, expected in (("--help", "compile"), ("targets", "ethos-u65-512"), ("inspect m.pte", "cmd_data")):
        assert expected in subprocess.check_output([sys.executable, "-c", without_torch, *line.split()], text=True)


def test_a_quantized_archive_loads_in_a_new_process(tmp_path):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    operators, parameters = torch.ops.quantized_decomposed, (0.125, 3, -128, 127, torch.int8)

    def rounded(x):
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *parameters), *parameters)

    class Rounded(torch.nn.Module):
        def forward(self, x):
            return rounded(rounded(x).relu())

    torch.export.save(torch.export.export(Rounded(), (torch.randn(1, 8),)), tmp_path / "rounded.pt2")
    command = [sys.executable, "-m", "tosac", "compile", "rounded.pt2", "--io", "int8", "-q"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "scale 0.125, zero point 3" in result.stdout


def test_a_refusal_writes_the_report_and_no_program(command):
    np.savez("zeros.npz", **{name: array * 0 for name, array in DATA.items()})
    Path("old.pte").write_text("the last good program")
    outputs = "-o old.pte --firmware kws --c-header m.h --dump-tosa graphs --report r.json"
    status, _, errors = command(f"compile 'mon modèle.py' --calibration zeros.npz {outputs} --quiet")
    (warning,) = json.loads(Path("r.json").read_text())["warnings"]
    assert status == 1 and errors.startswith(f"error: {warning}") and "--accept-loss" in errors
    assert Path("old.pte").read_text() == "the last good program"
    assert not any(Path(name).exists() for name in ("kws", "m.h", "graphs"))


def test_a_warning_is_printed_and_kept(command):
    np.savez("zeros.npz", **{name: array * 0 for name, array in DATA.items()})
    status, _, errors = command("compile 'mon modèle.py' --calibration zeros.npz --report r.json --quiet --accept-loss")
    (warning,) = json.loads(Path("r.json").read_text())["warnings"]
    assert warning.startswith("The calibration data is constant")
    assert (status, errors) == (0, f"warning: {warning}\n")
