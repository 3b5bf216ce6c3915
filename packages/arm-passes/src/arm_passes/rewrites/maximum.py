"""A faster maximum over the last axis."""

from arm_passes.lowering.builder import Builder
from tosa_spec import DType, Graph, Op, TosaSpecification, Value

_BRICK = 16


def halve_maxima(graph: Graph, spec: TosaSpecification) -> None:
    """The NPU reduces the last axis one channel at a time. Comparing overlapping halves uses all of them."""
    emit, operators = Builder(spec, graph), list(graph.operators)
    graph.operators.clear()
    for operator in operators:
        x = operator.inputs[0] if operator.op in (Op.REDUCE_MAX, Op.REDUCE_MIN) else None
        if x is not None and x.dtype in (DType.INT8, DType.INT16) and operator.attrs["axis"] == len(x.shape) - 1:
            emit.location = operator.location
            while x.shape[-1] > _BRICK:
                x = _halved(emit, x, Op.MAXIMUM if operator.op is Op.REDUCE_MAX else Op.MINIMUM)
            operator.inputs[0] = x
        graph.operators.append(operator)


def _halved(emit: Builder, x: Value, op: Op) -> Value:
    axis, length = len(x.shape) - 1, x.shape[-1]
    half = -(-length // (2 * _BRICK)) * _BRICK
    halves = (emit.rescale(emit.slice(x, axis, start, start + half), 1.0, DType.INT32) for start in (0, length - half))
    return emit.rescale(emit.op(op, *halves), 1.0, x.dtype)
