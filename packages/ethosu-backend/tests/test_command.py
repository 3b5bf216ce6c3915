"""`python -m ethosu_backend`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_graphs import convolutions

from ethosu_backend.command import main
from ethosu_sim import Payload, Simulator
from tosa_spec import Interpreter, read_graph

X = np.random.default_rng(1).integers(-128, 128, (1, 32, 32, 16), np.int8)
USUAL = ["--npu", "ethos-u55-128", "-o", "out.bin"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.tosa").write_bytes(convolutions(2))
    Path("cut.tosa").write_bytes(convolutions(2)[:500])
    Path("floats.txt").write_text("graph main(%x: fp32[4]) { %y = add(%x, %x)  return %y }")
    Path("out.bin").write_bytes(b"earlier")
    np.save("x.npy", X)
    np.save("flat.npy", X.ravel())


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_payload_fits_and_has_the_files_bits():
    command = [sys.executable, "-m", "ethosu_backend", "in.tosa", *USUAL, "--max-scratch", "80K", "--sample", "x.npy"]
    before, process = files(), subprocess.run(command, capture_output=True, text=True, check=True)
    payload = Payload.read(Path("out.bin").read_bytes())
    assert payload.scratch_size <= 80 * 1024 and f"Scratch: {payload.scratch_size:,} bytes" in process.stdout
    assert Simulator(payload).run([~X])[0].tobytes() == Interpreter(read_graph("in.tosa")).run([~X])[0].tobytes()
    assert files().keys() == before.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.tosa", "Cannot read missing.tosa"),
        ("cut.tosa", "cut.tosa is not a TOSA graph"),
        ("floats.txt", "cannot run ADD"),
        ("in.tosa --npu ethos-u55-127", "Did you mean ethos-u55-128"),
        ("in.tosa --max-scratch 1K", "does not fit"),
        ("in.tosa --sample flat.npy", "takes (int8[1, 32, 32, 16])"),
        ("in.tosa --sample in.tosa", "not a .npy file"),
        ("in.tosa -o ./in.tosa", "also an input"),
        ("in.tosa -o nowhere/out.bin", "a folder that exists"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(arguments, message, capsys):
    before = files()
    assert main([*USUAL, *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and files() == before


def test_a_full_disk_leaves_the_earlier_payload(monkeypatch, capsys):
    def half(path, data, write=Path.write_bytes):
        write(path, data[:100])
        raise OSError(28, "No space left on device")

    before = files()
    monkeypatch.setattr(Path, "write_bytes", half)
    assert main(["in.tosa", *USUAL]) == 1
    assert "No space left" in capsys.readouterr().err and files() == before
