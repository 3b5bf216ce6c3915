"""Pointwise operators with several operands: arithmetic, comparisons and logic."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import (
    Builder,
    decomposition,
    dtype_of,
    float_expansion,
    rule,
    shape_of,
    source_of,
)
from arm_passes.canonical.constants import is_all, shrunk
from arm_passes.canonical.schemas import aten
from arm_passes.program import Operator, constant_of, value_of

Operand: TypeAlias = Node | float

ADD, SUB, MUL, DIV = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor
AND, OR, XOR = aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default
MAXIMUM, MINIMUM = aten.maximum.default, aten.minimum.default
COMPARISONS = [getattr(aten, name).Tensor for name in ("eq", "ne", "lt", "le", "gt", "ge")]

_ON_BOOLS = {
    **{ADD: OR, MUL: AND, MAXIMUM: OR, MINIMUM: AND},
    **{aten.bitwise_and.Tensor: AND, aten.bitwise_or.Tensor: OR, aten.bitwise_xor.Tensor: XOR},
}
_COMMUTATIVE = {*_ON_BOOLS, AND, OR, XOR}
_NEUTRAL = {ADD: 0, SUB: 0, MUL: 1, AND: True, OR: False, XOR: False}
_ABSORBING = {AND: False, OR: True}


def common_type(*operands: Operand) -> torch.dtype:
    first, second = (value_of(x) if isinstance(x, Node) else x for x in operands)
    return torch.result_type(first, second)


def floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.float32


def _broadcast(operands: Sequence[Node]) -> list[int]:
    shapes = [shape_of(x) for x in operands]
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return [max(sizes) if all(sizes) else 0 for sizes in columns]


def _typed(b: Builder, x: Operand, dtype: torch.dtype) -> Node:
    return b.cast(x, dtype) if isinstance(x, Node) else b.scalar(x, dtype)


def _smallest(b: Builder, x: Node) -> Node:
    """What broadcasts to `x`."""
    if x.target is aten.expand.default:
        return source_of(x)
    data = constant_of(x)
    if data is None or data.ndim == 0:
        return x
    small = shrunk(data)
    if small.numel() == 1:
        return b.constant(small.reshape(()))
    return x if small.shape == data.shape else b.constant(small)


def binary(b: Builder, op: Operator, left: Operand, right: Operand, dtype: torch.dtype | None = None) -> Node:
    """A core operator on two operands of one type, a constant second where the order is free."""
    dtype = dtype or common_type(left, right)
    x, y = _typed(b, left, dtype), _typed(b, right, dtype)
    shape = _broadcast([x, y])
    x, y = _smallest(b, x), _smallest(b, y)
    if dtype == torch.bool:
        op = _ON_BOOLS.get(op, op)
    if op in _COMMUTATIVE and constant_of(x) is not None:
        x, y = y, x
    if op is SUB and dtype.is_floating_point and (data := constant_of(y)) is not None:
        op, y = ADD, b.constant(-data)
    if op in _NEUTRAL and is_all(y, _NEUTRAL[op]):
        return b.expand(x, shape)
    if op in _ABSORBING and is_all(y, _ABSORBING[op]):
        return b.expand(y, shape)
    return b.expand(b.keep(op, x, y), shape)


def _register_binary(op: Operator, spellings: Sequence[Operator], dtype: torch.dtype | None = None) -> None:
    rule(op, *spellings)(lambda b, x, y: binary(b, op, x, y, dtype))


def _functional(packet: torch._ops.OpOverloadPacket) -> list[Operator]:
    return [
        getattr(packet, name)
        for name in packet.overloads()
        if name in ("Tensor", "Scalar", "Scalar_Tensor", "Tensor_Scalar")
    ]


for _op in (MUL, *COMPARISONS):
    _register_binary(_op, [_op.overloadpacket.Scalar])
for _op in (MAXIMUM, MINIMUM):
    _register_binary(_op, [])
for _op in (AND, OR, XOR):
    _register_binary(_op, [], torch.bool)
for _name, _symbol in {"and": "and", "or": "or", "xor": "xor", "left_shift": "lshift", "right_shift": "rshift"}.items():
    _packet = getattr(aten, f"bitwise_{_name}")
    _register_binary(_packet.Tensor, _functional(_packet) + _functional(getattr(aten, f"__{_symbol}__")))


def _with_alpha(b: Builder, op: Operator, x: Operand, y: Operand, alpha: float) -> Node:
    dtype = common_type(x, y)
    return binary(b, op, x, y if alpha == 1 else binary(b, MUL, y, alpha, dtype), dtype)


@rule(ADD, aten.add.Scalar)
def _add(b: Builder, x: Operand, y: Operand, alpha: float = 1) -> Node:
    return _with_alpha(b, ADD, x, y, alpha)


@rule(SUB, aten.sub.Scalar)
def _sub(b: Builder, x: Operand, y: Operand, alpha: float = 1) -> Node:
    return _with_alpha(b, SUB, x, y, alpha)


@rule(aten.rsub.Tensor, aten.rsub.Scalar)
def _rsub(b: Builder, x: Operand, y: Operand, alpha: float = 1) -> Node:
    return _with_alpha(b, SUB, y, x, alpha)


@rule(DIV, aten.div.Scalar)
def _div(b: Builder, x: Operand, y: Operand) -> Node:
    dtype = floating(common_type(x, y))
    divisor = _typed(b, y, dtype)
    if constant_of(divisor) is not None:
        return binary(b, MUL, x, b(aten.reciprocal.default, divisor), dtype)
    if divisor.target is aten.sqrt.default:
        return binary(b, MUL, x, b(aten.rsqrt.default, source_of(divisor)), dtype)
    return binary(b, DIV, x, divisor, dtype)


@float_expansion(DIV)
def _times_reciprocal(x: Tensor, y: Tensor) -> Tensor:
    return x * y.reciprocal()


def _number_in(y: Operand) -> float | None:
    """The value of a number, or of a rank-0 constant."""
    if not isinstance(y, Node):
        return y
    data = constant_of(y)
    return data.item() if data is not None and data.ndim == 0 else None


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _rounded_div(b: Builder, x: Node, y: Operand, rounding_mode: str | None) -> Node:
    dtype, number = common_type(x, y), _number_in(y)
    if rounding_mode is None:
        return _div(b, x, y)
    x = _typed(b, x, dtype)
    if not dtype.is_floating_point:
        return b.keep(aten.div.Tensor_mode, x, _typed(b, y, dtype), rounding_mode=rounding_mode)
    if number is not None:
        return b.keep(aten.div.Scalar_mode, x, float(number), rounding_mode=rounding_mode)
    return b.trace(_quotient, x, _typed(b, y, dtype), rounding_mode)


@float_expansion(aten.div.Scalar_mode)
def _quotient(x: Tensor, y: Tensor | float, rounding_mode: str) -> Tensor:
    divisor = y if isinstance(y, Tensor) else x.new_full((), y)
    sign = divisor.sign() * (x.sign() if rounding_mode == "trunc" else 1)
    top, bottom = (x.abs() if rounding_mode == "trunc" else x * sign), divisor.abs()
    # Multiplying by a rounded reciprocal can land on the wrong side of a whole number.
    guess = (top / bottom).floor()
    rest = top - guess * bottom
    floored = torch.where(rest >= bottom, guess + 1, torch.where(rest < 0, guess - 1, guess))
    return floored * sign if rounding_mode == "trunc" else floored


@rule(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(b: Builder, x: Node, y: Operand) -> Node:
    return _rounded_div(b, x, y, "floor")


@rule(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(b: Builder, x: Operand, y: Operand) -> Node:
    dtype, number = common_type(x, y), _number_in(y)
    if not dtype.is_floating_point:
        return binary(b, aten.remainder.Tensor, x, y)
    if number is not None:
        return b.keep(aten.remainder.Scalar, _typed(b, x, dtype), float(number))
    return b.trace(_floored_rest, _typed(b, x, dtype), _typed(b, y, dtype))


@float_expansion(aten.remainder.Scalar)
def _floored_rest(x: Tensor, y: Tensor | float) -> Tensor:
    return x - x.div(y, rounding_mode="floor") * y


@decomposition(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(x: Tensor, y: Tensor | float) -> Tensor:
    return x - x.div(y, rounding_mode="trunc") * y


@rule(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def _pow(b: Builder, x: Operand, y: Operand) -> Node:
    dtype, base, exponent = common_type(x, y), _number_in(x), _number_in(y)
    x = _typed(b, x, dtype)
    if exponent is None:
        if base is not None and base > 0 and dtype.is_floating_point:
            return b(aten.exp.default, binary(b, MUL, y, math.log(base), dtype))
        return binary(b, aten.pow.Tensor_Tensor, x, y, dtype)
    if exponent in (0, 1):
        return x if exponent else b.full(shape_of(x), 1, dtype)
    if not dtype.is_floating_point:
        return b.trace(_whole_power, x, exponent) if exponent > 0 else binary(b, aten.pow.Tensor_Tensor, x, y)
    named = {0.5: aten.sqrt.default, -0.5: aten.rsqrt.default, -1.0: aten.reciprocal.default}.get(exponent)
    return b(named, x) if named else b.keep(aten.pow.Tensor_Scalar, x, float(exponent))


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


@float_expansion(aten.pow.Tensor_Scalar)
def _power_of_number(x: Tensor, exponent: float) -> Tensor:
    if exponent.is_integer():
        return _whole_power(x if exponent > 0 else x.reciprocal(), int(abs(exponent)))
    return (x.log() * exponent).exp()


@float_expansion(aten.pow.Tensor_Tensor)
def _power_of_tensor(x: Tensor, y: Tensor) -> Tensor:
    """TOSA's POW takes only positive bases."""
    size = torch.where(y == 0, 1.0, (x.abs().log() * y).exp())
    odd = y - 2 * (y * 0.5).floor() == 1
    return torch.where((x < 0) & odd, -size, size)


@rule(aten.square.default)
def _square(b: Builder, x: Node) -> Node:
    return _pow(b, x, 2)


@rule(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def _where(b: Builder, condition: Node, left: Operand, right: Operand) -> Node:
    dtype = common_type(left, right)
    operands = [b.cast(condition, torch.bool), _typed(b, left, dtype), _typed(b, right, dtype)]
    condition, x, y = (_smallest(b, operand) for operand in operands)
    if x is y or is_all(condition, True):
        result = x
    else:
        result = y if is_all(condition, False) else b.keep(aten.where.self, condition, x, y)
    return b.expand(result, _broadcast(operands))


@rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(b: Builder, x: Node, mask: Node, value: Operand) -> Node:
    return _where(b, mask, _typed(b, value, dtype_of(x)), x)


@rule(aten.logical_not.default)
def _not(b: Builder, x: Node) -> Node:
    if x.target is aten.logical_not.default:
        return source_of(x)
    if x.target is aten.expand.default:
        return b.expand(_not(b, source_of(x)), shape_of(x))
    return b.keep(aten.logical_not.default, b.cast(x, torch.bool))


@rule(aten.bitwise_not.default)
def _bitwise_not(b: Builder, x: Node) -> Node | None:
    return _not(b, x) if dtype_of(x) == torch.bool else None


@decomposition(aten.isnan.default)
def _isnan(x: Tensor) -> Tensor:
    return x != x


@decomposition(aten.isinf.default)
def _isinf(x: Tensor) -> Tensor:
    return x.abs() == math.inf if x.is_floating_point() else torch.zeros_like(x, dtype=torch.bool)
