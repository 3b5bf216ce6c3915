"""Rewrites whatever stays on the CPU into calls of portable kernels."""

import torch
from torch._ops import OpOverload
from torch.fx import Node

from arm_passes.canonical.builder import FLOAT_EXPANSIONS, CoreBuilder
from arm_passes.canonical.builder_pass import BuilderPass
from arm_passes.canonical.operators.quantized import quantized_by_arithmetic
from arm_passes.canonical.suppression import NMS
from arm_passes.errors import ArmPassError
from arm_passes.host.adapters import ADAPTERS
from arm_passes.host.calls import call_delegate, check_values
from arm_passes.host.kernels import Kernel, kernel_for
from arm_passes.host.suppression import suppression_loop
from arm_passes.ir.nodes import COND, WHILE_LOOP, aten, dtype_of, nodes_in, origin_of, target_of
from arm_passes.ir.program import Program
from arm_passes.ir.size_env import FEWER_SIZES
from arm_passes.ir.symbols import is_dynamic
from arm_passes.passes.base import Result

_NEEDS_NO_KERNEL = (aten.reshape.default, call_delegate, check_values, COND, WHILE_LOOP)
_SELECTORS = frozenset({"index", "indices", "mask", "condition"})
_MAX_ROUNDS = 16
_REMEDY = "Express it with other operators, or move it out of the model"


def legalize_for_host(program: Program) -> None:
    """Makes every call outside the delegates one that a portable kernel accepts, in place, or raises `ArmPassError`."""
    step = _LegalizePass()
    for _ in range(_MAX_ROUNDS):
        if not step(program.module).modified:
            return
    raise ArmPassError(f"{origin_of(step.last_rewritten)}: it never reduces to ExecuTorch's kernels. {_REMEDY}")


class _LegalizePass(BuilderPass):
    """Takes each call one step towards a kernel."""

    last_rewritten: Node

    def rewrite(self, make: CoreBuilder, node: Node) -> Result:
        result = node if node.target in _NEEDS_NO_KERNEL else _step(make, node)
        if result is not node:
            self.last_rewritten = node
        return result


def _step(build: CoreBuilder, node: Node) -> Result:
    if node.target is NMS:
        return suppression_loop(build, node)
    adapt = ADAPTERS.get(target_of(node))
    if adapt and (adapted := adapt(build, node, *node.args, **node.kwargs)) not in (None, node):
        return adapted
    kernel = kernel_for(node.target)
    if kernel is None:
        return quantized_by_arithmetic(build, node) or _decompose(build, node, "")
    refused = _element_types(node, kernel) - kernel.dtypes
    return _decompose(build, node, f" on {min(map(str, refused))}") if refused else node


def _element_types(node: Node, kernel: Kernel) -> set[torch.dtype]:
    """The types that a call computes with or converts to, as opposed to those of its indices and masks."""
    operands = nodes_in([value for name, value in kernel.bind(node).items() if name not in _SELECTORS])
    return {*map(dtype_of, operands), *(value for value in node.kwargs.values() if isinstance(value, torch.dtype))}


def _decompose(build: CoreBuilder, node: Node, detail: str) -> Result:
    op = target_of(node)
    # Torch's decomposition comes first: ours keeps to TOSA's few primitives, and so is longer.
    for function in dict.fromkeys([None, FLOAT_EXPANSIONS.get(op)]):
        if (result := build.decompose(op, function, node.args, node.kwargs)) is not None:
            return result
    if is_dynamic(node, node.args):
        raise ArmPassError(f"ExecuTorch has no portable kernel for {op}{detail} at dynamic sizes: {FEWER_SIZES}")
    is_users = isinstance(op, OpOverload) and op.namespace != "aten"
    remedy = _REMEDY + ", or give a C function for it with `kernels` (--kernel)" * is_users
    raise ArmPassError(f"it has to run on the CPU, but ExecuTorch has no portable kernel for {op}{detail}. {remedy}")
