"""Delegates that are C, from payloads that are written here by hand."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from exir_firmware import FirmwareError, SampleCall, SelfTest, program_size, write_firmware
from vm_builder import ExecBuilder, TensorType, to_program

ROW, X = TensorType((4,), "int32"), np.int32([1, -2, 3, 4])
DOUBLING = "void twice(int *x) { int unused; for (int i = 0; i < 4u; i++) x[i] *= 2; }\n"
CALLING = """void twice(int *x);
int %s(const void *constants, void *scratch) { (void)constants; twice(scratch); return 0; }
"""


def payload(entry, source, tail=b"", **described):
    port = {"offset": 0, "shape": [4], "dtype": "int32"}
    fields = {"core": "cortex-m4", "entry": entry, "source": source, "inputs": [port], "outputs": [port]}
    fields |= {"layers": ["only"], "has_floats": False, "needs_libm": False}
    description = zlib.compress(json.dumps(fields | described).encode())
    return struct.pack("<4s4I12x", b"CMCP", 1, 8, 16, len(description)) + bytes(8) + description + tail


def chain(*payloads):
    b = ExecBuilder()
    with b.method("forward", [ROW]) as (x,):
        for data in payloads:
            (x,) = b.emit_delegate(b.declare_delegate("CortexMBackend", data), [x], [ROW])
        b.emit_return([x])
    return to_program(b.get())


def doubling(entry, function=DOUBLING, name="kernel_twice.c", **options):
    return payload(entry, CALLING % entry, files={name: function}, **options)


def save(program, folder="net", runtime="none"):
    return write_firmware(program, folder, runtime, self_test=SelfTest([SampleCall([X], [4 * X])]))


def test_a_users_function_is_written_once_and_may_have_warnings(on_host):
    manifest = save(chain(doubling("first"), doubling("second")))
    assert manifest.sources == ("net.c", "first.c", "second.c", "kernel_twice.c")
    assert all("kernel_twice.c" in Path("net", file).read_text() for file in ("net.mk", "net.clayer.yml"))
    assert np.array_equal(on_host("net").run([X + 1])[0], 4 * (X + 1))


@pytest.mark.parametrize(
    ("second", "folder", "message"),
    [
        (doubling("second", DOUBLING + "\n"), "net", "two different sources for kernel_twice.c"),
        (doubling("second"), "kernel_twice", "folder another name"),
        (doubling("second", name="../kernel_twice.c"), "net", "damaged"),
    ],
    ids=["sources", "folder", "path"],
)
def test_a_users_file_takes_the_place_of_no_other(second, folder, message):
    with pytest.raises(FirmwareError, match=message):
        save(chain(doubling("first"), second), folder)


@pytest.mark.parametrize("runtime", ["none", "executorch"])
def test_what_follows_the_description_takes_no_flash(runtime):
    bare, followed = (program_size(chain(doubling("first", tail=tail)), runtime) for tail in (b"", b"graph" * 2000))
    assert bare == followed < 2000
