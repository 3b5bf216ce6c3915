"""Rewrites whatever stays on the CPU into calls of portable kernels."""

import operator
from collections.abc import Mapping, Set

import torch
from torch.fx import Node
from torch.fx.node import Argument, map_arg

from arm_passes.arm_pass import ArmPass, NodeMetadata, Result
from arm_passes.errors import ArmPassError
from arm_passes.host.calls import call_delegate
from arm_passes.host.forms import FORMS, Site
from arm_passes.host.kernels import HALVES, Kernel, kernel_for
from arm_passes.origin import origin_of
from arm_passes.program import COND, WHILE_LOOP, Operator, Program, value_of

aten = torch.ops.aten

_NEEDS_NO_KERNEL = (aten.reshape.default, call_delegate, COND, WHILE_LOOP)
_SELECTORS = frozenset({"index", "indices", "mask", "condition"})
_MAX_ROUNDS = 16


def legalize_for_host(program: Program) -> None:
    """Makes every call outside the delegates one that a portable kernel accepts, in place, or raises `ArmPassError`."""
    step = _Legalize()
    for _ in range(_MAX_ROUNDS):
        if not step(program.module).modified:
            return
    raise _refusal(step.last_rewritten, "its decompositions lead back to one another")


class _Legalize(ArmPass):
    """Takes each call one step towards a kernel."""

    _passes_required_after: Set[type[ArmPass]] = frozenset()
    last_rewritten: Node

    def call_operator(
        self,
        op: Operator,
        args: tuple[Argument, ...],
        kwargs: Mapping[str, Argument],
        meta: NodeMetadata,
        updated: bool = False,
    ) -> Result:
        node = self.current_node
        result = node if op in _NEEDS_NO_KERNEL else _step(Site(node))
        if result is not node:
            self.last_rewritten = node
        return result


def _step(site: Site) -> Result:
    node = site.node
    if node.target in FORMS and (formed := FORMS[node.target](site, *node.args, **node.kwargs)):
        return formed
    kernel = kernel_for(node.target)
    if kernel is None:
        reason = "ExecuTorch has no portable kernel for it"
    else:
        operands = _operands(node, kernel)
        refused = {value_of(operand).dtype for operand in operands} - kernel.dtypes
        if not refused:
            return node
        if refused <= HALVES and torch.float32 in kernel.dtypes:
            return _in_float32(site, operands)
        reason = f"ExecuTorch's portable kernel does not take {min(map(str, refused))}"
    decomposed = None
    if decomposed is None:
        raise _refusal(node, reason)
    return decomposed


def _operands(node: Node, kernel: Kernel) -> list[Node]:
    """The tensors that a call computes with, as opposed to those that select among them."""
    found: list[Node] = []
    map_arg([value for name, value in kernel.bind(node).items() if name not in _SELECTORS], found.append)
    return found


def _in_float32(site: Site, operands: list[Node]) -> Result:
    """The same call with its half-precision operands widened, and its results cast back."""
    node = site.node
    cast = {x: site.cast(x, torch.float32) for x in operands if value_of(x).dtype in HALVES}
    args, kwargs = map_arg((node.args, node.kwargs), lambda x: cast.get(x, x))
    call = site.again(*args, **kwargs)
    if isinstance(wanted := node.meta["val"], torch.Tensor):
        return site.cast(call, wanted.dtype)
    return [site.cast(site.call(operator.getitem, call, index), value.dtype) for index, value in enumerate(wanted)]


def _refusal(node: Node, reason: str) -> ArmPassError:
    origin, name = origin_of(node), getattr(node.target, "__name__", node.target)
    subject = origin if str(name).partition(".")[0] == origin.operator else f"{origin} needs {name}, which"
    return ArmPassError(
        f"{subject} cannot run on the CPU: {reason}. Express it with other operators, or move it out of the model."
    )
