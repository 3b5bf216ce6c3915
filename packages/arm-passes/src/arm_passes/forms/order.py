"""Forms that keep an order or a whole number from being blurred."""

from dataclasses import replace

import torch
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.pointwise import FusePointwisePass
from arm_passes.ir.graph import reachable
from arm_passes.ir.nodes import aten, constant_of, dtype_of, is_float, scalar_of, shape_of, size_of, source_of
from arm_passes.ir.operators import ArgMax, Binary, Cast, Nearest, Quotient, Resize, Softmax
from arm_passes.ir.staircase import JUMPS, LINEAR

_RISING = {aten.sigmoid.default, aten.tanh.default, aten.exp.default}
_LEAST_GROWTH = 16


class RankLogitsPass(FormPass):
    """An argmax skips a rising function, whose flat ends would turn the largest values into a tie."""

    _passes_required_after = frozenset({FusePointwisePass})
    target_ops = ArgMax.targets

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        call = ArgMax.of(node)
        x = call.x
        while x.target in _RISING or ((softmax := Softmax.match(x)) and softmax.axis == call.axis):
            x = source_of(x)
        return None if x is call.x else make.keep(call.target, x, *node.args[1:])


class RankBeforeResizePass(FormPass):
    """An argmax over the channels of an enlarged image does what it can at the small size."""

    target_ops = ArgMax.targets

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        call = ArgMax.of(node)
        resize = Resize.match(call.x)
        if resize is None or call.axis != 1 or not is_float(call.x) or not _only_feeds(call.x, node):
            return None
        (batch, _, height, width), factor = shape_of(resize.x), resize.factor
        is_copied, small = isinstance(resize, Nearest) and factor, resize.x
        if not is_copied and (self.device.has_native_argmax or size_of(call.x) < _LEAST_GROWTH * size_of(small)):
            return None
        if not self.device.has_native_argmax:
            # This NPU ranks 8-bit values. With each pixel's best at zero, those are spent on the few that come close.
            small = make(aten.sub.Tensor, small, make(aten.amax.default, small, [1], True))
        if is_copied and factor:
            labels = make.reshape(make.keep_call(replace(call, x=small)), [batch * height, 1, width, 1])
            return make.reshape(make.expand(labels, [batch * height, factor, width, factor]), shape_of(node))
        make.credit(call.x)
        enlarged = make.keep_call(replace(resize, x=small))
        make.credit(node)
        return make.keep_call(replace(call, x=enlarged))


def _only_feeds(value: Node, node: Node) -> bool:
    """A softmax that was skipped is still a user, but has none of its own."""
    return all(user is node or (user.op != "output" and not user.users) for user in value.users)


class TruncateBeforeCastPass(FormPass):
    """A scaled value is truncated in the same step, so that the CPU is handed a whole number to convert."""

    _passes_required_after = frozenset({FusePointwisePass})
    target_ops = Cast.targets

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        x, dtype = source_of(node), dtype_of(node)
        is_scaled = x.target in LINEAR and scalar_of(Binary.of(x).y) is not None
        if not (is_float(x) and is_scaled) or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
            return None
        return make.cast(make.keep(aten.trunc.default, x), dtype)


class DivisionToProductPass(FormPass):
    """A division by a constant is a product after all, unless it is part of an exact rounding."""

    _passes_required_after = frozenset({FusePointwisePass})
    target_ops = Quotient.targets

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        x, divisor = Quotient.of(node).data
        if constant_of(divisor) is None or (scalar_of(divisor) is not None and _is_rounded(node)):
            return None
        return make(aten.mul.Tensor, x, make(aten.reciprocal.default, divisor))


def _is_rounded(node: Node) -> bool:
    scaled = reachable([node], lambda each: (user for user in each.users if user.target in LINEAR))
    return any(user.target in JUMPS for value in scaled for user in value.users)
