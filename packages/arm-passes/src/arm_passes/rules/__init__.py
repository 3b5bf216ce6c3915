"""The lowering rules, one module for each family of operators."""

import importlib
import pkgutil
from collections.abc import Iterable

from arm_passes.ir.nodes import Operator
from arm_passes.lowering.rule import Rule


def rule_table(extra: Iterable[Rule] = ()) -> dict[Operator, Rule]:
    """Each operator's rule. An extra rule takes the place of ours."""
    families = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    ours = [item for family in families for item in vars(family).values() if isinstance(item, Rule)]
    return {target: rule for rule in (*ours, *extra) for target in rule.targets}
