"""Constants, copies and casts."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.aliasing import DROPOUTS
from arm_passes.canonical.builder import CoreBuilder, overloads_of, rule
from arm_passes.errors import ArmPassError
from arm_passes.ir.inference import infer
from arm_passes.ir.nodes import Operator, aten, dtype_of, shape_of

TRAINING_MODE = "the model is in training mode: call model.eval() before exporting or compiling it"


@rule(aten.clone.default, aten.contiguous.default, aten.alias.default, aten.detach.default)
@rule(aten.lift_fresh.default, aten.lift_fresh_copy.default, aten.resolve_conj.default, aten.resolve_neg.default)
def _same(b: CoreBuilder, x: Node, **_: object) -> Node:
    return x


@rule(*DROPOUTS)
def _dropout(b: CoreBuilder, x: Node, probability: float, train: bool) -> Node:
    if train and probability > 0:
        raise ArmPassError(TRAINING_MODE)
    return x


@rule(aten.native_dropout.default)
def _native_dropout(b: CoreBuilder, x: Node, probability: float, train: bool | None) -> list[Node]:
    return [_dropout(b, x, probability, train is not False), b.full(shape_of(x), True, torch.bool)]


def _as_cast(op: Operator) -> None:
    @rule(op)
    def convert(b: CoreBuilder, x: Node, *args: Argument, **kwargs: Argument) -> Node:
        named = [arg for arg in (*args, kwargs.get("dtype")) if isinstance(arg, torch.dtype | Node)]
        dtype = named[0] if named else x
        return b.cast(x, dtype_of(dtype) if isinstance(dtype, Node) else dtype)


for _op in overloads_of([aten.to, aten._to_copy.default, aten.type_as.default]):
    _as_cast(_op)


@rule(aten.copy.default)
def _copy(b: CoreBuilder, x: Node, source: Node | float, non_blocking: bool = False) -> Node:
    if not isinstance(source, Node):
        return b.full(shape_of(x), source, dtype_of(x))
    return b.expand(b.cast(source, dtype_of(x)), shape_of(x))


rule(aten.fill.Scalar, aten.fill.Tensor)(_copy)


def _as_full(ops: Sequence[Operator], value: float | None) -> None:
    """Registers operators that give one value everywhere: `value`, or else their last argument."""

    def register(op: Operator) -> None:
        @rule(op)
        def full(b: CoreBuilder, *args: Argument, **kwargs: Argument) -> Node:
            kwargs.pop("pin_memory", None)
            like = cast(Tensor, infer(op, args, kwargs))
            return b.full(like.shape, cast(float, args[-1]) if value is None else value, like.dtype)

    for op in ops:
        register(op)


_as_full([aten.full.default, aten.full_like.default, aten.new_full.default], None)
_as_full([aten.ones.default, aten.ones_like.default, aten.new_ones.default], 1)
_as_full([aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default], 0)
_as_full([aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, aten.empty_strided.default], 0)
