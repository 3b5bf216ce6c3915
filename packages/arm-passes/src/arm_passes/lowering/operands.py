"""What a rule takes and gives."""

from dataclasses import dataclass
from typing import TypeAlias

from arm_passes.ir.encoding import Encoding
from tosa_spec import Value


class Refused(Exception):
    """Raised by a rule that cannot lower its node. The node then runs on the CPU, and the message says why."""


@dataclass(frozen=True)
class Quantized:
    """A TOSA value that stands for a float tensor."""

    value: Value
    encoding: Encoding


Operand: TypeAlias = Value | Quantized


def stored(operand: Operand) -> Value:
    return operand.value if isinstance(operand, Quantized) else operand


def like(operand: Operand, value: Value) -> Operand:
    """`value`, meaning what `operand`'s elements mean."""
    return Quantized(value, operand.encoding) if isinstance(operand, Quantized) else value


def as_int8(byte: int) -> int:
    """TOSA has no unsigned types, so a uint8 is held as the int8 with the same bits."""
    return byte - 256 if byte > 127 else byte
