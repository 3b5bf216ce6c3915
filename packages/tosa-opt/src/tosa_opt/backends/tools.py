"""Runs a vendor's compiler in a process of its own."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from subprocess import CompletedProcess
from typing import IO

from tosa_opt.backends.errors import BackendRejected

_MESSAGE_LINES = 6


@dataclass(frozen=True, eq=False)
class StartedTool:
    """A process that was started before its result is needed. It writes to files, so nothing has to tend it."""

    command: Sequence[str]
    request: bytes
    _process: "subprocess.Popen[bytes]"
    _outputs: Sequence[IO[bytes]]

    def is_running(self) -> bool:
        return self._process.poll() is None

    def result(self) -> CompletedProcess[bytes]:
        status = self._process.wait()
        for file in self._outputs:
            file.seek(0)
        stdout, stderr = (file.read() for file in self._outputs)
        return CompletedProcess(self.command, status, stdout, stderr)


_STARTED: list[StartedTool] = []


@contextmanager
def start_tool(command: Sequence[str], request: bytes = b"") -> Iterator[StartedTool | None]:
    """Starts now what `run_tool` will be asked for inside this block. The process does not outlive the block.

    Gives None if it cannot be started ahead, as on a full disk.
    """
    with ExitStack() as stack:
        try:
            given, *outputs = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            given.write(request)
            given.seek(0)
            process = stack.enter_context(subprocess.Popen(command, stdin=given, stdout=outputs[0], stderr=outputs[1]))
        except OSError:
            started = None
        else:
            stack.callback(process.wait)  # after an interrupt, Popen itself does not wait
            stack.callback(process.kill)
            _STARTED.append(started := StartedTool(command, request, process, outputs))
            stack.callback(_STARTED.remove, started)
        yield started


def run_tool(command: Sequence[str], request: bytes = b"", folder: str | None = None) -> CompletedProcess[bytes]:
    """A process that is killed or runs out of memory says nothing about the graph, so it gets a second try."""
    same = (each for each in tuple(_STARTED) if (each.command, each.request, None) == (command, request, folder))
    started = next(same, None)
    process = started.result() if started else subprocess.run(command, input=request, cwd=folder, capture_output=True)
    # One that was started ahead may have failed for a full disk.
    is_in_doubt = started or re.search(rb"bad_alloc|MemoryError", process.stderr)
    if process.returncode < 0 or (process.returncode and is_in_doubt):
        return subprocess.run(command, input=request, cwd=folder, capture_output=True)
    return process


def check_exit(tool: str, process: CompletedProcess[bytes]) -> None:
    """Raise `BackendRejected`, with the tool's last words, unless it succeeded."""
    if process.returncode == 0:
        return
    lines = dict.fromkeys(filter(None, map(str.strip, process.stderr.decode(errors="replace").splitlines())))
    what = f"crashed ({signal.strsignal(-process.returncode)})" if process.returncode < 0 else "rejected the graph"
    raise BackendRejected(f"{tool} {what}: {' '.join(list(lines)[-_MESSAGE_LINES:]) or 'no message'}")
