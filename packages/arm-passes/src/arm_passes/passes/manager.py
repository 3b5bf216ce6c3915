"""Runs passes in order, after checking the order."""

import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from torch.fx import GraphModule

from arm_passes.passes.base import ArmPass, PassResult

AfterPass: TypeAlias = Callable[[str, float, GraphModule], None]
"""Called with a pass's name, the seconds that it took and the graph that it left."""


class ArmPassManager:
    """A pipeline of passes. It never reorders them."""

    def __init__(self, passes: Iterable[ArmPass] = (), after_pass: AfterPass | None = None) -> None:
        self.passes = list(passes)
        self.after_pass = after_pass

    def add_pass(self, pass_: ArmPass) -> None:
        self.passes.append(pass_)

    def validate_constraints_mandatory(self) -> None:
        """Raises RuntimeError unless each pass is followed by those that it requires, and the order is as declared."""
        faults = []
        for position, pass_ in enumerate(self.passes):
            earlier, later = self.passes[:position], self.passes[position + 1 :]
            wrong = {kind for kind in pass_._passes_required_after if not any(isinstance(p, kind) for p in later)}
            ordered = getattr(pass_, "_passes_ordered_after", ())
            wrong |= {kind for kind in ordered if any(isinstance(p, kind) for p in earlier)}
            faults += sorted(f"{ArmPass.get_name(kind)} must run after {ArmPass.get_name(pass_)}" for kind in wrong)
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
