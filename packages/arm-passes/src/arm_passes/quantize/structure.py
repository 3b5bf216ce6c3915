"""What the graph's shape alone says about how its values can be encoded."""

from torch.fx import Node

from arm_passes.ir.encoding import Role
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import constant_of, is_float, size_of, sole_user
from arm_passes.ir.operators import Clamp, FakeQuantize, Layer
from arm_passes.ir.pointwise import Pointwise

_FEW_UNITS = 512


def passes_on(node: Node) -> bool:
    """Whether the call's float operands can have its result's encoding."""
    return Meta(node).role in (Role.MOVES, Role.SELECTS) and is_float(node)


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


def work_of(node: Node) -> int:
    """Roughly the multiply-accumulates that the NPU could do in the time that the node takes."""
    weight = constant_of(layer.weight) if (layer := Layer.match(node)) else None
    depth = weight.numel() // len(weight) if weight is not None else 0
    return size_of(node) * max(depth, 64) if is_float(node) else 0
