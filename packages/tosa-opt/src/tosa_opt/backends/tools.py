"""Runs a vendor's compiler in a process of its own."""

import re
import signal
import subprocess
from collections.abc import Sequence
from subprocess import CompletedProcess

from tosa_opt.backends.errors import BackendRejected

_MESSAGE_LINES = 6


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
