"""The multiply-accumulates that a model itself asks for."""

import math
from collections.abc import Collection

from torch.fx import GraphModule, Node

from arm_passes.ir.graph import bodies_of
from arm_passes.ir.nodes import origin_of, shape_of, size_of
from arm_passes.ir.operators import Conv, Linear, Matmul
from arm_passes.ir.origin import Origin


def products_in(module: GraphModule, origins: Collection[Origin]) -> int:
    """The multiply-accumulates of the convolutions and matrix products that stand for these operators."""
    own = sum(count for node in module.graph.nodes if (count := _products(node)) and origin_of(node) in origins)
    return own + sum(products_in(body, origins) for body in bodies_of(module))


def _products(node: Node) -> int:
    if conv := Conv.match(node):
        return size_of(conv.x if conv.transposed else node) * math.prod(shape_of(conv.weight)[1:])
    product = Linear.match(node) or Matmul.match(node)
    return size_of(node) * shape_of(product.x)[-1] if product else 0
