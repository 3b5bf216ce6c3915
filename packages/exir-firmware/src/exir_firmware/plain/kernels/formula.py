"""C expressions that are applied to each element, and the few that several families of kernels use."""

import re
from typing import NamedTuple

from exir_firmware.plain.kernels.kernel import Kernel
from exir_firmware.plain.numbers import ELEMENT_TYPES, HALF_TYPES, is_float, sum_type, working_bits
from exir_firmware.plain.views import View
from exir_schema import ScalarType


class Formula(NamedTuple):
    """A C expression in its operands' names, and another for integers and truth values if they need one.

    `{f}` ends the name of a function of floats, `{u}` is the unsigned type of the integers, and `{bits}` its width.
    """

    on_floats: str
    on_integers: str | None = None
    divides_by_b: bool = False

    def into(self, out: View, dtype: ScalarType | None = None, /, **operands: View | float) -> Kernel:
        """Converts the operands to `dtype`, by default that of `out`, and broadcasts them to it.

        It goes through `out` in row-major order, and reads each element's operands before it writes that element.
        """
        dtype = out.dtype if dtype is None else dtype
        text = self.on_floats if is_float(dtype) else self.on_integers or self.on_floats
        text = text.format(f="f" * (dtype is ScalarType.FLOAT), u=sum_type(dtype), bits=working_bits(dtype))
        used = {name: operand for name, operand in operands.items() if name in re.findall(r"\w+", text)}
        return Kernel(
            "formula",
            formula=text,
            out=out,
            dtype=dtype,
            tensors={name: operand for name, operand in used.items() if isinstance(operand, View)},
            numbers={name: operand for name, operand in used.items() if not isinstance(operand, View)},
            checks_b=self.divides_by_b and not is_float(dtype),
        )


SAME = Formula("a")
SUM = Formula("a + b", "({u})a + ({u})b")
PRODUCT = Formula("a * b", "({u})a * ({u})b")
MAXIMUM = Formula("a > b || a != a ? a : b", "a > b ? a : b")
MINIMUM = Formula("a < b || a != a ? a : b", "a < b ? a : b")


def copy(x: View | float, out: View) -> Kernel:
    """Copies `x`, broadcast to the shape of `out` and converted to its type."""
    if isinstance(x, View) and x.dtype == out.dtype and out.count and (nest := out.loops_with([x])).run_length:
        return Kernel("copy_runs", nest=nest.over_runs(), run_size=nest.run_length * out.dtype.itemsize)
    return SAME.into(out, ScalarType.FLOAT if out.dtype in HALF_TYPES else None, a=x)


def common_type(x: View, y: View) -> ScalarType:
    """The type in which PyTorch compares them. One without axes counts only if its kind of number is higher."""
    if bool(x.shape) != bool(y.shape):
        tensor, scalar = (x.dtype, y.dtype) if x.shape else (y.dtype, x.dtype)
        return scalar if _kind(scalar) > _kind(tensor) else tensor
    if {x.dtype, y.dtype} == {ScalarType.BYTE, ScalarType.CHAR}:
        return ScalarType.SHORT
    return max(x.dtype, y.dtype, key=ELEMENT_TYPES.index)


def _kind(dtype: ScalarType) -> int:
    return (dtype is not ScalarType.BOOL) + is_float(dtype)
