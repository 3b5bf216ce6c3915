"""Kinds of operators, and who makes and reads a value when reshapes are looked through."""

from collections.abc import Iterator

import numpy as np

from tosa_opt.editor import VIEWS, Editor
from tosa_spec import Op, Operator, Value

__all__ = ["ACTIVATIONS", "CONVOLUTIONS", "ELEMENTWISE", "EXTREMES", "REDUCTIONS", "SUMS"]
__all__ += ["is_view", "maker_of", "only_reader", "readers_of", "source_of", "uses_of", "views_of"]
__all__ += ["constant", "is_multiplied", "is_wide"]

CONVOLUTIONS = (Op.CONV2D, Op.DEPTHWISE_CONV2D, Op.CONV3D, Op.TRANSPOSE_CONV2D)
ACTIVATIONS = (Op.CLAMP, Op.TABLE)
REDUCTIONS = (Op.REDUCE_MAX, Op.REDUCE_MIN, Op.REDUCE_ANY, Op.REDUCE_ALL, Op.REDUCE_SUM)
SUMS = (Op.ADD, Op.SUB)
EXTREMES = (Op.MAXIMUM, Op.MINIMUM)
ELEMENTWISE = (
    *(*SUMS, *EXTREMES, Op.MUL, Op.INTDIV, Op.ABS, Op.CLZ, Op.NEGATE, Op.CAST, Op.SELECT),
    *(Op.ARITHMETIC_RIGHT_SHIFT, Op.LOGICAL_RIGHT_SHIFT, Op.LOGICAL_LEFT_SHIFT, Op.EQUAL, Op.GREATER, Op.GREATER_EQUAL),
    *(Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.BITWISE_NOT),
    *(Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_XOR, Op.LOGICAL_NOT),
)


def is_view(operator: Operator) -> bool:
    if operator.op is not Op.TRANSPOSE:
        return operator.op in VIEWS
    moved = [axis for axis in operator.integers("perms") if operator.inputs[0].shape[axis] > 1]
    return moved == sorted(moved)


def source_of(value: Value) -> Value:
    """The value before any views."""
    while value.producer is not None and is_view(value.producer):
        value = value.producer.inputs[0]
    return value


def maker_of(value: Value) -> Op | None:
    """What computes the value, views aside."""
    producer = source_of(value).producer
    return producer.op if producer else None


def uses_of(editor: Editor, value: Value) -> Iterator[tuple[Operator, Value] | None]:
    """Each reader behind any views, with the view that it reads. None stands for an output of the graph."""
    if editor.is_output(value):
        yield None
    for reader in editor.readers(value):
        yield from uses_of(editor, reader.outputs[0]) if is_view(reader) else [(reader, value)]


def views_of(editor: Editor, value: Value) -> Iterator[Value]:
    for reader in filter(is_view, editor.readers(value)):
        yield reader.outputs[0]
        yield from views_of(editor, reader.outputs[0])


def readers_of(editor: Editor, value: Value) -> list[Operator]:
    return [use[0] for use in uses_of(editor, value) if use is not None]


def only_reader(editor: Editor, value: Value) -> Operator | None:
    """The one operator that reads the value's tensor, if nothing else needs it."""
    match list(uses_of(editor, source_of(value))):
        case [(reader, _)]:
            return reader
    return None


def is_multiplied(operator: Operator) -> bool:
    """Whether it is a depthwise convolution with several outputs for each input."""
    return operator.op is Op.DEPTHWISE_CONV2D and operator.inputs[1].shape[3] > 1


def constant(operator: Operator, position: int) -> int:
    return int(np.asarray(operator.inputs[position].data).flat[0])


def is_wide(value: Value) -> bool:
    return value.dtype.bits > 16
