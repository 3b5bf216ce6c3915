"""Scales and shifts by channel: folded into the linear layers that read them, or else one depthwise convolution."""

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.channel_order import SplitProductsPass
from arm_passes.forms.pointwise import FusePointwisePass
from arm_passes.ir.channels import channel_axis
from arm_passes.ir.encoding import HUGE
from arm_passes.ir.nodes import aten, constant_of, data_of, is_float, shape_of, sole_user, variable_inputs
from arm_passes.ir.operators import Arithmetic, Cat, ChannelAffine, Linear, Mover

# Standardized readings are taken to reach the first. An 8-bit range may span the second, of the quietest channel.
_CREST, _MOST_DEVIATIONS = 3.0, 12.0


class FoldAffineForwardPass(FormPass):
    """A scale and shift that only linear layers read, as after a pre-norm block's layer norm, joins their weights."""

    _passes_required_after = frozenset({SplitProductsPass})
    target_ops = (aten.linear.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        layer = Linear.of(node)
        if (affine := ChannelAffine.match(layer.x)) is None or layer.constants is None:
            return None
        (weight, bias), (gains, offsets), readers = layer.constants, _parts(affine), map(Linear.match, layer.x.users)
        if gains.shape[-1] == 1 or not all(reader and reader.weight_scales is None for reader in readers):
            return None
        if _standardizes_an_input(affine):
            return None
        weight, bias = weight * gains.flatten(), weight @ offsets.flatten() + (0 if bias is None else bias)
        return make.keep(layer.target, affine.x, make.constant(weight), make.constant(bias))


class FuseChannelAffinePass(FormPass):
    """`x * gains + offsets`, or either half, becomes `addcmul(offsets, x, gains)`."""

    _passes_required_after = frozenset({FoldAffineForwardPass, FusePointwisePass})
    target_ops = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        left, right = Arithmetic.of(node).data
        is_reversed = constant_of(left) is not None
        x, constant = (right, constant_of(left)) if is_reversed else (left, constant_of(right))
        if constant is None or not is_float(node) or not shape_of(x) or shape_of(x) != shape_of(node):
            return None
        axis = channel_axis(x)
        shape = [extent if i == axis else 1 for i, extent in enumerate(shape_of(x))]
        earlier = ChannelAffine.match(x)
        chained = earlier if earlier and sole_user(x) is node and list(shape_of(earlier.gains)) == shape else None
        along = [1] * (len(shape) - constant.dim()) + list(constant.shape) == shape and constant.numel() > 1
        if not (along or (chained and constant.numel() == 1)) or not constant.abs().max() < HUGE:
            return None
        gains, offsets = _parts(chained) if chained else (torch.ones(shape), torch.zeros(shape))
        if node.target is aten.mul.Tensor:
            gains, offsets = gains * constant, offsets * constant
        elif node.target is aten.add.Tensor:
            offsets = offsets + constant
        else:
            gains, offsets = (-gains, constant - offsets) if is_reversed else (gains, offsets - constant)
        source = chained.x if chained else x
        return make.keep(aten.addcmul.default, make.constant(offsets), source, make.constant(gains))


def _standardizes_an_input(affine: ChannelAffine) -> bool:
    """Whether the gains and offsets show readings of such different sizes that the layer's 8 bits would lose some."""
    source, (gains, offsets) = affine.x, _parts(affine)
    while source.target in Mover.targets | Cat.targets | Arithmetic.targets and variable_inputs(source):
        source = variable_inputs(source)[0]
    reach = ((offsets.abs() + _CREST) / gains.abs()).nan_to_num(0, 0).max()
    return source.op == "placeholder" and bool(reach * gains.abs().max() > _MOST_DEVIATIONS)


def _parts(affine: ChannelAffine) -> tuple[Tensor, Tensor]:
    return data_of(affine.gains), data_of(affine.offsets)
