"""Kernels that work on each element by itself."""

import math
from collections.abc import Callable

import numpy as np

from ..dtypes import Array, DType
from ..enums import Op
from ..ir import Operator
from .kernel import Kernel, Step, data, extreme, number, require, require_fit, require_within, unbounded, widen

Function = Callable[..., Array]


def _exact(function: Function) -> Kernel:
    return lambda operator, checked: lambda *arrays: function(*map(widen, arrays))


def _in_double(function: Function) -> Kernel:
    return lambda operator, checked: lambda x: function(x.astype(np.float64))


def _overflowing(function: Function) -> Kernel:
    def kernel(operator: Operator, checked: bool) -> Step:
        if checked and not (dtype := operator.outputs[0].dtype).is_float:
            return lambda *arrays: require_fit(function(*map(unbounded, arrays)), dtype)
        return _exact(function)(operator, checked)

    return kernel


def _shifting(function: Function) -> Kernel:
    def kernel(operator: Operator, checked: bool) -> Step:
        bounds = (0, operator.inputs[0].dtype.bits - 1)
        shift = _shift_rounding if operator.attrs.get("round") else function
        return (lambda x, amount: shift(x, require_within(amount, bounds, "the shift"))) if checked else shift

    return kernel


def _shift_rounding(x: Array, amount: Array) -> Array:
    last_bit_out = (x >> np.maximum(amount - 1, 0)) & (amount > 0)
    return np.asarray((x >> amount) + last_bit_out)


def _shift_in_zeros(x: Array, amount: Array) -> Array:
    unsigned = f"u{x.itemsize}"
    return np.asarray(x.view(unsigned) >> amount.view(unsigned)).view(x.dtype)


def _leading_zeros(x: Array) -> Array:
    if x.itemsize == 8:
        high, low = (_leading_zeros(half.astype(np.int32)) for half in (x >> 32, x))
        return np.where(high == 32, 32 + low, high)
    return np.asarray(32 - np.frexp(x.view(np.uint32).astype(np.float64))[1])


def _divide(dividend: Array, divisor: Array) -> Array:
    require(divisor.all(), "division by zero")
    rounds_up = (dividend % divisor != 0) & ((dividend < 0) != (divisor < 0))
    return np.asarray(dividend // divisor + rounds_up)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _power(operator: Operator, checked: bool) -> Step:
    def step(base: Array, exponent: Array) -> Array:
        base, exponent = base.astype(np.float64), exponent.astype(np.float64)
        if checked:
            defined = np.isfinite(base) & np.isfinite(exponent) & ((base > 0) | ((base == 0) & (exponent > 0)))
            require(defined.all(), "operands must be finite, and the base positive or, to a positive power, zero")
        return np.asarray(base**exponent)

    return step


def _multiply(operator: Operator, checked: bool) -> Step:
    shift = number(operator, 2)
    if operator.inputs[0].dtype.is_float:
        return lambda a, b, _: widen(a) * widen(b)
    if operator.inputs[0].dtype is DType.INT64:
        return lambda a, b, _: a * b
    if not shift:
        return lambda a, b, _: np.multiply(a, b, dtype=np.int32)

    def step(a: Array, b: Array, _: Array) -> Array:
        # Halving last, since adding the half first can overflow 64 bits.
        product: Array = np.multiply(a, b, dtype=np.int64)
        product >>= shift - 1
        product += 1
        product >>= 1
        return require_fit(product, DType.INT32) if checked else product

    return step


def _negate(operator: Operator, checked: bool) -> Step:
    dtype, points = operator.inputs[0].dtype, number(operator, 1) + number(operator, 2)
    if dtype.is_float:
        return lambda x, *_: -widen(x)

    if dtype is DType.INT64:
        return _overflowing(lambda x, *_: -x)(operator, checked)

    def step(x: Array, *zero_points: Array) -> Array:
        result = points - x.astype(np.int64)
        return (require_fit(result, DType.INT32) if checked else result).clip(*dtype.bounds)

    return step


def _clamp(operator: Operator, checked: bool) -> Step:
    low, high = operator.number("min_val"), operator.number("max_val")
    dtype, larger = operator.inputs[0].dtype, extreme(operator)
    if not dtype.is_float:
        bounds = dtype.array([low, high])
        return lambda x: x.clip(*bounds)
    return lambda x: np.minimum(larger(widen(x), low), high)


def _table(operator: Operator, checked: bool) -> Step:
    table = data(operator, 1)
    if operator.inputs[0].dtype is DType.INT8:
        by_byte = np.roll(table, 128)
        return lambda x, _: by_byte.take(x.view(np.uint8))
    bases, slopes = table.astype(np.int32) << 7, np.diff(table.astype(np.int32))

    def interpolate(x: Array, _: Array) -> Array:
        index = ((x >> 7) + 256).astype(np.intp)
        slope = slopes.take(index)
        if checked:
            require_within(slope, DType.INT16.bounds, "the step between two entries")
        return np.asarray(bases.take(index) + slope * (x & 127))

    if checked or math.prod(operator.inputs[0].shape) < 2**16:
        return interpolate
    by_word = interpolate(np.arange(2**16, dtype=np.uint16).view(np.int16), table)
    return lambda x, _: by_word.take(x.view(np.uint16))


def _extremum(operator: Operator, checked: bool) -> Step:
    return _exact(extreme(operator))(operator, checked)


KERNELS: dict[Op, Kernel] = {
    Op.ABS: _overflowing(np.abs),
    Op.ADD: _overflowing(np.add),
    Op.SUB: _overflowing(np.subtract),
    Op.INTDIV: _overflowing(_divide),
    Op.MUL: _multiply,
    Op.NEGATE: _negate,
    Op.POW: _power,
    Op.MAXIMUM: _extremum,
    Op.MINIMUM: _extremum,
    Op.CLAMP: _clamp,
    Op.TABLE: _table,
    Op.ARITHMETIC_RIGHT_SHIFT: _shifting(np.right_shift),
    Op.LOGICAL_LEFT_SHIFT: _shifting(np.left_shift),
    Op.LOGICAL_RIGHT_SHIFT: _shifting(_shift_in_zeros),
    Op.CLZ: _exact(_leading_zeros),
    **dict.fromkeys((Op.BITWISE_AND, Op.LOGICAL_AND), _exact(np.bitwise_and)),
    **dict.fromkeys((Op.BITWISE_OR, Op.LOGICAL_OR), _exact(np.bitwise_or)),
    **dict.fromkeys((Op.BITWISE_XOR, Op.LOGICAL_XOR), _exact(np.bitwise_xor)),
    **dict.fromkeys((Op.BITWISE_NOT, Op.LOGICAL_NOT), _exact(np.invert)),
    Op.EQUAL: _exact(np.equal),
    Op.GREATER: _exact(np.greater),
    Op.GREATER_EQUAL: _exact(np.greater_equal),
    Op.SELECT: _exact(np.where),
    Op.CEIL: _exact(np.ceil),
    Op.FLOOR: _exact(np.floor),
    Op.RECIPROCAL: _exact(np.reciprocal),
    Op.COS: _in_double(np.cos),
    Op.SIN: _in_double(np.sin),
    Op.EXP: _in_double(np.exp),
    Op.LOG: _in_double(np.log),
    Op.TANH: _in_double(np.tanh),
    Op.ERF: _in_double(_erf),
    Op.RSQRT: _in_double(lambda x: 1 / np.sqrt(x)),
    Op.SIGMOID: _in_double(lambda x: 1 / (1 + np.exp(-x))),
}
