"""A layer norm's mean, taken out of the weights before it."""

from dataclasses import replace

from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, rank_of, shape_of, sole_user, target_of
from arm_passes.ir.operators import Conv, Layer, Norm, Permute, Reshape


class CentreWeightsPass(FormPass):
    """If each weight's mean over the outputs is zero, so is that of the layer's result, and an RMS norm suffices."""

    target_ops = (aten.layer_norm.default,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        norm, moves = Norm.of(node), list[Node]()
        x, axis = norm.x, rank_of(node) - 1
        while sole_user(x) and (move := Reshape.match(x) or Permute.match(x)):
            if (earlier := move.axis_before(axis)) is None:
                return None
            moves.append(x)
            x, axis = move.x, earlier
        layer = Layer.match(x)
        if layer is None or layer.constants is None or layer.weight_scales is not None or layer.axis != axis:
            return None
        if not sole_user(x) or not self.allowed_to_transform(x.meta) or Meta(x).is_kept:
            return None
        if isinstance(layer, Conv) and (layer.transposed or layer.groups != 1):
            return None
        weight, bias = (None if each is None else make.constant(each - each.mean(0)) for each in layer.constants)
        assert weight is not None
        make.credit(x)
        centred = make.keep_call(replace(layer, weight=weight, bias=bias))
        for step in reversed(moves):
            centred = make.keep(target_of(step), centred, *step.args[1:])
        make.credit(node)
        return make.keep(aten.rms_norm.default, centred, [shape_of(node)[-1]], None, norm.epsilon)
