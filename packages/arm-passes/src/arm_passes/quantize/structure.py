"""What the graph's shape alone says about how its values can be encoded."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch.fx import GraphModule, Node

from arm_passes.lowering.arguments import is_float, shape_of, sole_user
from arm_passes.lowering.rule import Role, Rule
from arm_passes.program import Operator, bodies_of, constant_of

aten = torch.ops.aten


def all_nodes(module: GraphModule) -> Iterator[Node]:
    """A graph's nodes in order, then those of its bodies."""
    yield from module.graph.nodes
    for body in bodies_of(module):
        yield from all_nodes(body)


def role_of(node: Node, rules: Mapping[Operator, Rule]) -> Role | None:
    found = rules.get(node.target) if callable(node.target) else None
    return None if found is None else found.role


def keeper_of(node: Node, rules: Mapping[Operator, Rule]) -> Node | None:
    """The only user, if it passes elements on unchanged. The value is then made in that user's encoding at once."""
    user = sole_user(node)
    if node.target is aten.fake_quantize_per_tensor_affine.default:  # it has an encoding of its own
        return None
    keeps = user is not None and role_of(user, rules) in (Role.MOVES, Role.SELECTS) and is_float(user)
    return user if keeps else None


def weight_axis(node: Node) -> int | None:
    """For a product with constant weights, the axis of both its input's and its result's channels."""
    if node.target is aten.convolution.default and constant_of(node.args[1]) is not None:
        return 1
    return len(shape_of(node)) - 1 if node.target is aten.linear.default else None


def product_axis(node: Node) -> int | None:
    """The axis along which a product with constant weights reads the value."""
    return next((axis for user in node.users if (axis := weight_axis(user)) is not None), None)


def work_of(node: Node) -> int:
    """Roughly the multiply-accumulates that the NPU could do in the time that the node takes."""
    weight = constant_of(node.args[1]) if weight_axis(node) is not None else None
    depth = weight.numel() // len(weight) if weight is not None else 0
    return math.prod(shape_of(node)) * max(depth, 64) if is_float(node) else 0
