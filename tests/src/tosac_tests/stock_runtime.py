"""Runs .pte files in ExecuTorch's own runtime.

That runtime aborts on some faults, so it lives in a child process. One child serves every file, and it imports no
torch, so it starts in a fraction of a second.
"""

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

Arrays = list[np.ndarray]


class StockRuntimeError(Exception):
    """The runtime refused a file or died on it. The message holds its log."""


class StockRuntime:
    """A child process that runs one file after another, and is replaced when a file kills it."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "StockRuntime":
        self._folder = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._folder.cleanup()

    def run(
        self,
        pte: bytes | Path,
        calls: Sequence[Sequence[object]],
        method: str = "forward",
        external: Path | None = None,
    ) -> list[Arrays]:
        """Loads a method once and calls it with each list of arrays or tensors in turn, so that state carries over.

        `external` is a .ptd file with the program's weights.
        """
        return self.run_methods(pte, [(method, inputs) for inputs in calls], external, loaded_first=[method])

    def run_methods(
        self,
        pte: bytes | Path,
        calls: Sequence[tuple[str, Sequence[object]]],
        external: Path | None = None,
        loaded_first: Sequence[str] = (),
    ) -> list[Arrays]:
        """Calls methods of one loaded program. Any that is not `loaded_first` is loaded just before its first call."""
        path = pte
        if not isinstance(path, Path):
            path = Path(self._folder.name, "program.pte")
            path.write_bytes(pte)
        arrays = [(name, [np.asarray(x).copy() for x in inputs]) for name, inputs in calls]
        return self._ask(_execute, path, external, loaded_first, arrays)

    def profile(self, pte: Path, inputs: Sequence[object], etdump: Path, method: str = "forward") -> None:
        """Calls a method once, and writes the ETDump of that call."""
        self._ask(_profile, pte, method, [np.asarray(x).copy() for x in inputs], etdump)

    def kernels(self) -> set[str]:
        """The names of the registered kernels, such as `aten::add.out`."""
        return self._ask(_kernel_names)

    def has_backend(self, name: str) -> bool:
        """Whether the backend is registered and finds its device."""
        return self._ask(_has_backend, name)

    def _ask(self, function, *args):
        log = Path(self._folder.name, "log")
        log.write_bytes(b"")
        if self._child is None:
            with log.open("ab") as stderr:
                self._child = subprocess.Popen(
                    [sys.executable, "-c", f"import {__name__} as m; m._serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env={**os.environ, "EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT": "executorch"},
                )
        try:
            pickle.dump((function, args), self._child.stdin)
            self._child.stdin.flush()
            result, failure = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError):
            result, failure = None, f"The runtime died with status {self._stop()}."
        if failure:
            raise StockRuntimeError(f"{failure}\n{log.read_text(errors='replace')}")
        return result

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        child.communicate()
        return child.returncode


def _runtime():
    from executorch.runtime import Runtime

    return Runtime.get()


def _execute(path, external, loaded_first, calls):
    program = _runtime().load_program(path, data_path=external)
    for name in loaded_first:
        program.load_method(name)
    return [[np.array(output) for output in program.load_method(name).execute(inputs)] for name, inputs in calls]


def _profile(path, method, inputs, etdump):
    program = _runtime().load_program(path, enable_etdump=True, debug_buffer_size=1 << 16)
    program.load_method(method).execute(inputs)
    program.write_etdump_result_to_file(str(etdump), str(etdump.with_suffix(".bin")))


def _kernel_names():
    return _runtime().operator_registry.operator_names


def _has_backend(name):
    return _runtime().backend_registry.is_available(name)


def _serve():
    import executorch

    # Native code prints to standard output, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _runtime()
    # Loading the library registers its kernels. `import executorch.kernels.quantized` would import torch.
    ctypes.CDLL(str(next(Path(executorch.__path__[0], "lib").glob("*executorch_kernels_quantized.*"))))
    while sys.stdin.buffer.peek(1):
        function, args = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*args), ""
        except Exception as error:
            reply = None, repr(error)
        pickle.dump(reply, replies)
        replies.flush()
