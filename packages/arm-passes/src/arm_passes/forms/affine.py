"""Scales and shifts by channel: folded into the products that read them, or else one depthwise convolution."""

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.pointwise import HUGE
from arm_passes.ir.arguments import node_arg
from arm_passes.ir.channels import channel_axis
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, constant_of, is_float, shape_of, sole_user, source_of


class FuseChannelAffinePass(FormPass):
    """`x * gains + offsets`, or either half, becomes `addcmul(offsets, x, gains)`."""

    target_ops = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        position = int(constant_of(node.args[0]) is not None)
        x, constant = node_arg(node, position), constant_of(node.args[1 - position])
        if constant is None or not is_float(node) or not shape_of(x) or shape_of(x) != shape_of(node):
            return None
        axis = channel_axis(x)
        shape = [extent if i == axis else 1 for i, extent in enumerate(shape_of(x))]
        chained = x.target is aten.addcmul.default and sole_user(x) is node and list(shape_of(node_arg(x, 2))) == shape
        along = [1] * (len(shape) - constant.dim()) + list(constant.shape) == shape and constant.numel() > 1
        if not (along or (chained and constant.numel() == 1)) or not constant.abs().max() < HUGE:
            return None
        gains, offsets = _parts(x) if chained else (torch.ones(shape), torch.zeros(shape))
        if node.target is aten.mul.Tensor:
            gains, offsets = gains * constant, offsets * constant
        elif node.target is aten.add.Tensor:
            offsets = offsets + constant
        else:
            gains, offsets = (-gains, constant - offsets) if position else (gains, offsets - constant)
        source = node_arg(x, 1) if chained else x
        return make.keep(aten.addcmul.default, make.constant(offsets), source, make.constant(gains))


class FoldAffineForwardPass(FormPass):
    """A scale and shift that only linear layers read, as after a pre-norm block's layer norm, joins their weights."""

    target_ops = (aten.linear.default,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        x, weight, bias = source_of(node), constant_of(node.args[1]), constant_of(node.args[2])
        if x.target is not aten.addcmul.default or weight is None or (bias is None and node.args[2] is not None):
            return None
        gains, offsets = _parts(x)
        if gains.shape[-1] == 1 or any(
            u.target is not node.target or Meta(u).weight_scales is not None for u in x.users
        ):
            return None
        shifted = weight @ offsets.flatten() + (0 if bias is None else bias)
        return make.keep(
            aten.linear.default, x.args[1], make.constant(weight * gains.flatten()), make.constant(shifted)
        )


def _parts(affine: Node) -> tuple[Tensor, Tensor]:
    gains, offsets = constant_of(affine.args[2]), constant_of(affine.args[0])
    assert gains is not None and offsets is not None
    return gains, offsets
