"""One rule for each operator: it both decides support and lowers."""

from collections.abc import Callable
from dataclasses import dataclass

from arm_passes.ir.nodes import Operator
from arm_passes.ir.role import Role
from arm_passes.lowering.context import Lower
from arm_passes.quantize.calibration import Probe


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
