"""Runs passes in order, after checking the order."""

import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from torch.fx import GraphModule

from arm_passes.passes.base import ArmPass, PassResult

AfterPass: TypeAlias = Callable[[str, float, GraphModule], None]
"""Called with a pass's name, the seconds that it took and the graph that it left."""


class ArmPassManager:
    """A pipeline. It never reorders its passes."""

    def __init__(self, passes: Iterable[ArmPass] = (), after_pass: AfterPass | None = None) -> None:
        self.passes = list(passes)
        self.after_pass = after_pass

    def add_pass(self, pass_: ArmPass) -> None:
        self.passes.append(pass_)

    def validate_constraints_mandatory(self) -> None:
        """Raises RuntimeError unless each pass is followed by an instance of every class that it requires."""
        faults = [
            f"{ArmPass.get_name(required)} must run after {ArmPass.get_name(pass_)}"
            for position, pass_ in enumerate(self.passes)
            for required in sorted(pass_._passes_required_after, key=ArmPass.get_name)
            if not any(isinstance(later, required) for later in self.passes[position + 1 :])
        ]
        if faults:
            raise RuntimeError("the passes are out of order: " + "; ".join(faults))

    def __call__(self, graph_module: GraphModule) -> PassResult:
        self.validate_constraints_mandatory()
        modified = False
        for pass_ in self.passes:
            start = time.perf_counter()
            graph_module, changed = pass_(graph_module)
            modified |= changed
            if self.after_pass is not None:
                self.after_pass(ArmPass.get_name(pass_), time.perf_counter() - start, graph_module)
        return PassResult(graph_module, modified)
