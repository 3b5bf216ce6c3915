"""Lowers the angle of a point without comparisons, which the U55 lacks."""

import math

import numpy as np
from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.operators import Angle
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.extended import tabulate_ratio
from arm_passes.lowering.fixed_point import encode, to_int32
from arm_passes.lowering.operands import Operand, Quantized, Refused
from arm_passes.lowering.rule import lowers
from tosa_spec import DType, Op, Value

_HALF_TURN = 1 << 14
_RADIANS = Encoding(16, math.pi / _HALF_TURN)
_STEP = 1 << 14  # in 32 bits, so that a zero is far below the least other value


@lowers(*Angle.targets)
def angle(lowering: Lowering, node: Node) -> Operand:
    """The magnitudes give an angle in the first quadrant, and the signs mirror it. No step needs a calibrated range."""
    if not lowering.quantizing:
        raise Refused("a float angle must be expanded first")
    emit, operands = lowering.emit, [lowering.quantized(source, 16) for source in Angle.of(node).data]
    up, across = (to_int32(emit, x, _STEP) for x in operands)
    height, width = (
        Quantized(emit.op(Op.ABS, steps), Encoding(32, x.encoding.scale / _STEP))
        for steps, x in zip((up, across), operands, strict=True)
    )

    def sign(steps: Value) -> Value:
        """That of zero is one."""
        return emit.binary(Op.MAXIMUM, emit.binary(Op.MINIMUM, emit.binary(Op.ADD, steps, 1), 1), -1)

    acute = emit.rescale(tabulate_ratio(emit, height, width, np.arctan, _RADIANS).value, 1.0, DType.INT32)
    acute = emit.mul(acute, emit.binary(Op.MINIMUM, height.value, 1))  # the origin has no angle
    from_upright = emit.mul(emit.binary(Op.SUB, acute, _HALF_TURN // 2), sign(across))
    turned = emit.mul(emit.binary(Op.ADD, from_upright, _HALF_TURN // 2), sign(up))
    return encode(emit, turned, _RADIANS.scale, _RADIANS)
