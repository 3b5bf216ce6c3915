"""Moves a command stream's constants to other addresses, so that several streams can use one copy."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

from ethosu_sim.decoding import KERNELS, decode
from ethosu_sim.errors import SimulatorError
from ethosu_sim.memory import WEIGHTS, Span, check_bounds
from ethosu_sim.payload import Bytes
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.stream.isa import INSTRUCTION_SETS
from ethosu_sim.stream.registers import Issue, initial_values, issues

_ALIGNMENT = 16
_SOURCE = re.compile(r"(IFM2?|WEIGHT|SCALE)(?:_BASE\d|\d_BASE)|(DMA_SRC|DMA_IDX)")
_TWO_WORDS = 0x4000


@dataclass(frozen=True, slots=True)
class _Watched(Issue):
    """Notes the registers that the decoder reads."""

    read: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> int:
        self.read.add(name)
        return Issue.__getitem__(self, name)


@dataclass(frozen=True)
class _Operation:
    offset: int
    reads: list[Span]
    writes: list[Span]
    sources: dict[str, tuple[int, bool]]
    """The address in each register that it reads from, and whether that lies in the weights."""


class Relocation:
    """Rewrites a command stream for new addresses of its weights.

    `pieces` are the ranges of the weights that the commands read. Each can be moved by itself. Raises `SimulatorError`
    for a stream with branches, in which a register's value depends on the way taken.
    """

    def __init__(self, commands: Bytes, weights: Bytes) -> None:
        self._commands, self._stream, self._weights = commands, CommandStream.read(commands), weights
        self._operations = list(_operations(self._stream, len(weights)))
        spans = (span for each in self._operations for span in each.reads if span.region == WEIGHTS and span.size)
        self.pieces: list[range] = []
        for low, high in sorted((span.low - span.low % _ALIGNMENT, span.high) for span in spans):
            if self.pieces and low < self.pieces[-1].stop:
                last = self.pieces.pop()
                low, high = last.start, max(high, last.stop)
            self.pieces.append(range(low, min(high + -high % _ALIGNMENT, len(weights))))

    def moved(self, start_of: Callable[[range], int], weights: Bytes) -> bytes:
        """The commands for other `weights`, in which each piece starts at that multiple of 16.

        They are decoded again, to check that every operation reads the same bytes as before.
        """
        starts, shifts = [piece.start for piece in self.pieces], [start_of(p) - p.start for p in self.pieces]
        if any(shift % _ALIGNMENT for shift in shifts):
            raise SimulatorError(f"a piece of the weights must start at a multiple of {_ALIGNMENT}")

        def address(old: int) -> int:
            place = bisect_right(starts, old) - 1
            return old + shifts[place] if place >= 0 and old in self.pieces[place] else 0  # an empty stream has none

        commands = CommandStream.rewrapped(self._commands, self._rewritten(address))
        for old, new in zip_longest(self._operations, _operations(CommandStream.read(commands), len(weights))):
            if _footprint(old, self._weights) != _footprint(new, weights):
                raise SimulatorError(f"the operation at {old.offset:#x} would read other bytes after the move")
        return commands

    def _rewritten(self, address: Callable[[int], int]) -> list[int]:
        """Vela sets a register only when its value changes, so one setting may serve two regions. It is then split."""
        codes = {command.name: code for code, command in INSTRUCTION_SETS[self._stream.npu.family].items()}
        operations = {each.offset: each for each in self._operations}
        words: list[int] = []
        held: dict[int, list[int]] = {}
        unused: dict[int, int] = {}
        for offset, code, _ in self._stream.commands():
            own = list(self._stream.words[offset // 4 : offset // 4 + 1 + bool(code & _TWO_WORDS)])
            for name, (old, is_constant) in operations[offset].sources.items() if offset in operations else ():
                register, new = codes[name], address(old) if is_constant else old
                setting, place = [register | new >> 32 << 16, new & 0xFFFFFFFF], unused.pop(register, len(words))
                if held[register] != setting:
                    words[place : place + 2] = held[register] = setting
            held[code], unused[code] = own, len(words)
            words += own
        return words


def _operations(stream: CommandStream, size: int) -> Iterator[_Operation]:
    for issue in issues(stream, 0, initial_values(stream.npu)):
        if issue.name == "BRANCH":
            raise SimulatorError("the weights of a stream with branches cannot be moved")
        if issue.name in (*KERNELS, "DMA_START"):
            watched = _Watched(issue.npu, issue.offset, issue.code, issue.value, issue.registers, issue.fields)
            operation = decode(watched)
            for span in operation.reads:
                if span.region == WEIGHTS:
                    check_bounds(span, {WEIGHTS: size}, writing=False)
            found = filter(None, map(_SOURCE.fullmatch, sorted(watched.read)))
            sources = {match[0]: (issue[match[0]], _is_constant(issue, match[1] or match[2])) for match in found}
            yield _Operation(issue.offset, operation.reads, operation.writes, sources)


def _is_constant(issue: Issue, source: str) -> bool:
    if source == "DMA_SRC":
        return not issue["DMA_SRC_REGION.place"] and issue["DMA_SRC_REGION.region"] == WEIGHTS
    return issue[f"{source}_REGION"] == WEIGHTS


def _footprint(operation: _Operation, weights: Bytes) -> list[object]:
    """What it reads and writes, with the bytes themselves in place of addresses in the weights."""
    data = np.frombuffer(weights, np.uint8)
    return [
        (span.shape, span.strides, data[span.low : span.high].tobytes()) if span.region == WEIGHTS else span
        for span in (*operation.reads, *operation.writes)
    ]
