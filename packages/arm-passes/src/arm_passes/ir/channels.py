"""A guess, before layouts are assigned, at which axis of a value will be innermost in memory."""

import math

from torch.fx import Node

from arm_passes.ir.arguments import ints_arg
from arm_passes.ir.nodes import aten, is_tensor, shape_of, variable_inputs

_IMAGE_OPERATORS = (
    aten.convolution.default,
    aten.avg_pool2d.default,
    aten.max_pool2d.default,
    aten.upsample_nearest2d.default,
    aten.upsample_bilinear2d.default,
)
_LAST_AXIS_OPERATORS = (aten.linear.default, aten.bmm.default, aten.layer_norm.default, aten.rms_norm.default)
_FURTHEST = 12


def channel_axis(node: Node, reach: int = _FURTHEST) -> int:
    """Follows the value back to the operator that fixed its layout."""
    shape, sources = shape_of(node), variable_inputs(node)
    last = len(shape) - 1
    if node.target in _IMAGE_OPERATORS:
        return 1
    if node.target in _LAST_AXIS_OPERATORS:
        return last
    source = next((s for s in sources if is_tensor(s) and shape_of(s)), None)
    if source is None or not reach:
        return 1 if len(shape) == 4 and any(user.target in _IMAGE_OPERATORS for user in node.users) else last
    axis, before = channel_axis(source, reach - 1), shape_of(source)
    if node.target is aten.permute.default:
        return ints_arg(node, 1).index(axis)
    if node.target is aten.reshape.default:
        inner = math.prod(before[axis + 1 :])
        return next((i for i in range(last) if shape[i] > 1 and math.prod(shape[i + 1 :]) == inner), last)
    return axis if len(before) == len(shape) else last
