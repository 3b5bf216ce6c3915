"""Runs a payload as ExecuTorch's delegate and the NPU would."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ethosu_sim.arrays import Array
from ethosu_sim.checks import Checker
from ethosu_sim.errors import DamagedPayloadError, SimulatorError, UnsettledError
from ethosu_sim.memory import BYTE, FAST_SCRATCH, INTERNAL, SCRATCH, WEIGHTS, Memory, Span, check_bounds
from ethosu_sim.mending import with_safe_overlaps
from ethosu_sim.npu import TABLE_RAM, Npu
from ethosu_sim.payload import Bytes, Payload, Port
from ethosu_sim.program import Block, Program, Wait, located
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.state import DecodedStreams, State

MAX_SCRATCH = 1 << 30
DEFAULT_FAST_SCRATCH = 1 << 26
MAX_BRANCHES = 100_000


class Simulator:
    """Prepares a payload once, and runs it any number of times. Runs are independent, and may overlap in threads.

    A payload does not say how much fast scratch it needs, so firmware must know: `fast_scratch_size` is what it gives.
    A run that takes more than `max_branches` branches is stopped.
    """

    def __init__(
        self,
        payload: Payload | Bytes,
        *,
        fast_scratch_size: int = DEFAULT_FAST_SCRATCH,
        max_branches: int = MAX_BRANCHES,
    ) -> None:
        self.payload = payload if isinstance(payload, Payload) else Payload.read(payload)
        if self.payload.scratch_size > MAX_SCRATCH:
            raise SimulatorError(f"the scratch has {self.payload.scratch_size:,} bytes; the limit is {MAX_SCRATCH:,}")
        stream = CommandStream.read(self.payload.commands)
        self._weights = np.frombuffer(self.payload.weights, BYTE)
        sizes = {
            WEIGHTS: len(self._weights),
            SCRATCH: self.payload.scratch_size,
            FAST_SCRATCH: fast_scratch_size,
            INTERNAL: stream.npu.table_address + TABLE_RAM,
        }
        self._program, self._max_branches = Program(stream, sizes), max_branches
        self._inputs, self._outputs = (
            self._spans("input", self.payload.inputs),
            self._spans("output", self.payload.outputs),
        )
        self._decoded = DecodedStreams()
        self._is_proven = False

    @property
    def npu(self) -> Npu:
        """The configuration that the payload was compiled for."""
        return self._program.stream.npu

    def fast_scratch_used(self) -> int:
        """The bytes of fast scratch that the commands can reach, whichever way their branches go."""
        return max(block.ends.get(FAST_SCRATCH, 0) for block in self._program.reachable())

    def safe_commands(self) -> bytes:
        """The payload's commands, with BLOCKDEP lowered wherever a run would refuse it. Their length stays the same."""
        words = with_safe_overlaps(self._program, Memory(self._weights, None))
        return CommandStream.rewrapped(self.payload.commands, words)

    def run(self, arrays: Sequence[ArrayLike], noise: int = 0) -> list[Array]:
        """The outputs, as signed integers in their ports' shapes. Each input needs only its port's width and size.

        Memory starts as noise from that seed, as it would hold leftovers on a board.
        """
        inputs = self._conform(arrays)
        state = State(Memory(self._weights, np.random.default_rng(noise)), self._decoded)
        checker = None if self._is_proven else Checker(self.npu, self._weights)
        ports = {SCRATCH: max((span.high for span in self._inputs + self._outputs), default=0)}
        state.memory.reserve(ports)
        for span, data in zip(self._inputs, inputs, strict=True):
            state.memory[span][...] = data
        if checker is not None:
            checker.reserve(ports)
            for span in self._inputs:
                checker.write(span)

        has_branched = self._execute(state, checker)

        for number, span in enumerate(self._outputs if checker else ()):
            with located(f"output {number}"):
                assert checker is not None
                checker.require_written(span)
        # The checks depend on addresses alone, so without branches one run speaks for all.
        self._is_proven = not has_branched
        return [
            state.memory[span].view(f"<i{port.element_size}").reshape(port.shape).copy()
            for span, port in zip(self._outputs, self.payload.outputs, strict=True)
        ]

    def _execute(self, state: State, checker: Checker | None) -> bool:
        block, since_test = self._program.first(), set[int]()
        for branches in range(self._max_branches + 1):
            self._run_block(block, state, checker)
            last = block.last
            if last.name == "STOP":
                return branches > 0
            if last.parameter("when"):
                since_test.clear()
                if state.condition is None:
                    raise UnsettledError(f"{last}: it tests a condition, but the last kernel gave no single value")
            elif last.offset in since_test:
                raise DamagedPayloadError(f"{last}: it closes a loop that has no way out")
            since_test.add(last.offset)
            block = self._program.after(block, is_taken=state.condition or not last.parameter("when"))
        raise SimulatorError(f"the run passed max_branches={self._max_branches}")

    def _run_block(self, block: Block, state: State, checker: Checker | None) -> None:
        state.memory.reserve(block.ends)
        if checker is not None:
            checker.reserve(block.ends)
        where = block.last
        try:
            for where, step in block.steps:
                if isinstance(step, Wait):
                    if checker is not None:
                        checker.wait(step.for_dmas, step.most)
                    continue
                if checker is not None:
                    checker.dma(step, str(where)) if isinstance(step, Dma) else checker.kernel(step, str(where))
                step.execute(state)
        except SimulatorError as error:
            raise type(error)(f"{where}: {error}") from None

    def _spans(self, side: str, ports: Sequence[Port]) -> list[Span]:
        """The delegate copies to and from the scratch, whatever region a port names."""
        spans = [Span.run(SCRATCH, port.offset, port.size) for port in ports]
        for number, span in enumerate(spans):
            with located(f"{side} {number}"):
                check_bounds(span, self._program.sizes, writing=side == "input")
        return spans

    def _conform(self, arrays: Sequence[ArrayLike]) -> list[Array]:
        ports = self.payload.inputs
        if isinstance(arrays, np.ndarray) or len(arrays) != len(ports):
            raise SimulatorError(f"the payload takes a list of {len(ports)} arrays")
        inputs = [np.ascontiguousarray(array) for array in arrays]
        for number, (array, port) in enumerate(zip(inputs, ports, strict=True)):
            if array.dtype.kind not in "biu" or (array.itemsize, array.nbytes) != (port.element_size, port.size):
                raise SimulatorError(
                    f"input {number} is {array.dtype}{list(array.shape)}, but the payload takes "
                    f"{port.size // port.element_size} integers of {8 * port.element_size} bits"
                )
        return [array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(BYTE) for array in inputs]


def run_payload(payload: Payload | Bytes, arrays: Sequence[ArrayLike]) -> list[Array]:
    """One run of an `EthosUBackend` payload. For several, keep a `Simulator`."""
    return Simulator(payload).run(arrays)
