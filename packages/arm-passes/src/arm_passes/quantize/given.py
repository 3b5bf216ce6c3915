"""The scales that a model brings along from PT2E quantization."""

import torch
from torch.fx import Node

from arm_passes.lowering.arguments import float_arg, int_arg
from arm_passes.quantize.encoding import Encoding
from arm_passes.quantize.structure import weight_axis

FAKE_QUANTIZE = torch.ops.aten.fake_quantize_per_tensor_affine.default


def given_bits(node: Node) -> int:
    return 8 if int_arg(node, 4) - int_arg(node, 3) < 256 else 16


def given_span(node: Node) -> tuple[float, float]:
    scale, zero_point = float_arg(node, 1), int_arg(node, 2)
    return scale * (int_arg(node, 3) - zero_point), scale * (int_arg(node, 4) - zero_point)


def given_encoding(node: Node, bits: int) -> Encoding | None:
    """The node's own grid, if it has one of that width. Unsigned grids are moved into the signed range."""
    if node.target is not FAKE_QUANTIZE or bits != given_bits(node):
        return None
    scale, zero_point, qmin, qmax = float_arg(node, 1), int_arg(node, 2), int_arg(node, 3), int_arg(node, 4)
    if bits == 8:
        return Encoding(8, scale, zero_point - (qmin + 128 if qmax > 127 else 0))
    fits = max(zero_point - qmin - 1, qmax - zero_point) < 32768
    return Encoding(16, scale) if fits else Encoding.covering(*given_span(node), 16)


def is_left_in_float(node: Node) -> bool:
    """A product whose weights and input the model's quantizer both skipped."""
    return (
        weight_axis(node) is not None
        and "weight_scales" not in node.meta
        and getattr(node.args[0], "target", None) is not FAKE_QUANTIZE
    )
