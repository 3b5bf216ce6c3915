"""The multiply-accumulates that a model itself asks for."""

import math
from collections.abc import Collection

import torch
from torch.fx import GraphModule, Node

from arm_passes import Origin, origin_of
from arm_passes.program import bodies_of, value_of

aten = torch.ops.aten


def products_in(module: GraphModule, origins: Collection[Origin]) -> int:
    """Those of the canonical graph's convolutions and matrix products that stand for these operators."""
    own = sum(count for node in module.graph.nodes if (count := _products(node)) and origin_of(node) in origins)
    return own + sum(products_in(body, origins) for body in bodies_of(module))


def _products(node: Node) -> int:
    if node.target not in (aten.convolution.default, aten.linear.default, aten.bmm.default):
        return 0
    x, weight = (value_of(operand).shape for operand in node.args[:2] if isinstance(operand, Node))
    if node.target is not aten.convolution.default:
        return math.prod(value_of(node).shape) * x[-1]
    is_transposed = node.args[6]
    return math.prod(x if is_transposed else value_of(node).shape) * math.prod(weight[1:])
