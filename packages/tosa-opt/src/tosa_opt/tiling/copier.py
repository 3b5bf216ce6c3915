"""Copies a graph step by step, so that a caller can put other steps between."""

from collections.abc import Iterable, Mapping

from tosa_opt.queries import is_view
from tosa_opt.tiling.schedule import Step
from tosa_spec import Graph, Op, Operator, Value


class Copier:
    """Builds a copy of a scheduled graph. Constants are shared with the original, which is never changed."""

    def __init__(self, original: Graph) -> None:
        self._original, self.graph = original, Graph()
        self.copies = {value: self.graph.input(value.name, value.shape, value.dtype) for value in original.inputs}
        """What stands for each of the original's values."""
        self._made: dict[tuple[Operator, tuple[Value, ...]], Value] = {}
        self._views: dict[tuple[Value, tuple[int, ...]], Value] = {}

    def copy_of(self, value: Value) -> Value:
        return value if value.data is not None else self.copies[value]

    def copy(self, operators: Iterable[Operator]) -> None:
        """Steps that share a view or a slice also share its copy."""
        for operator in operators:
            self._copy(operator)

    def repeat(self, step: Step, earlier: Mapping[Value, Value]) -> Value:
        """A copy of its own of a step, which reads `earlier` repeats where there are any."""
        values = dict(earlier)
        for operator in step.operators:
            operands = [values.get(value) or self.copy_of(value) for value in operator.inputs]
            values[operator.outputs[0]] = self.append(operator, operands)
        return values[step.result]

    def reshaped(self, x: Value, shape: tuple[int, ...], location: str) -> Value:
        """One RESHAPE serves all stripes. A back end may copy the whole value for each, if it has other readers."""
        if x.data is not None:
            return self.graph.const(x.data.reshape(shape), x.dtype)
        if shape != x.shape and (x, shape) not in self._views:
            self._views[x, shape] = self.graph.add(Op.RESHAPE, x, self.graph.shape(shape), location=location)
        return self._views.get((x, shape), x)

    def finish(self) -> Graph:
        def output(value: Value) -> Value:
            if value.producer is not None and is_view(value.producer):  # these belong to no step
                output(value.producer.inputs[0])
                self._copy(value.producer)
            return self.copy_of(value)

        self.graph.outputs = [output(value) for value in self._original.outputs]
        self.graph.prune()
        return self.graph

    def _copy(self, operator: Operator) -> None:
        operands = [self.copy_of(value) for value in operator.inputs]
        if (key := (operator, tuple(operands))) not in self._made:
            self._made[key] = self.append(operator, operands)
        self.copies[operator.outputs[0]] = self._made[key]

    def append(self, operator: Operator, operands: list[Value]) -> Value:
        old, new = operator.outputs[0], Operator(operator.op, operands, [], dict(operator.attrs), operator.location)
        new.outputs.append(Value(old.name, old.shape, old.dtype, None, new))
        self.graph.operators.append(new)
        return new.outputs[0]
