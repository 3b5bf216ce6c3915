"""Builds a program for its core, runs it in QEMU, and counts its instructions."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cortex_m_backend.program import ALIGNMENT, CProgram
from cortex_m_backend.running.harness import (
    SOURCES,
    UNWRITTEN,
    definitions,
    output_of,
    outputs_in,
    scratch_with,
    write_sources,
)
from tosa_opt import Array, BackendError
from tosa_opt.layout import round_up

GCC, QEMU = "arm-none-eabi-gcc", "qemu-system-arm"
_GUARD = bytes([UNWRITTEN]) * 256
_STACK, _MEMORY, _CALIBRATION, _TICKS = 2**16, 2**24, 200_000, 2**24
_MOST_SECONDS = 600


class _Machine(NamedTuple):
    """One of QEMU's: where it boots, and where it has 16 MB more."""

    name: str
    code: int
    memory: int


_MACHINES = {
    **dict.fromkeys(("cortex-m0plus", "cortex-m3"), _Machine("mps2-an385", 0, 0x2100_0000)),
    "cortex-m4": _Machine("mps2-an386", 0, 0x2100_0000),
    "cortex-m7": _Machine("mps2-an500", 0, 0x6000_0000),
    "cortex-m33": _Machine("mps2-an505", 0x1000_0000, 0x8000_0000),
    **dict.fromkeys(("cortex-m55", "cortex-m85"), _Machine("mps3-an547", 0, 0x6000_0000)),
}


@dataclass(frozen=True)
class Emulation:
    """One call. `instructions` has a count for each layer, which is good to about 50. Sizes are bytes."""

    outputs: list[Array]
    instructions: list[int]
    code_size: int
    stack_size: int
    scratch: bytes


def missing_tools(compiler: str = GCC) -> list[str]:
    """The programs that `emulate` needs and does not find."""
    return [tool for tool in dict.fromkeys((GCC, QEMU, compiler)) if not shutil.which(tool)]


def emulate(
    program: CProgram, inputs: Sequence[Array], compiler: str = GCC, flags: Sequence[str] = ("-Os",)
) -> Emulation:
    """`compiler` is Arm's GCC or a Clang. Raises `BackendError` if the program faults or writes beside its scratch."""
    if missing := missing_tools(compiler):
        raise BackendError(f"Emulating a Cortex-M needs {', '.join(missing)}.")
    machine, words = _MACHINES[program.core], len(program.layers) + 4
    results = machine.memory + _STACK
    constants = results + round_up(4 * words, ALIGNMENT)
    data = program.constants.ljust(round_up(len(program.constants), ALIGNMENT), b"\0")
    places = {"STACK": results, "RESULTS": results, "CONSTANTS": constants, "GUARDED": constants + len(data)}
    data += _GUARD + scratch_with(program, inputs) + _GUARD
    if constants + len(data) > machine.memory + _MEMORY:
        raise BackendError(f"The constants and the scratch do not fit the {_MEMORY >> 20} MB of {machine.name}.")
    with tempfile.TemporaryDirectory(prefix="cortex-m-") as name:
        code_size = _compile(program, folder := Path(name), compiler, flags)
        _link(program, folder, machine, places)
        (folder / "data").write_bytes(data)
        options = "-display none -monitor none -serial none -nic none -semihosting -icount shift=0,sleep=off"
        loader = f"loader,file=data,addr={constants},force-raw=on"
        command = QEMU, "-M", machine.name, *options.split(), "-kernel", "image.elf", "-device", loader
        output_of(command, folder, seconds=_MOST_SECONDS)
        written = (folder / "results").read_bytes()
    status, stack_size, calibration, *ticks = np.frombuffer(written, "<u4", words).tolist()
    guarded = written[4 * words :]
    if status or not (guarded.startswith(_GUARD) and guarded.endswith(_GUARD)):
        raise BackendError("An index is out of range." if status else "The program wrote beside its scratch.")
    instructions = (-np.diff(ticks) % _TICKS * _CALIBRATION / calibration).round().astype(int).tolist()
    scratch = guarded[len(_GUARD) : -len(_GUARD)]
    return Emulation(outputs_in(program, scratch), instructions, code_size, stack_size, scratch)


def _compile(program: CProgram, folder: Path, compiler: str, flags: Sequence[str]) -> int:
    """Makes an object of each source, and returns the bytes of their code."""
    command = [compiler, "-std=c99", *program.flags, *flags, "-DCORTEX_M_AFTER_LAYER=after_layer"]
    if "clang" in Path(compiler).name:
        rule = output_of([GCC, "-M", "-xc", "-"], folder, b"#include <math.h>").decode()
        headers = Path(next(word for word in rule.split() if word.endswith("math.h"))).parent
        command += ["--target=arm-none-eabi", "-fshort-enums", "-isystem", str(headers)]
    output_of([*command, "-c", *write_sources(program, folder)], folder)
    return int(output_of(["arm-none-eabi-size", "--totals", *folder.glob("*.o")], folder).splitlines()[-1].split()[0])


def _link(program: CProgram, folder: Path, machine: _Machine, places: dict[str, int]) -> None:
    numbers = {f"{name}_ADDRESS": f"{address}u" for name, address in places.items()}
    numbers |= {"LAYERS": str(len(program.layers)), "GUARD": str(len(_GUARD)), "CALIBRATION": str(_CALIBRATION)}
    sections = f".text {machine.code} : {{ KEEP(*(.vectors)) *(.text* .rodata*) }}"
    sections += f" .data {machine.memory} : {{ *(.data* .bss*) }}"
    (folder / "image.ld").write_text(f"ENTRY(reset) SECTIONS {{ {sections} }}")
    defined = *definitions(program), *(f"-D{name}={value}" for name, value in numbers.items())
    inputs = ["-Timage.ld", *map(str, (SOURCES / "emulated.c", *sorted(folder.glob("*.o")))), "-lm"]
    output_of(
        [GCC, *program.flags, "-O1", "-nostartfiles", "--specs=nano.specs", *defined, *inputs, "-o", "image.elf"],
        folder,
    )
