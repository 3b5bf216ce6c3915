"""The scales that a model brings along from PT2E quantization."""

import math

from torch.fx import Node

from arm_passes.ir.arguments import float_arg, int_arg
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, source_of
from arm_passes.quantize.structure import weight_axis

FAKE_QUANTIZE = aten.fake_quantize_per_tensor_affine.default
_STAY_ON_GRID = {
    *(aten.reshape.default, aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.flip.default),
    *(aten.clamp.default, aten.max_pool2d.default, aten.amax.default, aten.amin.default),
    *(aten.index_select.default, aten.gather.default),
}


def given_bits(node: Node) -> int:
    return 8 if int_arg(node, 4) - int_arg(node, 3) < 256 else 16


def given_span(node: Node) -> tuple[float, float]:
    scale, zero_point = float_arg(node, 1), int_arg(node, 2)
    return scale * (int_arg(node, 3) - zero_point), scale * (int_arg(node, 4) - zero_point)


def given_encoding(node: Node, bits: int) -> Encoding:
    """The node's own grid, or its span at another width. Unsigned grids are moved into the signed range."""
    if bits != given_bits(node):
        return Encoding.covering(*given_span(node), bits)
    scale, zero_point, qmin, qmax = float_arg(node, 1), int_arg(node, 2), int_arg(node, 3), int_arg(node, 4)
    if bits == 8:
        return Encoding(8, scale, zero_point - (qmin + 128 if qmax > 127 else 0))
    fits = max(zero_point - qmin - 1, qmax - zero_point) < 32768
    return Encoding(16, scale) if fits else Encoding.covering(*given_span(node), 16)


def given_source(node: Node) -> Node | None:
    """The quantization whose grid the value is on, having at most been moved or clamped since."""
    bounds = -math.inf, math.inf
    while node.target in _STAY_ON_GRID:
        if node.target is aten.clamp.default:
            bounds = max(bounds[0], float_arg(node, 1, -math.inf)), min(bounds[1], float_arg(node, 2, math.inf))
        node = source_of(node)
    return node if node.target is FAKE_QUANTIZE and bounds[0] <= 0 <= bounds[1] else None


def is_left_in_float(node: Node) -> bool:
    """A product whose weights and input the model's quantizer both skipped."""
    return weight_axis(node) is not None and Meta(node).weight_scales is None and given_source(source_of(node)) is None
