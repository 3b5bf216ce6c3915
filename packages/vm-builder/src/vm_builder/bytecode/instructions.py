"""The four instructions, and the functions that hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeAlias

from vm_builder.bytecode.operands import VOID, Operand, Register


class Call(NamedTuple):
    """`callee` indexes the function table."""

    callee: int
    args: tuple[Operand, ...]
    dst: Register


# `Call._make` without its Python frame, for the two loops that decide how fast long functions are built.
make_call: Callable[[tuple[int, tuple[Operand, ...], Register]], Call] = partial(tuple.__new__, Call)


class Ret(NamedTuple):
    result: Register


class Goto(NamedTuple):
    offset: int


class If(NamedTuple):
    """Goes on when `cond` is non-zero, and jumps by `offset` when it is zero."""

    cond: Register
    offset: int


Instruction: TypeAlias = Call | Ret | Goto | If


class VMFuncKind(IntEnum):
    PACKED_FUNC = 0
    VM_FUNC = 1


@dataclass(frozen=True)
class Function:
    """An entry of the function table. A packed function is only a name, which the machine looks up."""

    name: str
    kind: VMFuncKind = VMFuncKind.PACKED_FUNC
    num_inputs: int = 0
    param_names: tuple[str, ...] = ()
    code: tuple[Instruction, ...] = ()
    num_registers: int = 0

    def locate(self, pc: int) -> str:
        return f"function {self.name!r}, instruction {pc}"


def operands_of(instruction: Instruction) -> Sequence[Operand]:
    """What the instruction reads."""
    if isinstance(instruction, Call):
        return instruction.args
    if isinstance(instruction, Goto):
        return ()
    return (instruction[0],)


def registers_read(instruction: Instruction) -> list[Operand]:
    # Special registers and every other kind of operand have larger words than any plain register.
    return [operand for operand in operands_of(instruction) if operand < VOID]
