"""Recognizes the pointwise chains that round a linear function of their operand to a whole number."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, cast

from torch import Tensor

from arm_passes.ir.nodes import Operator, aten
from arm_passes.ir.pointwise import Earlier, Expression

Mode: TypeAlias = Literal["floor", "ceil", "trunc", "round"]

LINEAR = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
"""With a number, that is; and a division only by one."""
_REMAINDERS: dict[Operator, Mode] = {aten.remainder.Scalar: "floor", aten.fmod.Scalar: "trunc"}
_ROUNDINGS: dict[Operator, Mode] = {
    aten.floor.default: "floor",
    aten.ceil.default: "ceil",
    aten.trunc.default: "trunc",
    aten.round.default: "round",
}
JUMPS = {*_ROUNDINGS, *_REMAINDERS, aten.div.Scalar_mode}


@dataclass(frozen=True)
class Staircase:
    """A function that rounds a linear function of its operand.

    `rounding(gain * x + offset)` or, with a `modulus`, that times what the rounding leaves over.
    """

    gain: float
    offset: float
    rounding: Mode
    modulus: float | None = None

    @staticmethod
    def of(expression: Expression) -> "Staircase | None":
        *before, (jump, (_, *numbers), keywords) = expression.steps
        if jump not in JUMPS or 0 in numbers:
            return None
        gain, offset = 1.0, 0.0
        for position, (op, args, _) in enumerate(before):
            constants = [arg.item() for arg in args if isinstance(arg, Tensor)]
            is_first = isinstance(args[0], Earlier)
            if op not in LINEAR or len(constants) != 1 or args[not is_first] != Earlier(position):
                return None
            if op in (aten.add.Tensor, aten.sub.Tensor):
                sign = 1 if op is aten.add.Tensor else -1
                gain, offset = (
                    (gain, offset + sign * constants[0]) if is_first else (sign * gain, constants[0] + sign * offset)
                )
            elif op is aten.mul.Tensor or (is_first and constants[0]):
                factor = constants[0] if op is aten.mul.Tensor else 1 / constants[0]
                gain, offset = gain * factor, offset * factor
            else:
                return None
        divisor = cast(float, numbers[0]) if numbers else 1.0
        rounding = _ROUNDINGS.get(jump) or _REMAINDERS.get(jump) or cast(Mode, keywords["rounding_mode"])
        return Staircase(gain / divisor, offset / divisor, rounding, divisor if jump in _REMAINDERS else None)
