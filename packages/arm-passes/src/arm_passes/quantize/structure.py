"""What the graph's shape alone says about how its values can be encoded."""

from collections.abc import Callable, Iterable

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import reachable
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import constant_of, is_float, size_of, sole_user
from arm_passes.ir.operators import ChannelAffine, Clamp, Conv, FakeQuantize, Layer
from arm_passes.ir.pointwise import Pointwise

_FEW_UNITS = 512
_OFFSET_RATIO = 32.0  # beside such an offset, what varies has only a few of 8 bits


def passes_on(node: Node) -> bool:
    """Whether the call's float operands can have its result's encoding."""
    return Meta(node).role in (Role.MOVES, Role.SELECTS) and is_float(node)


def only_moves(node: Node) -> bool:
    """Whether the call copies elements, and chooses none by its value."""
    return Meta(node).role is Role.MOVES


def users_through(values: Iterable[Node], carries: Callable[[Node], bool]) -> list[Node]:
    """The users of the values, and further those of each user that `carries` them on."""
    carried = reachable(values, lambda value: filter(carries, value.users))
    return list(dict.fromkeys(user for value in carried for user in value.users))


def range_donor(node: Node) -> Node | None:
    """The value's only user, if that passes it on. The value is then produced directly in that user's encoding."""
    user = sole_user(node)  # a PT2E quantization has an encoding of its own
    return user if user is not None and passes_on(user) and node.target not in FakeQuantize.targets else None


def can_wake(node: Node) -> bool:
    """Whether it is an activation of so few units that all may have stayed on its flat side by chance."""
    return node.target in Clamp.targets | Pointwise.targets and size_of(node) <= _FEW_UNITS


def weight_axis(node: Node) -> int | None:
    """For a layer with constant weights, the axis of both its input's and its result's channels."""
    layer = Layer.match(node)
    return layer.axis if layer and constant_of(layer.weight) is not None else None


def reader_axis(node: Node) -> int | None:
    """The axis along which a layer with constant weights reads the value."""
    return next((axis for user in node.users if (axis := weight_axis(user)) is not None), None)


def has_offsets(node: Node) -> bool:
    """Whether a layer, a function or a scale and shift adds to some channel a constant that dwarfs its gain."""
    if table := Pointwise.match(node):
        values = table.expression(np.linspace(-2, 2, 9))
        return bool(abs(values.mean()) > _OFFSET_RATIO * values.std() > 0)
    gains = offsets = None
    if (layer := Layer.match(node)) and layer.constants:
        weight, offsets = layer.constants
        is_transposed = isinstance(layer, Conv) and layer.transposed  # its first axis is that of the inputs
        gains = weight.flatten(1).norm(dim=1)
        gains = gains.max() if is_transposed else gains
    elif affine := ChannelAffine.match(node):
        gains, offsets = constant_of(affine.gains), constant_of(affine.offsets)
    return gains is not None and offsets is not None and bool((offsets.abs() > _OFFSET_RATIO * gains.abs()).any())


def work_of(node: Node) -> int:
    """Roughly the multiply-accumulates that the NPU could do in the time that the node takes."""
    weight = constant_of(layer.weight) if (layer := Layer.match(node)) else None
    depth = weight.numel() // len(weight) if weight is not None else 0
    return size_of(node) * max(depth, 64) if is_float(node) else 0
