"""The lowering rules, one module for each family of operators."""

from collections.abc import Iterable

from arm_passes.ir.call import ENTRIES
from arm_passes.ir.nodes import Operator
from arm_passes.ir.registry import import_modules
from arm_passes.lowering.context import Rule
from arm_passes.lowering.rule import PROBES, RULES

import_modules(__name__, __path__)
assert RULES.keys() <= ENTRIES.keys(), f"{RULES.keys() - ENTRIES.keys()} has a rule, but no entry in ir/operators.py"


def rule_table(extra: Iterable[Rule] = ()) -> dict[Operator, Rule]:
    """Each operator's rule. An extra rule takes the place of ours."""
    ours = (Rule((op,), lower, ENTRIES[op].role, PROBES.get(op), is_builtin=True) for op, lower in RULES.items())
    return {target: rule for rule in (*ours, *extra) for target in rule.targets}
