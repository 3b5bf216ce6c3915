"""Plain C firmware, built for this computer and called through ctypes."""

import ctypes
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from exir_firmware.board.application import program_file
from exir_firmware.board.building import SOURCES, run_tool
from exir_firmware.board.npu import Job, SimulatedNpu
from exir_firmware.board.ports import input_bytes, output_array, shape_size
from exir_firmware.cache_lines import CACHE_LINE, whole_lines
from exir_firmware.errors import FirmwareError
from exir_firmware.machine import Array
from exir_firmware.manifest import CPort, read_manifest
from exir_firmware.statuses import StatusError
from exir_schema import StrPath, expanded

_FLAGS = ("-std=c99", "-O2", "-shared", "-fPIC")
_BASES, _SIZES = ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_size_t)
_RunJob = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, _BASES, _SIZES, ctypes.c_int)


class HostFirmware:
    """A folder for the runtime "none", built by `cc` with `flags`, loaded into this process and initialized.

    The simulator runs its jobs, on the real bytes of its scratch.
    """

    def __init__(self, folder: StrPath, flags: Sequence[str] = ()) -> None:
        self.manifest = read_manifest(source := expanded(folder))
        if self.manifest.runtime != "none":
            raise FirmwareError("Only firmware for the runtime none runs on this computer. Use the virtual board.")
        if not shutil.which("cc"):
            raise FirmwareError("Running firmware on this computer needs a C compiler named cc.")
        with tempfile.TemporaryDirectory(prefix="tosac-") as build:
            library, inputs = Path(build, "firmware.so"), {name: source / name for name in self.manifest.sources}
            for name in self.manifest.user_sources:  # the user's code need not be free of warnings
                inputs[name] = Path(build, f"{name}.o")
                run_tool("cc", *_FLAGS, *flags, "-w", "-c", source / name, "-o", inputs[name])
            driver = SOURCES / "host_driver.c"
            run_tool("cc", *_FLAGS, *flags, f"-I{SOURCES}", *inputs.values(), driver, "-o", library, "-lm")
            self._library = ctypes.CDLL(str(library))
        self._npu, self._callback = SimulatedNpu(), _RunJob(self._run_job)
        self._npu_error: FirmwareError | None = None
        ctypes.c_void_p.in_dll(self._library, "run_job").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        if self.manifest.is_replaceable:
            self.load(program_file(source, self.manifest))
        self.call("init")

    def load(self, file: bytes) -> None:
        """Gives replaceable firmware another program."""
        self._flash = ctypes.create_string_buffer(len(file) + CACHE_LINE)
        address = whole_lines(ctypes.addressof(self._flash))
        ctypes.memmove(address, file, len(file))
        self._call(f"{self.manifest.name}_load", ctypes.c_void_p(address), ctypes.c_size_t(len(file)))

    def call(self, function: str) -> None:
        """Calls `init`, `reset`, `self_test` or `run`."""
        self._call(f"{self.manifest.name}_{function}")

    def run(self, inputs: Sequence[ArrayLike], method: str | None = None) -> list[Array]:
        """Writes the inputs, calls the method, and reads its outputs."""
        self.write(inputs, method)
        self._call(f"{self.manifest.method(method).prefix}_run")
        return self.read(method)

    def write(self, inputs: Sequence[ArrayLike], method: str | None = None) -> None:
        chosen = self.manifest.method(method)
        for port, (extents, data) in zip(chosen.inputs, input_bytes(chosen, inputs), strict=True):
            if port.is_bounded:
                self._call(f"{port.function}_set_shape", extents)
            ctypes.memmove(self._address(port.function), data, port.size)

    def read(self, method: str | None = None) -> list[Array]:
        """What the method's outputs hold now."""
        return list(map(self._output, self.manifest.method(method).outputs))

    def _output(self, port: CPort) -> Array:
        extents = (
            ctypes.string_at(self._address(f"{port.function}_shape"), shape_size(port)) if port.is_bounded else b""
        )
        return output_array(port, extents, ctypes.string_at(self._address(port.function), port.size))

    def _call(self, function: str, *arguments: object) -> None:
        self._npu_error = None
        if status := self._library[function](*arguments):
            raise self._npu_error or StatusError(function, status)

    def _address(self, name: str) -> int:
        function = self._library[name]
        function.restype = ctypes.c_void_p
        return int(function())

    def _run_job(self, commands: int, size: int, bases: Sequence[int], sizes: Sequence[int], count: int) -> int:
        weights, scratch = (ctypes.string_at(bases[region], sizes[region]) for region in range(2))
        job = Job(ctypes.string_at(commands, size), weights, scratch, sizes[2] if count > 2 else 0)
        try:
            ctypes.memmove(bases[1], self._npu(job), len(scratch))
        except FirmwareError as error:  # an exception cannot pass through C
            self._npu_error = error
            return -1
        return 0
