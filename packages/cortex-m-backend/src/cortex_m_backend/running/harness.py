"""What the host and the emulator share: a scratch goes into a process, and comes back."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cortex_m_backend.program import CProgram
from tosa_opt import Array, BackendError

SOURCES = Path(__file__).parent
UNWRITTEN = 0xA5
"""What the scratch holds at first, outside of the inputs."""
_SHOWN_LINES = 12


def scratch_with(program: CProgram, inputs: Sequence[Array]) -> bytes:
    scratch = bytearray([UNWRITTEN]) * program.scratch_size
    given, wanted = [np.asarray(array).nbytes for array in inputs], [port.size for port in program.inputs]
    if given != wanted:
        raise BackendError(f"The inputs have {given} bytes, but the program takes {wanted}.")
    for port, array in zip(program.inputs, inputs, strict=True):
        scratch[port.offset : port.offset + port.size] = np.asarray(array).tobytes()
    return bytes(scratch)


def outputs_in(program: CProgram, scratch: bytes) -> list[Array]:
    pieces = ((port, bytearray(scratch[port.offset : port.offset + port.size])) for port in program.outputs)
    return [np.frombuffer(piece, port.dtype).reshape(port.shape) for port, piece in pieces]


def write_sources(program: CProgram, folder: Path) -> list[str]:
    """Writes the program's C files, and returns their names."""
    texts = {"program.c": program.source} | {Path(name).name: text for name, text in program.files.items()}
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    return list(texts)


def definitions(program: CProgram) -> list[str]:
    sizes = {"CONSTANTS_SIZE": len(program.constants), "SCRATCH_SIZE": program.scratch_size}
    return [f"-D{name}={value}" for name, value in {"ENTRY": program.entry, **sizes}.items()]


def output_of(command: Sequence[str | Path], folder: Path, given: bytes = b"", seconds: float | None = None) -> bytes:
    """Runs a program in the folder. Raises `BackendError` with its messages if it fails."""
    try:
        process = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(f"{command[0]} cannot run: {error}") from error
    if process.returncode:
        lines = process.stderr.decode(errors="replace").splitlines()[:_SHOWN_LINES]
        raise BackendError("\n".join([f"{Path(command[0]).name} failed with status {process.returncode}:", *lines]))
    return process.stdout
