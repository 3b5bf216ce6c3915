"""Kernels that compute each element from those at its own position."""

import math
from functools import partial

import numpy as np

from exir_firmware.plain.kernels.formula import MAXIMUM, MINIMUM, PRODUCT, Formula, common_type
from exir_firmware.plain.kernels.kernel import Binding, Kernel, Unsupported
from exir_firmware.plain.numbers import limits
from exir_firmware.plain.views import View
from exir_schema import ScalarType

_LIBM = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 sin sinh sqrt tan tanh"
_POWER = Formula("pow{f}(a, b)", "integer_power(a, b)")
_FMOD = Formula("fmod{f}(a, b)", "({u})a - ({u})truncated_quotient(a, b) * ({u})b", divides_by_b=True)
_QUOTIENTS = {
    None: Formula("a / b"),
    "trunc": Formula("trunc{f}(a / b)", "truncated_quotient(a, b)", divides_by_b=True),
    "floor": Formula("floored_ratio{f}(a, b)", "floored_quotient(a, b)", divides_by_b=True),
}
# The operands are named in the order of the kernel's arguments, and converted to the result's type.
_FORMULAS = {
    **{f"{name}.out": Formula(name + "{f}(a)") for name in _LIBM.split()},
    **{f"{name}.out": Formula(name + "{f}(a)", "a") for name in ("ceil", "floor", "trunc")},
    "round.out": Formula("rint{f}(a)", "a"),
    "abs.out": Formula("fabs{f}(a)", "a < 0 ? 0 - ({u})a : ({u})a"),
    "neg.out": Formula("-a", "0 - ({u})a"),
    "sign.out": Formula("(a > 0) - (a < 0)"),
    "reciprocal.out": Formula("1 / a"),
    "rsqrt.out": Formula("1 / sqrt{f}(a)"),
    "sigmoid.out": Formula("1 / (1 + exp{f}(-a))"),
    "leaky_relu.out": Formula("a > 0 ? a : a * b"),
    "elu.out": Formula("a > 0 ? a * c : expm1{f}(a * d) * (b * c)"),
    "add.out": Formula("a + c * b", "({u})a + ({u})c * ({u})b"),
    "sub.out": Formula("a - c * b", "({u})a - ({u})c * ({u})b"),
    "mul.out": PRODUCT,
    "div.out": _QUOTIENTS[None],
    "fmod.Scalar_out": _FMOD,
    "fmod.Tensor_out": _FMOD,
    "remainder.Tensor_out": Formula(
        "floored_rest{f}(a, b)", "({u})a - ({u})floored_quotient(a, b) * ({u})b", divides_by_b=True
    ),
    "pow.Scalar_out": _POWER,
    "pow.Tensor_Tensor_out": _POWER,
    "atan2.out": Formula("atan2{f}(a, b)"),
    "maximum.out": MAXIMUM,
    "minimum.out": MINIMUM,
    "bitwise_and.Tensor_out": Formula("a & b"),
    "bitwise_or.Tensor_out": Formula("a | b"),
    "bitwise_xor.Tensor_out": Formula("a ^ b"),
    "bitwise_left_shift.Tensor_out": Formula("({u})b < {bits} ? ({u})a << b : 0"),
    "bitwise_right_shift.Tensor_out": Formula("({u})b < {bits} ? a >> b : -(a < 0)"),
}
_LOGIC = {"and": "a && b", "or": "a || b", "xor": "a != b", "not": "!a"}
_COMPARISONS = {"eq": "a == b", "ne": "a != b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"}
_CLAMP = Formula("a < low ? low : a > high ? high : a")
_GELUS = {
    "none": Formula("a / 2 * (1 + erf{f}(a * root_half))"),
    "tanh": Formula("a / 2 * (1 + tanh{f}(root_two_by_pi * (a + cubic * a * a * a)))"),
}


def _apply(formula: Formula, dtype: ScalarType | None, *arguments: View | float) -> list[Kernel]:
    *operands, out = arguments
    assert isinstance(out, View)
    return [formula.into(out, dtype, **dict(zip("abcd", operands, strict=False)))]


def _compare(formula: Formula, x: View, y: View, out: View) -> list[Kernel]:
    return [formula.into(out, common_type(x, y), a=x, b=y)]


def _invert(x: View, out: View) -> list[Kernel]:
    return [Formula("!a" if out.dtype is ScalarType.BOOL else "~a").into(out, a=x)]


def _power(x: View, exponent: float, out: View) -> list[Kernel]:
    """As in PyTorch, a square and a root do without `pow`."""
    formula = PRODUCT if exponent == 2 else _FORMULAS["sqrt.out"] if exponent == 0.5 else _POWER
    return [formula.into(out, a=x, b=x if exponent == 2 else exponent)]


def _clamp(x: View, low: float | None, high: float | None, out: View) -> list[Kernel]:
    lowest, highest = limits(out.dtype)
    low, high = lowest if low is None else max(low, lowest), highest if high is None else min(high, highest)
    return [_CLAMP.into(out, a=x, low=min(low, high), high=high)]


def _logit(x: View, eps: float | None, out: View) -> list[Kernel]:
    low, high = limits(out.dtype) if eps is None or eps < 0 else (eps, 1 - np.dtype(out.dtype.dtype_name).type(eps))
    return [_CLAMP.into(out, a=x, low=low, high=high), Formula("log{f}(a / (1 - a))").into(out, a=out)]


def _gelu(x: View, approximation: str, out: View) -> list[Kernel]:
    numbers = {"root_half": math.sqrt(0.5), "root_two_by_pi": math.sqrt(2 / math.pi), "cubic": 0.044715}
    return [_GELUS[approximation].into(out, a=x, **numbers)]


def _quantize(x: View, scale: float, zero_point: int, low: int, high: int, _dtype: int, out: View) -> list[Kernel]:
    if out.dtype.itemsize > 2:
        raise Unsupported("to 32 bits")
    factor = float(np.float32(1) / np.float32(scale))
    return [Kernel("quantize", x=x, out=out, factor=factor, zero_point=zero_point, low=low, high=high)]


def _dequantize(x: View, scale: float, zero_point: int, *rest: View) -> list[Kernel]:
    return [Kernel("dequantize", x=x, out=rest[-1], scale=scale, zero_point=zero_point)]


KERNELS: dict[str, Binding] = {
    **{name: partial(_apply, formula, None) for name, formula in _FORMULAS.items()},
    **{f"logical_{name}.out": partial(_apply, Formula(text), ScalarType.BOOL) for name, text in _LOGIC.items()},
    **{f"{name}.Tensor_out": partial(_compare, Formula(text)) for name, text in _COMPARISONS.items()},
    "isnan.out": lambda x, out: [Formula("a != a", "0").into(out, x.dtype, a=x)],
    "isinf.out": lambda x, out: [Formula("a == INFINITY || a == -INFINITY", "0").into(out, x.dtype, a=x)],
    "bitwise_not.out": _invert,
    "div.out_mode": lambda x, y, mode, out: [_QUOTIENTS[mode].into(out, a=x, b=y)],
    "pow.Tensor_Scalar_out": _power,
    "clamp.out": _clamp,
    "logit.out": _logit,
    "gelu.out": _gelu,
    "where.self_out": lambda condition, x, y, out: [Kernel("where", condition=condition, x=x, y=y, out=out)],
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
}
