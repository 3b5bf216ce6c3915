"""Calls the functions of a firmware that runs on the virtual board."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exir_firmware.board.building import build_image
from exir_firmware.board.link import INSTRUCTIONS_PER_TICK, Link, linked
from exir_firmware.board.npu import Job, SimulatedNpu
from exir_firmware.board.ports import input_bytes, output_array
from exir_firmware.errors import FirmwareError
from exir_firmware.manifest import MANIFEST, CMethod, Manifest, read_manifest
from exir_firmware.statuses import StatusError
from exir_schema import StrPath, expanded

_SELF_TEST, _INIT, _RESET, _ALLOCATOR_USED, _FIRST_METHOD = range(5)
_DONE, _NPU_JOB, _MEASURED = 1, 2, 3
_DRIVER_ALIGNMENT = 16


@dataclass(frozen=True)
class Sizes:
    """The bytes of the linked firmware, without the board's. `code` includes the self-test and the C library."""

    code: int
    program: int
    samples: int
    ram: int


@dataclass(frozen=True)
class Call:
    """The outputs of one run, and the instructions that the CPU took for it, without the driver's."""

    outputs: list[NDArray[np.generic]]
    instructions: int


class Board:
    """A firmware that runs on QEMU. `stack` and `heap` are the most bytes that any call has used so far."""

    def __init__(self, firmware: Manifest, link: Link, npu: Callable[[Job], bytes]) -> None:
        self.firmware, self._link, self._npu = firmware, link, npu
        self.sizes = Sizes(*link.receive_words(4))
        self.stack = self.heap = 0
        self._measured: dict[str, list[int]] = {}

    @classmethod
    @contextmanager
    def started(
        cls,
        folder: StrPath,
        *,
        executorch: StrPath | None = None,
        flatc: StrPath | None = None,
        build: StrPath | None = None,
        timeout: float = 60,
        npu: Callable[[Job], bytes] | None = None,
    ) -> Iterator[Self]:
        """Builds a firmware folder, and starts it. The stock runtime needs an `executorch` checkout, and `flatc`.

        `build` keeps the build, firmware may be silent for `timeout` seconds, and `npu` replaces the simulator.
        """
        source = expanded(folder)
        checkout, compiler = (expanded(path) if path else None for path in (executorch, flatc))
        firmware = read_manifest(source)
        if not timeout > 0:
            raise FirmwareError(f"The timeout is {timeout} seconds. Give a positive number.")
        with ExitStack() as stack:
            place = expanded(build or stack.enter_context(tempfile.TemporaryDirectory(prefix="tosac-")))
            image = build_image(source, firmware, place, checkout, compiler)
            yield cls(firmware, stack.enter_context(linked(image, timeout)), npu or SimulatedNpu())

    def self_test(self) -> dict[str, list[int]]:
        """Runs the self-test, and gives the instructions of each call that it made, by method."""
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
        return self.firmware.method(name)

    def run(self, inputs: Sequence[ArrayLike], method: str | None = None) -> Call:
        chosen = self.method(method)
        command = _FIRST_METHOD + self.firmware.methods.index(chosen)
        instructions = self._call(f"{chosen.prefix}_run", command, input_bytes(chosen, inputs))
        return Call([output_array(port, self._link.receive(port.size)) for port in chosen.outputs], instructions)

    def _call(self, function: str, command: int, inputs: Sequence[bytes] = ()) -> int:
        self._link.send_word(command)
        for data in inputs:
            self._link.send(data)
        status, instructions = self._serve()
        if status:
            raise StatusError(function, status)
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
                    raise FirmwareError(f"The firmware has a method that {MANIFEST} does not list. Write a new folder.")
                self._measured.setdefault(self.firmware.methods[number].name, []).append(_instructions(low, high))
        if kind != _DONE:
            raise FirmwareError(
                f"The firmware aborted or crashed, with the fault status {link.receive_words(1)[0]:#x}."
            )
        status, low, high, self.stack, self.heap = link.receive_words(5)
        return status - (status >> 31 << 32), _instructions(low, high)

    def _run_job(self) -> None:
        words = self._link.receive_words(8)
        addresses, sizes = words[::2], words[1::2]
        if any(address % _DRIVER_ALIGNMENT for address in addresses):
            raise FirmwareError(
                "The firmware gave the NPU an address that is not a multiple of 16, which the driver refuses."
            )
        commands, weights, scratch = map(self._link.receive, sizes[:3])
        result = self._npu(Job(commands, weights, scratch, sizes[3]))
        self._link.send_word(0)
        self._link.send(result)


def _instructions(low: int, high: int) -> int:
    return round((high << 32 | low) * INSTRUCTIONS_PER_TICK)
