"""Calls the functions of a firmware that runs on the virtual board."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exir_firmware.board.application import Application
from exir_firmware.board.building import build_image
from exir_firmware.board.bus import Bus
from exir_firmware.board.layers import Layer, LayerCounter
from exir_firmware.board.link import Link, linked
from exir_firmware.board.machines import machine_for
from exir_firmware.board.npu import Job, SimulatedNpu
from exir_firmware.board.ports import input_bytes, output_array, shape_size
from exir_firmware.errors import FirmwareError
from exir_firmware.manifest import MANIFEST, CMethod, Manifest, read_manifest
from exir_firmware.statuses import StatusError
from exir_schema import StrPath, expanded

_SELF_TEST, _INIT, _RESET, _ALLOCATOR_USED, _FIRST_METHOD = range(5)
_MAIN = 0xFFFFFFFF
_DONE, _NPU_JOB, _MEASURED, _CLEAN, _INVALIDATE, _TEXT, _LAYERS = 1, 2, 3, 5, 6, 7, 11
_STALLS = {
    8: "The firmware would wait for ever, since the NPU has no job. Call ethosu_init before the model's functions.",
    9: "The firmware would wait for ever, since the NPU's interrupt is not enabled. Call NVIC_EnableIRQ(NPU_IRQ).",
    10: "The driver's ethosu_init failed. The virtual board needs a driver that is built for one NPU.",
}


@dataclass(frozen=True)
class Sizes:
    """The bytes of the linked firmware, without the board's. `code` includes the self-test and the C library."""

    code: int
    program: int
    samples: int
    ram: int


@dataclass(frozen=True)
class Call:
    """The outputs of one run, and the instructions that the CPU took for it, without the driver's.

    `layers` has the part of those that each layer of C took, in the program's order.
    """

    outputs: list[NDArray[np.generic]]
    instructions: int
    layers: tuple[Layer, ...] = ()


class Board:
    """A firmware that runs on QEMU. `stack` and `heap` are the most bytes that any call has used so far."""

    def __init__(self, firmware: Manifest, link: Link, npu: Callable[[Job], bytes]) -> None:
        self.firmware, self._link, self._bus = firmware, link, Bus(firmware, link, npu)
        code, program, samples, ram = link.receive_words(4)
        if firmware.placement:  # The samples share a section with the program.
            program, samples = firmware.areas["program"], program + samples - firmware.areas["program"]
        self.sizes = Sizes(code, program, samples, ram)
        self.stack = self.heap = 0
        self.printed = ""
        self._measured: dict[str, list[int]] = {}
        self._counter = LayerCounter(firmware.layers, link, machine_for(firmware))
        self._longest: dict[str, tuple[int, tuple[Layer, ...]]] = {}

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
        driver: StrPath | None = None,
        main: StrPath | None = None,
        defines: Sequence[str] = (),
    ) -> Iterator[Self]:
        """Builds a firmware folder, and starts it. The stock runtime needs an `executorch` checkout, and `flatc`.

        `build` keeps the build, firmware may be silent for `timeout` seconds, and `npu` replaces the simulator.
        `driver` has the sources of Arm's driver, `main` is a C file for `main()`, and `defines` are macros for both.
        """
        source = expanded(folder)
        checkout, compiler = (expanded(path) if path else None for path in (executorch, flatc))
        firmware = read_manifest(source)
        if not timeout > 0:
            raise FirmwareError(f"The timeout is {timeout} seconds. Give a positive number.")
        with ExitStack() as stack:
            place = expanded(build or stack.enter_context(tempfile.TemporaryDirectory(prefix="tosac-")))
            image = build_image(source, firmware, place, checkout, compiler, Application(driver, main, defines))
            link = stack.enter_context(linked(image, machine_for(firmware), timeout))
            yield cls(firmware, link, npu or SimulatedNpu())

    def self_test(self) -> dict[str, list[int]]:
        """Runs the self-test, and gives the instructions of each call that it made, by method."""
        self._measured = {}
        self._call(f"{self.firmware.name}_self_test", _SELF_TEST)
        self._check_cache()
        return self._measured

    def main(self) -> int:
        """Runs the application's main, and gives its result. `printed` has its text."""
        self._link.send_word(_MAIN)
        status = self._serve()[0]
        self._check_cache()
        return status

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
        instructions = self._call(f"{chosen.prefix}_run", command, list(map(b"".join, input_bytes(chosen, inputs))))
        receive = self._link.receive
        outputs = [output_array(port, receive(shape_size(port)), receive(port.size)) for port in chosen.outputs]
        self._check_cache()
        self._note_layers(chosen.name, instructions)
        return Call(outputs, instructions, self._counter.layers)

    def layers(self, method: str | None = None) -> tuple[Layer, ...]:
        """The layers of the method's longest call so far, which may be the self-test's."""
        return self._longest.get(self.method(method).name, (0, ()))[1]

    def _check_cache(self) -> None:
        if fault := self._bus.cache.take_fault():
            raise FirmwareError(fault)

    def _call(self, function: str, command: int, inputs: Sequence[bytes] = ()) -> int:
        self._link.send_word(command)
        for data in inputs:
            self._link.send(data)
        status, instructions = self._serve()
        if status:
            raise StatusError(function, status, self._bus.cache.take_fault())
        return instructions

    def _serve(self) -> tuple[int, int]:
        """Runs the NPU's jobs until the function returns. Gives its result and its instructions."""
        link, bus = self._link, self._bus
        handlers = {_NPU_JOB: bus.run_job, _CLEAN: bus.clean, _INVALIDATE: bus.invalidate}
        handlers |= {_MEASURED: self._note_measured, _TEXT: self._note_text, _LAYERS: self._counter.receive}
        while (kind := link.receive_words(1)[0]) in handlers:
            handlers[kind]()
        if kind in _STALLS:
            raise FirmwareError(_STALLS[kind])
        if kind != _DONE:
            raise FirmwareError(
                f"The firmware aborted or crashed, with the fault status {link.receive_words(1)[0]:#x}."
            )
        status, low, high, self.stack, self.heap = link.receive_words(5)
        return status - (status >> 31 << 32), self._instructions(low, high)

    def _note_measured(self) -> None:
        number, low, high = self._link.receive_words(3)
        if number >= len(self.firmware.methods):
            raise FirmwareError(f"The firmware has a method that {MANIFEST} does not list. Write a new folder.")
        name, instructions = self.firmware.methods[number].name, self._instructions(low, high)
        self._measured.setdefault(name, []).append(instructions)
        self._note_layers(name, instructions)

    def _note_layers(self, method: str, instructions: int) -> None:
        if instructions >= self._longest.get(method, (0, ()))[0]:
            self._longest[method] = instructions, self._counter.layers

    def _note_text(self) -> None:
        self.printed += self._link.receive(*self._link.receive_words(1)).decode(errors="replace")

    def _instructions(self, low: int, high: int) -> int:
        return machine_for(self.firmware).instructions(high << 32 | low) - self._counter.overhead
