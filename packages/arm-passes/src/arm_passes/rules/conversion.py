"""Changes of element type."""

import numpy as np
import torch
from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import aten, dtype_of, is_float, source_of
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.fixed_point import encode
from arm_passes.lowering.operands import Operand, Quantized, Refused
from arm_passes.lowering.rule import lowers
from arm_passes.rules.logic import truth_of
from tosa_spec import DType, Op


@lowers(aten._to_copy.default)
def cast(lowering: Lowering, node: Node) -> Operand:
    emit, source = lowering.emit, source_of(node)
    if dtype_of(node) == torch.bool:
        return truth_of(lowering, source)
    if is_float(source) and lowering.quantizing:
        raise Refused("a quantized value cannot be cast exactly")
    x = lowering.plain(source)
    if dtype_of(source) == torch.uint8:
        pixels = Quantized(emit.rescale(x, 1.0, DType.INT8, zero_out=-128, input_unsigned=True), Encoding(8, 1.0, -128))
        return pixels if lowering.quantizing else emit.binary(Op.ADD, emit.cast(pixels.value, DType.FP32), 128)
    if x.dtype is DType.BOOL and is_float(node):
        if not lowering.quantizing:
            return emit.op(Op.SELECT, x, *(emit.const(np.full([1] * len(x.shape), n), DType.FP32) for n in (1, 0)))
        x = emit.cast(x, DType.INT8)
    if lowering.quantizing:
        if x.dtype is DType.INT32:
            return encode(emit, x, 1.0, lowering.encoding(node))
        return Quantized(x, Encoding(x.dtype.bits, 1.0))
    if is_float(source) and not dtype_of(node).is_floating_point:  # CAST rounds to the nearest, and PyTorch toward zero
        x = emit.op(Op.SELECT, emit.binary(Op.GREATER, x, 0), emit.op(Op.FLOOR, x), emit.op(Op.CEIL, x))
    return emit.cast(x, lowering.setting.dtype_of(node))
