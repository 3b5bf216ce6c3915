"""One rule for each operator: it both decides support and lowers."""

from collections.abc import Callable

from torch import Tensor

from arm_passes.ir.encoding import Role
from arm_passes.ir.nodes import Operator
from arm_passes.ir.registry import Registry
from arm_passes.lowering.context import EXTENDED_RULES, Lower, Rule
from arm_passes.lowering.operands import Operand
from arm_passes.quantize.calibration import Probe

RULES, PROBES = Registry[Operand | list[Operand]](), Registry[Tensor]()
"""The built-in ones. A built-in rule takes its role from its operator's entry."""
lowers, extends, probes = RULES.register, EXTENDED_RULES.register, PROBES.register


def rule(*targets: Operator, role: Role = Role.COMPUTES, probe: Probe | None = None) -> Callable[[Lower], Rule]:
    """Makes a rule of a function."""
    return lambda lower: Rule(targets, lower, role, probe)
