"""What a back end answers."""

from __future__ import annotations

import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import TYPE_CHECKING

from tosac.errors import TosacError

if TYPE_CHECKING:
    from tosac.build import Payload

_MESSAGE_LINES = 6


@dataclass(frozen=True)
class LayerEstimate:
    name: str  # Vela's: the TOSA tensor that the layer writes
    operator: str
    cycles: int
    macs: int
    sram: int


@dataclass(frozen=True)
class TensorUse:
    """Where a tensor lies in one of Vela's arenas, and from which step to which."""

    name: str
    memory: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Estimate:
    """Vela's estimates for one delegate. Sizes are bytes."""

    cycles: int
    macs: int
    seconds: float
    sram: int
    flash: int  # weights and commands
    scratch: int
    fast_scratch: int
    layers: tuple[LayerEstimate, ...]
    tensors: tuple[TensorUse, ...] = ()


@dataclass(frozen=True)
class Compiled:
    payload: Payload
    estimate: Estimate | None


class BackendRejected(TosacError):
    """Vela or the model converter refused a graph, or crashed on it."""


def run_tool(command: Sequence[str], request: bytes = b"", folder: str | None = None) -> CompletedProcess[bytes]:
    """A process that is killed or runs out of memory says nothing about the graph, so it gets a second try."""
    process = subprocess.run(command, input=request, cwd=folder, capture_output=True)
    if process.returncode < 0 or (process.returncode and re.search(rb"bad_alloc|MemoryError", process.stderr)):
        return subprocess.run(command, input=request, cwd=folder, capture_output=True)
    return process


def check_exit(tool: str, process: CompletedProcess[bytes]) -> None:
    """Raise `BackendRejected`, with the tool's last words, unless it succeeded."""
    if process.returncode == 0:
        return
    lines = dict.fromkeys(filter(None, map(str.strip, process.stderr.decode(errors="replace").splitlines())))
    what = f"crashed ({signal.strsignal(-process.returncode)})" if process.returncode < 0 else "rejected the graph"
    raise BackendRejected(f"{tool} {what}: {' '.join(list(lines)[-_MESSAGE_LINES:]) or 'no message'}")
