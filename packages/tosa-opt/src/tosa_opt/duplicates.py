"""Merges operators that compute the same value."""

from collections.abc import Hashable

from tosa_spec import DType, Graph, Op, Operator, Value

_LARGEST_COMPARED = 1024


def merge_duplicates(graph: Graph) -> None:
    """Computes each value once. Widening rescales stay apart, since each can be fused into its one reader."""
    seen: dict[Hashable, Operator] = {}
    replaced: dict[Value, Value] = {}
    outputs = set(graph.outputs)
    for operator in graph.operators:
        operator.inputs[:] = [replaced.get(value, value) for value in operator.inputs]
        if operator.subgraphs or not operator.inputs or not outputs.isdisjoint(operator.outputs):
            continue
        if operator.op is Op.RESCALE and operator.outputs[0].dtype is DType.INT32:
            continue
        types = tuple(value.dtype for value in operator.outputs)
        key = operator.op, tuple(map(_identity, operator.inputs)), repr(operator.attrs), types
        if (first := seen.setdefault(key, operator)) is not operator:
            replaced.update(zip(operator.outputs, first.outputs, strict=True))


def _identity(value: Value) -> Hashable:
    if value.data is None or value.data.size > _LARGEST_COMPARED:
        return value
    return value.dtype, value.shape, value.data.tobytes()
