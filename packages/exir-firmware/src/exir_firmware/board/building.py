"""Builds a firmware folder for the virtual board, with Arm's GCC."""

import os
import shutil
import subprocess
from itertools import accumulate
from pathlib import Path

from exir_firmware.board.application import Application, cache_hooks, program_file
from exir_firmware.board.machines import machine_for
from exir_firmware.board.memory_map import windows_of
from exir_firmware.errors import FirmwareError
from exir_firmware.manifest import Manifest
from exir_firmware.rendering import render
from exir_schema import write_file

QEMU = "qemu-system-arm"
SOURCES = Path(__file__).with_name("sources")
_GCC = "gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-newlib"
_PACKAGES = {"arm-none-eabi-g++": _GCC, QEMU: QEMU, "cmake": "cmake", "make": "make"}
_COMMANDS = "board_commands.c"
_SHOWN_LINES = 12


def missing_tools() -> dict[str, str]:
    """The programs that the virtual board needs and does not find, each with Debian's packages for it."""
    return {tool: packages for tool, packages in _PACKAGES.items() if not shutil.which(tool)}


def build_image(
    folder: Path, firmware: Manifest, build: Path, executorch: Path | None, flatc: Path | None, application: Application
) -> Path:
    """Builds the board's image. What `build` holds from another firmware is used again, such as the runtime."""
    if missing := missing_tools():
        tools, packages = ", ".join(missing), " ".join(missing.values())
        raise FirmwareError(f"The virtual board needs {tools}. On Debian or Ubuntu: apt install {packages}")
    settings = {"FIRMWARE": str(folder.resolve()), "FIRMWARE_TARGET": f"{firmware.name}_firmware"}
    settings |= application.settings(firmware) | machine_for(firmware).settings
    settings["COUNTS_LAYERS"] = "ON" if firmware.layers else "OFF"
    if firmware.runtime != "none":
        settings |= _runtime_settings(executorch, flatc)
    if build.is_dir() and any(build.iterdir()) and not (build / _COMMANDS).exists():
        raise FirmwareError(f"Building in {build} could overwrite the files there. Give --build a new or empty folder.")
    slots = list(accumulate((1 + len(names) for names in firmware.layers), initial=0))
    for name in _COMMANDS, "board_memories.ld":
        write_file(build / name, render(name, firmware=firmware, windows=windows_of(firmware), slots=slots).encode())
    write_file(build / "board_cache.c", cache_hooks(folder))
    if firmware.is_replaceable:
        write_file(build / "board_program.bin", program_file(folder, firmware))
    run_tool("cmake", "-G", "Unix Makefiles", "-S", SOURCES, "-B", build, *(f"-D{k}={v}" for k, v in settings.items()))
    run_tool("cmake", "--build", build, "--parallel", str(os.cpu_count() or 1))
    return build.resolve() / "board.elf"


def _runtime_settings(executorch: Path | None, flatc: Path | None) -> dict[str, str]:
    if executorch is None:
        raise FirmwareError(
            "This firmware is built with ExecuTorch's runtime. Name a checkout of it with --executorch DIR, "
            "or compile with --runtime none."
        )
    if not (found := shutil.which(flatc or "flatc")):
        raise FirmwareError(
            f"ExecuTorch's runtime needs {flatc or 'flatc'}, from a recent FlatBuffers, with its headers. "
            "Install conda-forge's flatbuffers, or name the program with --flatc FILE."
        )
    return {"EXECUTORCH_ROOT": os.path.abspath(executorch), "FLATC": os.path.abspath(found)}


def run_tool(*command: str | Path) -> None:
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        lines = [line.rstrip() for line in process.stderr.splitlines() if line.strip()]
        first = next((n for n, line in enumerate(lines) if "error" in line.lower() or "undefined" in line), 0)
        raise FirmwareError("\n".join(["The firmware does not build:", *lines[first : first + _SHOWN_LINES]]))
