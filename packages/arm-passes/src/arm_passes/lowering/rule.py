"""One rule for each operator: it both decides support and lowers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeAlias

from torch import Tensor
from torch.fx import Node

from arm_passes.program import Operator
from arm_passes.quantize.encoding import Encoding
from tosa_spec import Value

if TYPE_CHECKING:
    from arm_passes.lowering.context import Lowering


class Refused(Exception):
    """Raised by a rule that cannot lower its node. The node then runs on the CPU, and the message says why."""


@dataclass(frozen=True)
class Quantized:
    """A TOSA value that stands for a float tensor."""

    value: Value
    encoding: Encoding


Operand: TypeAlias = Value | Quantized
Lower: TypeAlias = Callable[["Lowering", Node], Operand | list[Operand]]
Probe: TypeAlias = Callable[[Tensor, Node], Tensor]


class Role(Enum):
    """What an operator needs of its operands' encodings."""

    MOVES = auto()
    """Copies elements: operands share the result's encoding."""
    SELECTS = auto()
    """Clamps or picks by order: operands may saturate outside the result's range."""
    COMPUTES = auto()
    """Operands are as wide as the result."""
    MULTIPLIES = auto()
    """Runs on the MAC array: operands are 8-bit, unless the precision is a16w8."""
    AMPLIFIES = auto()
    """Magnifies its operands' errors, so they are 16-bit."""


@dataclass(frozen=True)
class Rule:
    """Lowers calls of `targets`. Calibration records the range of `probe`, applied to the first operand."""

    targets: tuple[Operator, ...]
    lower: Lower
    role: Role = Role.COMPUTES
    probe: Probe | None = None


def rule(*targets: Operator, role: Role = Role.COMPUTES, probe: Probe | None = None) -> Callable[[Lower], Rule]:
    """Makes a rule of a function."""
    return lambda lower: Rule(targets, lower, role, probe)


def stored(operand: Operand) -> Value:
    return operand.value if isinstance(operand, Quantized) else operand


def like(operand: Operand, value: Value) -> Operand:
    """`value`, meaning what `operand`'s elements mean."""
    return Quantized(value, operand.encoding) if isinstance(operand, Quantized) else value
