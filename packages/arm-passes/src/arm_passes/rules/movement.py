"""Operators that only move elements, and so keep their operand's encoding."""

import math

from torch.fx import Node

from arm_passes.ir.arguments import float_arg, int_arg, ints_arg, nodes_arg
from arm_passes.ir.call import Role
from arm_passes.ir.nodes import aten, rank_of, shape_of, source_of
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.operands import Operand, Quantized, like, stored
from arm_passes.lowering.rule import rule
from tosa_spec import Op, Value


@rule(aten.reshape.default, role=Role.MOVES)
def reshape(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(source_of(node))
    return like(x, lowering.emit.reshape(stored(x), shape_of(node)))


@rule(aten.permute.default, role=Role.MOVES)
def permute(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(source_of(node))
    return like(x, lowering.emit.transpose(stored(x), ints_arg(node, 1)))


@rule(aten.expand.default, role=Role.MOVES)
def expand(lowering: Lowering, node: Node) -> Operand:
    x = lowering.operand(source_of(node))
    return like(x, lowering.emit.tile(stored(x), shape_of(node)))


@rule(aten.flip.default, role=Role.MOVES)
def flip(lowering: Lowering, node: Node) -> Operand:
    emit, x = lowering.emit, lowering.operand(source_of(node))
    value = stored(x)
    for axis in ints_arg(node, 1):
        value = emit.reshape(emit.op(Op.REVERSE, around(emit, value, axis), axis=1), value.shape)
    return like(x, value)


@rule(aten.slice.Tensor, role=Role.MOVES)
def slice_(lowering: Lowering, node: Node) -> Operand:
    emit, x = lowering.emit, lowering.operand(source_of(node))
    axis, start, step = int_arg(node, 1), int_arg(node, 2), int_arg(node, 4)
    count, value = shape_of(node)[axis], stored(x)
    if step == 1 or count == 1:
        return like(x, emit.slice(value, axis, start, start + count))
    # Whole steps become an axis of their own, from which one position is taken.
    first = max(0, min(start, value.shape[axis] - count * step))
    value = emit.pad(value, {axis: (0, max(0, count * step - value.shape[axis]))}, 0)
    value = emit.slice(value, axis, first, first + count * step)
    outer, inner = value.shape[:axis], value.shape[axis + 1 :]
    if len(value.shape) > 4:
        outer, inner = (math.prod(outer),), (math.prod(inner),)
    taken = emit.slice(
        emit.reshape(value, (*outer, count, step, *inner)), len(outer) + 1, start - first, start - first + 1
    )
    return like(x, emit.reshape(taken, shape_of(node)))


@rule(aten.constant_pad_nd.default, role=Role.MOVES)
def pad(lowering: Lowering, node: Node) -> Operand:
    x, amounts, fill = lowering.operand(source_of(node)), ints_arg(node, 1), float_arg(node, 2)
    if isinstance(x, Quantized):
        if not x.encoding.low <= fill <= x.encoding.high:
            x = lowering.convert(source_of(node), lowering.encoding(node))
        fill = int(x.encoding.quantize(fill))
    last = rank_of(node) - 1
    sides = {last - i // 2: (amounts[i], amounts[i + 1]) for i in range(0, len(amounts), 2)}
    return like(x, lowering.emit.pad(stored(x), sides, fill))


@rule(aten.cat.default, role=Role.MOVES)
def concatenate(lowering: Lowering, node: Node) -> Operand:
    emit, parts, axis = lowering.emit, nodes_arg(node), int_arg(node, 1)
    if not lowering.quantizing:
        return emit.concat([lowering.plain(part) for part in parts], axis)
    out = lowering.plan.encoding(node, None if lowering.kernel_bits == 16 else 8)
    shares = [lowering.plan.encoding(part) if out.factors else out for part in parts]
    return Quantized(
        emit.concat([lowering.convert(*pair).value for pair in zip(parts, shares, strict=True)], axis), out
    )


def around(emit: TosaBuilder, x: Value, axis: int) -> Value:
    """`x` as (before, axis, after)."""
    return emit.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1))
