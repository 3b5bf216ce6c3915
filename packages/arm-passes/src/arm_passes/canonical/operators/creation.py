"""Constants, copies and casts."""

from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.aliasing import DROPOUTS
from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.errors import ArmPassError
from arm_passes.ir.inference import infer
from arm_passes.ir.nodes import Operator, aten, dtype_of, shape_of

TRAINING_MODE = (
    "the model is in training mode: call model.eval() before exporting or compiling it, or in the PT2E flow "
    "convert_pt2e and then move_exported_model_to_eval"
)

_ONES = (aten.ones.default, aten.ones_like.default, aten.new_ones.default)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
_EMPTY = (aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, aten.empty_strided.default)


@reducer(aten.clone.default, aten.contiguous.default, aten.alias.default, aten.detach.default)
@reducer(aten.lift_fresh.default, aten.lift_fresh_copy.default, aten.resolve_conj.default, aten.resolve_neg.default)
def _same(b: CoreBuilder, x: Node, **_: object) -> Node:
    return x


@reducer(*DROPOUTS)
def _dropout(b: CoreBuilder, x: Node, probability: float, train: bool) -> Node:
    if train and probability > 0:
        raise ArmPassError(TRAINING_MODE)
    return x


@reducer(aten.native_dropout.default)
def _native_dropout(b: CoreBuilder, x: Node, probability: float, train: bool | None) -> list[Node]:
    return [_dropout(b, x, probability, train is not False), b.full(shape_of(x), True, torch.bool)]


@reducer(aten.to, aten._to_copy.default, aten.type_as.default)
def _convert(b: CoreBuilder, x: Node, *args: Argument, **kwargs: Argument) -> Node:
    named = [arg for arg in (*args, kwargs.get("dtype")) if isinstance(arg, torch.dtype | Node)]
    dtype = named[0] if named else x
    return b.cast(x, dtype_of(dtype) if isinstance(dtype, Node) else dtype)


@reducer(aten.copy.default, aten.fill.Scalar, aten.fill.Tensor)
def _copy(b: CoreBuilder, x: Node, source: Node | float, non_blocking: bool = False) -> Node:
    if not isinstance(source, Node):
        return b.full(shape_of(x), source, dtype_of(x))
    return b.expand(b.cast(source, dtype_of(x)), shape_of(x))


@reducer(aten.full.default, aten.full_like.default, aten.new_full.default, *_ONES, *_ZEROS, *_EMPTY, with_operator=True)
def _full(op: Operator, b: CoreBuilder, *args: Argument, **kwargs: Argument) -> Node:
    kwargs.pop("pin_memory", None)
    like = cast(Tensor, infer(op, args, kwargs))
    value = 1 if op in _ONES else 0 if op in _ZEROS + _EMPTY else cast(float, args[-1])
    return b.full(like.shape, value, like.dtype)
