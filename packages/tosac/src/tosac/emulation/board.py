"""Calls the functions of a firmware that runs on the virtual board."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tosac.emulation.building import build_image
from tosac.emulation.link import INSTRUCTIONS_PER_TICK, Link, started
from tosac.emulation.npu import Job, SimulatedNpu
from tosac.errors import TosacError
from tosac.firmware.manifest import MANIFEST, CMethod, CPort, Manifest, read_manifest
from tosac.firmware.statuses import STATUSES
from tosac.output import StrPath, expanded
from vm_builder import TensorType

_SELF_TEST, _INIT, _RESET, _ALLOCATOR_USED, _FIRST_METHOD = range(5)
_DONE, _NPU_JOB, _MEASURED = 1, 2, 3
_DRIVER_ALIGNMENT = 16
_STATUSES = {status.number: status.reason for status in STATUSES}


class FirmwareError(TosacError):
    """One of the firmware's functions returned `status`."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} returned {status}: {_STATUSES.get(status, f'ExecuTorch error {status:#x}')}.")
        self.status = status


@dataclass(frozen=True)
class Sizes:
    """In bytes, as linked, without the board's own code. `code` includes the self-test's and the C library's."""

    code: int
    program: int
    samples: int
    ram: int


@dataclass(frozen=True)
class Call:
    """`instructions` are the CPU's, without the driver's."""

    outputs: list[NDArray[np.generic]]
    instructions: int


class Board:
    """`stack` and `heap` are the most bytes that any call has used so far."""

    def __init__(self, firmware: Manifest, link: Link, npu: Callable[[Job], bytes]) -> None:
        self.firmware, self._link, self._npu = firmware, link, npu
        self.sizes = Sizes(*link.receive_words(4))
        self.stack = self.heap = 0
        self._measured: dict[str, list[int]] = {}

    def self_test(self) -> dict[str, list[int]]:
        """The instructions of each call that it made, by method."""
        self._measured = {}
        self._call(f"{self.firmware.name}_self_test", _SELF_TEST)
        return self._measured

    def init(self) -> None:
        self._call(f"{self.firmware.name}_init", _INIT)

    def reset(self) -> None:
        self._call(f"{self.firmware.name}_reset", _RESET)

    def method_allocator_used(self) -> int:
        self._link.send_word(_ALLOCATOR_USED)
        return self._serve()[0]

    def method(self, name: str | None = None) -> CMethod:
        methods = {method.name: method for method in self.firmware.methods}
        if name is not None and name not in methods:
            raise TosacError(f"The firmware has no method {name!r}. It has {', '.join(methods)}.")
        return self.firmware.main if name is None else methods[name]

    def run(self, inputs: Sequence[ArrayLike], method: str | None = None) -> Call:
        chosen, arrays = self.method(method), list(map(np.asarray, inputs))
        given, wanted = [(a.dtype, a.shape) for a in arrays], [(_dtype(port), port.shape) for port in chosen.inputs]
        if given != wanted:
            takes, got = (", ".join(f"{dtype}{list(shape)}" for dtype, shape in each) for each in (wanted, given))
            raise TosacError(f"{chosen.name} takes {takes or 'nothing'}, but was given {got or 'nothing'}.")
        command = _FIRST_METHOD + self.firmware.methods.index(chosen)
        instructions = self._call(f"{chosen.prefix}_run", command, [array.tobytes() for array in arrays])
        outputs = [np.frombuffer(self._link.receive(p.size), _dtype(p)).reshape(p.shape).copy() for p in chosen.outputs]
        return Call(outputs, instructions)

    def _call(self, function: str, command: int, inputs: Sequence[bytes] = ()) -> int:
        self._link.send_word(command)
        for data in inputs:
            self._link.send(data)
        status, instructions = self._serve()
        if status:
            raise FirmwareError(function, status)
        return instructions

    def _serve(self) -> tuple[int, int]:
        """Runs the NPU's jobs until the function returns. Gives its result and its instructions."""
        link = self._link
        while (kind := link.receive_words(1)[0]) in (_NPU_JOB, _MEASURED):
            if kind == _NPU_JOB:
                self._run_job()
            else:
                number, low, high = link.receive_words(3)
                if number >= len(self.firmware.methods):
                    raise TosacError(f"The firmware has a method that {MANIFEST} does not list. Write a new folder.")
                self._measured.setdefault(self.firmware.methods[number].name, []).append(_instructions(low, high))
        if kind != _DONE:
            raise TosacError(f"The firmware aborted or crashed, with the fault status {link.receive_words(1)[0]:#x}.")
        status, low, high, self.stack, self.heap = link.receive_words(5)
        return status - (status >> 31 << 32), _instructions(low, high)

    def _run_job(self) -> None:
        words = self._link.receive_words(8)
        addresses, sizes = words[::2], words[1::2]
        if any(address % _DRIVER_ALIGNMENT for address in addresses):
            raise TosacError(
                "The firmware gave the NPU an address that is not a multiple of 16, which the driver refuses."
            )
        commands, weights, scratch = map(self._link.receive, sizes[:3])
        result = self._npu(Job(commands, weights, scratch, sizes[3]))
        self._link.send_word(0)
        self._link.send(result)


def _instructions(low: int, high: int) -> int:
    return round((high << 32 | low) * INSTRUCTIONS_PER_TICK)


def _dtype(port: CPort) -> np.dtype[np.generic]:
    return TensorType((), port.dtype).dtype


@contextmanager
def virtual_board(
    folder: StrPath,
    *,
    executorch: StrPath | None = None,
    flatc: StrPath | None = None,
    build: StrPath | None = None,
    timeout: float = 60,
    npu: Callable[[Job], bytes] | None = None,
) -> Iterator[Board]:
    """Builds the folder that `save_firmware` wrote, and starts it. The options are those of `tosac emulate`."""
    source = expanded(folder)
    checkout, compiler = (expanded(path) if path else None for path in (executorch, flatc))
    firmware = read_manifest(source)
    if not timeout > 0:
        raise TosacError(f"The timeout is {timeout} seconds. Give a positive number.")
    with ExitStack() as stack:
        place = expanded(build or stack.enter_context(tempfile.TemporaryDirectory(prefix="tosac-")))
        image = build_image(source, firmware, place, checkout, compiler)
        yield Board(firmware, stack.enter_context(started(image, timeout)), npu or SimulatedNpu())
