"""Looks for weights that a training run left broken."""

import math

from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from arm_passes.checks.finding import Finding, listed


def check_weights(exported: ExportedProgram) -> list[Finding]:
    stored = {**exported.constants, **exported.state_dict}
    nodes = zip(exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True)
    broken = []
    for spec in (spec for node, spec in nodes if node.users and spec.target):
        weight = stored.get(str(spec.target))
        if not isinstance(weight, Tensor) or weight.element_size() < 2 or not weight.is_floating_point():
            continue
        # Masks hold minus infinity, and a running minimum starts at plus infinity. No parameter does.
        if not float(weight.detach().sum()) < math.inf:
            count = int((weight.isnan() | (weight.isposinf() & (spec.kind == InputKind.PARAMETER))).sum())
            broken += [f"{spec.target} ({count:,} of {weight.numel():,} values)"] * bool(count)
    if not broken:
        return []
    message = (
        f"The model's weights hold NaN or infinity: {listed(broken)}. What depends on them means nothing, and cannot "
        "be quantized. Load a checkpoint from before the training diverged."
    )
    return [Finding("nan_weights", message)]
