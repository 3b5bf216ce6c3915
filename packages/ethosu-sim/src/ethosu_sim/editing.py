"""Puts other operations in the place of some of a command stream's own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ethosu_sim.errors import SimulatorError
from ethosu_sim.payload import Bytes
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.stream.isa import INSTRUCTION_SETS, Address, Field, is_operation
from ethosu_sim.stream.registers import Issue, initial_values, issues

Settings: TypeAlias = Mapping[str, int | str]
"""Values by the names that `disassemble` shows, such as IFM_BASE0 or IFM_PRECISION.bits."""

_TWO_WORDS = 0x4000


@dataclass(frozen=True)
class Instruction:
    """An operation, and the registers to set before it. Where one field of a register is set, the others become 0."""

    name: str
    parameter: int | str = 0
    settings: Settings = field(default_factory=dict)


class Splice(NamedTuple):
    """Instructions to stand in the place of the operations at some positions."""

    positions: range
    instructions: Sequence[Instruction]


class StreamEditor:
    """The operations of a command stream, each with the registers of its moment. The stream must have no branches."""

    def __init__(self, commands: Bytes) -> None:
        self._commands, self._stream = commands, CommandStream.read(commands)
        self.npu = self._stream.npu
        self.operations: Sequence[Issue] = list(issues(self._stream, 0, initial_values(self.npu)))
        if self.operations[-1].name != "STOP":
            raise SimulatorError("a stream with branches cannot be edited")
        self._isa = INSTRUCTION_SETS[self.npu.family]
        self._codes = {command.name: code for code, command in self._isa.items()}

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """The new commands. The splices come in the stream's order, and each leaves the registers as they were left."""
        old, words, kept = self._stream.words, list[int](), 0
        for positions, instructions in splices:
            before = self.operations[positions.start - 1] if positions.start else None
            last = self.operations[positions[-1]]
            start = before.offset // 4 + 1 if before else 0
            if start < kept or last is self.operations[-1]:
                raise SimulatorError("splices must follow each other, and leave the STOP")
            words += old[kept:start]
            words += self._assembled(instructions, self._held(before), self._held(last))
            kept = last.offset // 4 + 1
        return CommandStream.rewrapped(self._commands, [*words, *old[kept:]])

    def _held(self, operation: Issue | None) -> dict[int, int]:
        """The value of each register that has been set by then, by its code."""
        if operation is None:
            return {}
        names = (name for name in operation.fields if operation.is_set(name))
        return {self._codes[name.partition(".")[0]]: operation.registers[operation.fields[name][0]] for name in names}

    def _assembled(self, instructions: Sequence[Instruction], held: dict[int, int], left: dict[int, int]) -> list[int]:
        words: list[int] = []

        def set_registers(wanted: Mapping[int, int]) -> None:
            for code, value in wanted.items():
                if held.get(code) != value:
                    words.extend(_words(code, value))
                    held[code] = value

        # What only the replaced commands had set, such as the number of cores, still comes first.
        set_registers({code: value for code, value in left.items() if code not in held})
        for instruction in instructions:
            code = self._code(instruction.name, wants_operation=True)
            set_registers(self._values(instruction.settings))
            own = self._isa[code].fields.get("")
            words += _words(code, _placed(instruction.name, own, instruction.parameter) if own else 0)
        set_registers(left)
        return words

    def _values(self, settings: Settings) -> dict[int, int]:
        values: dict[int, int] = {}
        for name, value in settings.items():
            register, _, part = name.partition(".")
            code = self._code(register, wants_operation=False)
            if (place := self._isa[code].fields.get(part)) is None:
                raise SimulatorError(f"{register} has no field {part!r}")
            values[code] = values.get(code, 0) | _placed(name, place, value)
        return values

    def _code(self, name: str, wants_operation: bool) -> int:
        if name not in self._codes or is_operation(self._codes[name]) != wants_operation:
            raise SimulatorError(f"an {self.npu} has no {'operation' if wants_operation else 'register'} {name}")
        return self._codes[name]


def _placed(name: str, place: Field, value: int | str) -> int:
    """A value in its field's bits. A negative one is stored as its two's complement."""
    if isinstance(value, str):
        number = next((number for number, own in place.names.items() if own == value), None)
    else:
        number = value % (1 << place.width) if -(1 << place.width - 1) <= value < 1 << place.width else None
    if number is None:
        raise SimulatorError(f"{name} cannot be {value}")
    return (number & 0xFFFFFFFF) << 16 | number >> 32 if isinstance(place, Address) else number << place.start


def _words(code: int, value: int) -> Iterator[int]:
    yield code | (value & 0xFFFF) << 16
    if code & _TWO_WORDS:
        yield value >> 16
