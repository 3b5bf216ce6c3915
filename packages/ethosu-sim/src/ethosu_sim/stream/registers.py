"""The register file. A register keeps its value until it is set again, so most hold leftovers of other operations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from ethosu_sim.errors import DamagedPayloadError, UnsettledError
from ethosu_sim.npu import Family, Npu
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.stream.isa import INSTRUCTION_SETS, Field, is_operation

Values: TypeAlias = tuple[int, ...]
"""What each register holds, in the order of `_slots`."""

BASES = ("IFM_BASE0", "IFM2_BASE0", "OFM_BASE0")
_NEVER_SET = -1


@cache
def _slots(family: Family) -> dict[int, int]:
    """Each register's place, by its code. The three `BASES` come last."""
    commands = INSTRUCTION_SETS[family]
    codes = {command.name: code for code, command in commands.items() if not is_operation(code)}
    names = [*(name for name in codes if name not in BASES), *BASES]
    return {codes[name]: slot for slot, name in enumerate(names)}


@cache
def _fields(family: Family) -> dict[str, tuple[int, Field]]:
    commands = INSTRUCTION_SETS[family]
    return {
        f"{commands[code].name}.{name}".rstrip("."): (slot, field)
        for code, slot in _slots(family).items()
        for name, field in commands[code].fields.items()
    }


def initial_values(npu: Npu) -> Values:
    return (_NEVER_SET,) * len(_slots(npu.family))


@dataclass(frozen=True, slots=True)
class Issue:
    """One operation as the stream starts it, with the registers of that moment.

    A register is read as `issue["KERNEL_WIDTH_M1"]`, and one of several fields as `issue["OFM_SCALE.shift"]`.
    """

    npu: Npu
    offset: int
    code: int
    value: int
    registers: Values
    fields: dict[str, tuple[int, Field]]

    @property
    def name(self) -> str:
        return INSTRUCTION_SETS[self.npu.family][self.code].name

    def parameter(self, name: str = "") -> int:
        """A field of the operation's own command."""
        return INSTRUCTION_SETS[self.npu.family][self.code].fields[name].of(self.value)

    @property
    def mode(self) -> str:
        """Which pool or elementwise function it is, for instance. Empty where there is no choice."""
        field = INSTRUCTION_SETS[self.npu.family][self.code].fields.get("")
        return _name_of(self.name, field, field.of(self.value)) if field and field.names else ""

    def __getitem__(self, name: str) -> int:
        slot, field = self.fields[name]
        if self.registers[slot] == _NEVER_SET:
            raise UnsettledError(f"it depends on {name.partition('.')[0]}, which the stream never sets")
        return field.of(self.registers[slot])

    def is_set(self, name: str) -> bool:
        return self.registers[self.fields[name][0]] != _NEVER_SET

    def signed(self, name: str, bits: int) -> int:
        sign = 1 << bits - 1
        return (self[name] & 2 * sign - 1 ^ sign) - sign

    def choice(self, name: str) -> str:
        return _name_of(name, self.fields[name][1], self[name])

    def __str__(self) -> str:
        return f"{self.name} at {self.offset:#x}"


def _name_of(what: str, field: Field, number: int) -> str:
    if number not in field.names:
        raise DamagedPayloadError(f"{what} has the reserved value {number}")
    return field.names[number]


def issues(stream: CommandStream, start: int, initial: Values) -> Iterator[Issue]:
    """The operations from a byte offset, up to and including the next STOP or BRANCH."""
    npu, registers = stream.npu, list(initial)
    slots, fields, known = _slots(npu.family), _fields(npu.family), INSTRUCTION_SETS[npu.family]
    for offset, code, value in stream.commands(start):
        if code in slots:
            registers[slots[code]] = value
        elif code in known:
            yield Issue(npu, offset, code, value, tuple(registers), fields)
            if known[code].name in ("STOP", "BRANCH"):
                return
        else:
            raise DamagedPayloadError(f"an {npu} has no command {code:#06x}, which stands at {offset:#x}")
    raise DamagedPayloadError("the commands end without a STOP")
