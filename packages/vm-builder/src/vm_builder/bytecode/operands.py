"""Instruction arguments: 64-bit words with a kind in the top byte, wrapped so that a bare number is never one."""

import operator
from enum import IntEnum
from typing import ClassVar, Self

from vm_builder.errors import InternalError

VALUE_BITS = 56
VALUE_MASK = (1 << VALUE_BITS) - 1
MAX_VALUE = (1 << VALUE_BITS - 1) - 1

# The builder's own registers start here, clear of those that a caller numbers by hand.
FIRST_TEMPORARY = 1 << 53


class SpecialReg(IntEnum):
    VOID_ARG = 1 << 54
    VM_STATE = (1 << 54) + 1


class Operand(int):
    """An argument of an instruction. As an integer it is the encoded word."""

    __slots__ = ()
    kind: ClassVar[int]

    @classmethod
    def of(cls, value: int) -> Self:
        value = operator.index(value)
        if not -MAX_VALUE <= value <= MAX_VALUE:
            raise InternalError(f"{value} does not fit in an operand's {VALUE_BITS} bits; use convert_constant")
        return cls(cls.kind << VALUE_BITS | value & VALUE_MASK)

    @property
    def value(self) -> int:
        """The register number, the integer, or the index in the constant pool or function table."""
        bits = self & VALUE_MASK
        return bits if bits <= MAX_VALUE else bits - (1 << VALUE_BITS)


class Register(Operand):
    __slots__ = ()
    kind = 0

    def __repr__(self) -> str:
        if self in (VOID, VM_STATE):
            return "%void" if self == VOID else "%vm"
        return f"%t{self - FIRST_TEMPORARY}" if self.value >= FIRST_TEMPORARY else f"%{self.value}"


class Immediate(Operand):
    __slots__ = ()
    kind = 1

    def __repr__(self) -> str:
        return f"i{self.value}"


class ConstantRef(Operand):
    __slots__ = ()
    kind = 2

    def __repr__(self) -> str:
        return f"c[{self.value}]"


class FunctionRef(Operand):
    __slots__ = ()
    kind = 3

    def __repr__(self) -> str:
        return f"f[{self.value}]"


VOID = Register(SpecialReg.VOID_ARG)
VM_STATE = Register(SpecialReg.VM_STATE)
OPERAND_TYPES = (Register, Immediate, ConstantRef, FunctionRef)
