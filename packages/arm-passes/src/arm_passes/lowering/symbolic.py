"""Emits TOSA graphs with axes of unknown size.

While rules run, such an axis is a `SymInt`, so that they can compute with it. In the finished graph it is -1, and
shape operators work out the operands that depend on it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from arm_passes.ir.size_env import SizeEnv
from arm_passes.ir.symbols import is_dynamic, simplified, sized
from arm_passes.lowering.builder import TosaBuilder, extents_of
from arm_passes.lowering.operands import Refused
from arm_passes.lowering.shape_operators import ShapeWriter
from tosa_spec import UNKNOWN, Device, DType, Graph, Op, Operator, TensorType, Value

_REDUCTIONS = (Op.REDUCE_ALL, Op.REDUCE_ANY, Op.REDUCE_MAX, Op.REDUCE_MIN, Op.REDUCE_PRODUCT, Op.REDUCE_SUM)


class SymbolicBuilder(TosaBuilder):
    """Verifies each operator for the largest inputs, and gives its result a symbolic shape."""

    def __init__(self, device: Device, env: SizeEnv) -> None:
        super().__init__(device)
        self._env = env

    def input(self, name: str, shape: Sequence[int], dtype: DType) -> Value:
        value = super().input(name, sized(shape, self._env.largest), dtype)
        value.shape = tuple(shape)
        return value

    def shape(self, extents: Iterable[int]) -> Value:
        extents = simplified(list(extents))
        if not is_dynamic(extents):
            return super().shape(extents)
        return Value("", (len(extents),), DType.SHAPE, np.fromiter(extents, object))

    def multi(
        self, op: Op, *inputs: Value, out: DType | Sequence[TensorType] | None = None, **attrs: object
    ) -> list[Value]:
        stand_ins = list(map(self._at_largest, inputs))
        results = super().multi(op, *stand_ins, out=out, **attrs)
        if stand_ins != list(inputs):
            operator = self.graph.operators[-1]
            operator.inputs = list(inputs)
            shape = tuple(simplified(_result_shape(operator)))
            if [sized(shape, self._env.largest)] != [result.shape for result in results]:
                raise Refused(f"{op.name} cannot have axes of unknown size")
            results[0].shape = shape
        return results

    def finish(self, outputs: Sequence[Value]) -> Graph:
        graph = super().finish(outputs)
        operators, graph.operators, writer = graph.operators, [], ShapeWriter(graph, self._env)
        writer.offer(graph.inputs)
        for operator in operators:
            try:
                operator.inputs = [
                    writer.shape(x, operator.location) if _is_computed(x) else x for x in operator.inputs
                ]
            except Refused as refusal:
                self.late_refusals[operator.label] = str(refusal)
            graph.operators.append(operator)
            writer.offer(operator.outputs)
        for value in (*graph.inputs, *(result for operator in operators for result in operator.outputs)):
            value.shape = tuple(UNKNOWN if is_dynamic(extent) else extent for extent in value.shape)
        return graph

    def _at_largest(self, value: Value) -> Value:
        if _is_computed(value):
            return self.graph.shape(sized(extents_of(value), self._env.largest))
        return replace(value, shape=sized(value.shape, self._env.largest)) if is_dynamic(value.shape) else value


def _is_computed(value: Value) -> bool:
    return value.data is not None and value.data.dtype == object


def _result_shape(operator: Operator) -> Sequence[int]:
    """Its result has the shape for the largest inputs so far."""
    (x, *others), static = (value.shape for value in operator.inputs), list(operator.outputs[0].shape)
    match operator.op:
        case Op.RESHAPE | Op.SLICE:
            return extents_of(operator.inputs[-1])
        case Op.TILE:
            return [extent * count for extent, count in zip(x, extents_of(operator.inputs[1]), strict=True)]
        case Op.PAD:
            padding = extents_of(operator.inputs[1])
            return [extent + padding[2 * axis] + padding[2 * axis + 1] for axis, extent in enumerate(x)]
        case Op.TRANSPOSE:
            return [x[axis] for axis in operator.integers("perms")]
        case Op.CONCAT:
            axis = operator.integer("axis")
            return [*x[:axis], sum(shape[axis] for shape in (x, *others)), *x[axis + 1 :]]
        case op if op is Op.ARGMAX or op in _REDUCTIONS:
            axis = operator.integer("axis")
            return [*x[:axis], *[1] * (op is not Op.ARGMAX), *x[axis + 1 :]]
        case Op.MATMUL:
            return [*x[:2], others[0][2]]
        case Op.GATHER:
            return [*others[0], x[2]]
        case Op.SCATTER:
            return x
        case Op.CONV2D | Op.DEPTHWISE_CONV2D:
            return [x[0], _side(operator, 0), _side(operator, 1), static[3]]
        case Op.MAX_POOL2D | Op.AVG_POOL2D | Op.RESIZE:
            return [x[0], _side(operator, 0), _side(operator, 1), x[3]]
    shapes = [shape for shape in (x, *others) if len(shape) == len(static)]
    return [next(filter(is_dynamic, extents), own) for own, *extents in zip(static, *shapes, strict=True)]


def _side(operator: Operator, side: int) -> int:
    """The height or the width of an image operator's result."""
    extent, both = operator.inputs[0].shape[1 + side], slice(2 * side, 2 * side + 2)
    if operator.op is Op.RESIZE:
        scale, offset, border = map(extents_of, operator.inputs[1:])
        return ((extent - 1) * scale[2 * side] - offset[side] + border[side]) // scale[2 * side + 1] + 1
    if "kernel" in operator.attrs:
        reach = operator.integers("kernel")[side] - 1
    else:
        reach = (operator.inputs[1].shape[side + (operator.op is Op.CONV2D)] - 1) * operator.integers("dilation")[side]
    return (extent - 1 + sum(operator.integers("pad")[both]) - reach) // operator.integers("stride")[side] + 1
