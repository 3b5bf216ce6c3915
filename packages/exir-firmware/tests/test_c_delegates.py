"""Delegates that are C, from payloads that are written here by hand."""

import json
import os
import struct
import zlib
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from exir_firmware import Board, FirmwareError, SampleCall, SelfTest, missing_tools, program_size, write_firmware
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


# Its layers take two instructions for each turn of a loop.
SPINNING = """void twice(int *x);
#ifndef CORTEX_M_AFTER_LAYER
#define CORTEX_M_AFTER_LAYER(index)
#endif
#define LAYER(index, turns) { \\
    __asm__ volatile("movw r0, #" #turns "\\n1: subs r0, #1\\n bne 1b" : : : "r0", "cc"); CORTEX_M_AFTER_LAYER(index); }
int spin(const void *constants, void *scratch) {
    LAYER(0, 1000) LAYER(1, 200) LAYER(2, 30) LAYER(3, 4000)
    twice(scratch);
    return 0;
}
"""


@pytest.mark.skipif(bool(missing_tools()) and "TOSAC_REQUIRE_BOARD" not in os.environ, reason="needs the virtual board")
def test_the_board_counts_each_layer_and_leaves_its_hooks_out():
    b, count, odd = ExecBuilder(), TensorType((), "int32"), 'a */ "b"\n\x1b[2J'

    def spin(x, **described):
        data = payload("spin", SPINNING, layers=list("pqrs"), files={"kernel_twice.c": DOUBLING}, **described)
        return b.emit_delegate(b.declare_delegate("CortexMBackend", data), [x], [ROW])[0]

    with b.method("forward", [ROW]) as (x,):
        b.emit_return([spin(spin(x), origins=[odd, odd, "", "\ud800"])])
    with b.method("loop", [ROW, count]) as carried:
        b.emit_return(
            b.emit_while(
                lambda c: b.emit_kernel("aten::gt.Tensor_out", [c[1], np.zeros((), "int32")], [TensorType((), bool)])[
                    0
                ],
                lambda c: [
                    spin(c[0], origins=["body"] * 4),
                    *b.emit_kernel("aten::sub.out", [c[1], np.ones((), "int32"), 1], [count]),
                ],
                carried,
            )
        )
    save(to_program(b.get()), "keyboard")  # the board tells its own code from the firmware's, whatever that is named

    def measured():
        with Board.started("keyboard", build="build") as board:
            board.self_test()
            assert [layer.name for layer in board.layers()] == [layer.name for layer in board.run([X]).layers]
            return board.run([X]), board.run([X, np.int32(50)], "loop"), board.sizes.code, board.stack

    once, looped, code, stack = measured()
    assert [layer.name for layer in once.layers] == [*"pqrs", odd, "r", "?"]
    assert [layer.instructions for layer in once.layers] == pytest.approx([2000, 400, 60, 8000, 2400, 60, 8000], abs=12)
    ((name, instructions, runs),) = map(astuple, looped.layers)
    assert (name, runs) == ("body", 50) and instructions == pytest.approx(50 * 10460, abs=50 * 15)

    manifest = Path("keyboard/firmware.json")  # an earlier tosac listed no layers, and gets no hooks
    manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "layers"}))
    bare_once, bare_looped, bare_code, bare_stack = measured()
    assert not bare_once.layers and once.instructions == pytest.approx(bare_once.instructions, abs=10)
    assert looped.instructions == pytest.approx(bare_looped.instructions, abs=50 * 5)
    assert 0 < code - bare_code <= 8 * (4 + 3) and stack - bare_stack <= 32
