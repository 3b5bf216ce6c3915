"""The lowering rules, one module for each family of operators."""

from collections.abc import Iterable

from arm_passes.lowering.rule import Rule
from arm_passes.program import Operator
from arm_passes.rules import (
    activation,
    arithmetic,
    control_flow,
    conversion,
    convolution,
    indexing,
    logic,
    matmul,
    movement,
    normalization,
    pooling,
    reduction,
    softmax,
)

_FAMILIES = (
    activation,
    arithmetic,
    control_flow,
    conversion,
    convolution,
    indexing,
    logic,
    matmul,
    movement,
    normalization,
    pooling,
    reduction,
    softmax,
)


def rule_table(extra: Iterable[Rule] = ()) -> dict[Operator, Rule]:
    """Each operator's rule. An extra rule takes the place of ours."""
    ours = [item for family in _FAMILIES for item in vars(family).values() if isinstance(item, Rule)]
    return {target: rule for rule in (*ours, *extra) for target in rule.targets}
