"""Small programs that need no compiler.

`data/linear.pte` is two linear layers with 16 float inputs and 8 outputs, compiled by tosac for ethos-u85-256 in the
memory mode Dedicated_Sram_384KB. `data/linear.npz` has four inputs with the results of its TOSA graph.
The NPU takes int8, and gives int16.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import exir_schema
from exir_firmware import HostFirmware, SelfTest, simulated_machine, write_firmware
from vm_builder import ExecBuilder, TensorType, to_program

DATA = Path(__file__).with_name("data")
ROW = TensorType((4,), "float32")
KERNELS = {"aten::mul.out": lambda a, b, out: np.multiply(a, b, out=out)}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def linear():
    return exir_schema.read_program(DATA / "linear.pte")


@pytest.fixture
def linear_calls():
    with np.load(DATA / "linear.npz") as stored:
        return list(zip(stored["inputs"], stored["outputs"], strict=True))


@pytest.fixture
def squaring():
    """Makes a program whose methods, of these names, square four floats."""

    def make(*names):
        b = ExecBuilder()
        for name in names or ["forward"]:
            with b.method(name, [ROW]) as (x,):
                b.emit_return(b.emit_kernel("aten::mul.out", [x, x], [ROW]))
        return to_program(b.get())

    return make


@pytest.fixture
def save(squaring):
    """Writes the firmware of a squaring program."""

    def write(folder, runtime="executorch", methods=()):
        program = squaring(*methods)
        self_test = SelfTest.synthetic(program, simulated_machine(program, KERNELS))
        return write_firmware(program, folder, runtime, self_test=self_test)

    return write


@pytest.fixture
def on_host():
    """Builds a folder for this computer. Any warning of the compiler's is an error."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    return lambda folder: HostFirmware(folder, ["-Wall", "-Wextra", "-Werror", "-pedantic"])
