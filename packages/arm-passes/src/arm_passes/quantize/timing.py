"""A rough time for each operator, in multiply-accumulates. It only ranks choices."""

from torch.fx import Node

from arm_passes.ir.nodes import data_of, is_float, shape_of, size_of
from arm_passes.ir.operators import Conv, Layer, Matmul
from arm_passes.quantize.structure import weight_axis
from tosa_spec import Device

PER_ELEMENT = 64
_PASSES_FOR_BYTES = 8
_LEAST_ROWS = 32  # with fewer, a layer waits for its weights, even if they are in fast memory


def time_of(node: Node, device: Device, width: int = 1) -> float:
    """With operands of `width` bytes, if it multiplies."""
    if weight_axis(node) is not None:
        layer, prices = Layer.of(node), device.prices
        weight = data_of(layer.weight)
        # A depthwise layer gives the MAC array one channel of those that it reads at once.
        is_depthwise = isinstance(layer, Conv) and layer.groups > 1 == weight.shape[1]
        rows = size_of(node) / len(weight) * width * (device.mac_depth if is_depthwise else 1)
        return weight.numel() * max(rows, _LEAST_ROWS, prices.weight_byte * prices.macs_per_cycle)
    if (matmul := Matmul.match(node)) and is_float(node):
        products = size_of(node) * shape_of(matmul.x)[-1]
        if not device.has_runtime_weights:
            return products * (width if device.has_native_matmul else PER_ELEMENT * (2 * width - 1))
        # A weight is mostly two terms. Sixteen bits take three products, and passes to split and to join the bytes.
        passes = (width - 1) * _PASSES_FOR_BYTES * PER_ELEMENT * (size_of(node) + sum(map(size_of, matmul.data)))
        return 2 * products * (2 * width - 1) + passes
    return size_of(node) * PER_ELEMENT if is_float(node) and node.op == "call_function" else 0
