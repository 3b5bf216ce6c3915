"""Gives the operators of a graph that was lowered in fp32 their 16-bit types."""

from collections.abc import Mapping

import torch

from tosa_spec import DType, Graph, Op, Operator, Value

SHORT_TYPES = {torch.float16: DType.FP16, torch.bfloat16: DType.BF16}

# TOSA's reductions accumulate in their operand's type, and a body's ports are settled.
_ALWAYS_FP32 = (Op.REDUCE_SUM, Op.REDUCE_PRODUCT, Op.FFT2D, Op.RFFT2D, Op.CUSTOM, Op.COND_IF, Op.WHILE_LOOP)


def shorten_floats(graph: Graph, types: Mapping[str, DType]) -> None:
    """Makes each operator compute in the type that its label has, in place. The ports keep theirs.

    Convolutions and pools keep their fp32 accumulators, and a MATMUL its fp32 result.
    """
    for body in graph.nested():
        _Retyping(body).run(types)
    graph.prune()


class _Retyping:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._declared = {value: value.dtype for value in graph.users()}
        self._sources: dict[Value, Value] = {}
        """For the result of a cast between floats, what it was cast from. Each reader gets the cast that it needs."""
        self._versions: dict[tuple[Value, DType], Value] = {}

    def run(self, types: Mapping[str, DType]) -> None:
        graph = self._graph
        operators, results, graph.operators, graph.outputs = graph.operators, graph.outputs, [], []
        for operator in operators:
            if operator.op is Op.CAST and all(value.dtype.is_float for value in (*operator.inputs, *operator.outputs)):
                self._sources[operator.outputs[0]] = self._sources.get(operator.inputs[0], operator.inputs[0])
            else:
                self._retype(operator, DType.FP32 if operator.op in _ALWAYS_FP32 else types.get(operator.label))
        for result in results:
            location = result.producer.location if result.producer else ""
            value = self._as(result, self._declared[result], location)
            is_own = value.producer is not None and value not in graph.outputs
            graph.outputs.append(value if is_own else graph.add(Op.IDENTITY, value, location=location))

    def _retype(self, operator: Operator, dtype: DType | None) -> None:
        dtype = dtype or DType.FP32
        wanted = (dtype if self._declared[x] is DType.FP32 else self._declared[x] for x in operator.inputs)
        operator.inputs = [self._as(x, to, operator.location) for x, to in zip(operator.inputs, wanted, strict=True)]
        for value in operator.outputs:
            if value.dtype is DType.FP32 and operator.op is not Op.MATMUL:
                value.dtype = dtype
        if operator.op is Op.CLAMP and operator.outputs[0].dtype.is_float:
            operator.attrs |= {name: float(dtype.array(operator.number(name))) for name in ("min_val", "max_val")}
        self._graph.operators.append(operator)

    def _as(self, value: Value, dtype: DType, location: str) -> Value:
        value = self._sources.get(value, value)
        if value.dtype is dtype:
            return value
        if (value, dtype) not in self._versions:
            if value.data is not None:
                made = self._graph.const(value.data, dtype, value.name)
            else:  # TOSA has no cast between the two short types
                source = value if DType.FP32 in (value.dtype, dtype) else self._as(value, DType.FP32, location)
                made = self._graph.add(Op.CAST, source, out=dtype, name=f"{value.name}_{dtype}", location=location)
            self._versions[value, dtype] = made
        return self._versions[value, dtype]
