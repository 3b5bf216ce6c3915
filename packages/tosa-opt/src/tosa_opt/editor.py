"""Edits a graph in place, and knows each value's readers throughout."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from tosa_spec import DType, Graph, Interpreter, Op, Operator, Value

__all__ = ["VIEWS", "Editor"]

VIEWS = (Op.RESHAPE, Op.IDENTITY)
"""A back end removes these, and lets the operators on both sides share one tensor."""


class Editor:
    """Edits one graph. New operators take the edited one's location, and stand beside it once `finish` is called."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._readers = graph, graph.users()
        self._before: dict[Operator, list[Operator]] = {}
        self._after: dict[Operator, list[Operator]] = {}
        self._new, self._location = Graph(), ""

    def each(self, *ops: Op) -> list[Operator]:
        return [operator for operator in self.graph.operators if operator.op in ops]

    def readers(self, value: Value) -> list[Operator]:
        """The operators that read the value, each once for every operand that it is."""
        return self._readers.setdefault(value, [])

    def is_output(self, value: Value) -> bool:
        return value in self.graph.outputs

    def add(self, op: Op, *inputs: Value, out: DType | None = None, **attrs: object) -> Value:
        """Adds an operator, inside one of the edits below. One on constants alone is computed at once."""
        if all(value.data is not None for value in inputs):
            folded = Graph()
            folded.outputs = [folded.add(op, *inputs, out=out, name="", location="", **attrs)]
            return self.const(Interpreter(folded).run([])[0], folded.outputs[0].dtype)
        return self.add_unfolded(op, *inputs, out=out, **attrs)

    def add_unfolded(self, op: Op, *inputs: Value, out: DType | None = None, **attrs: object) -> Value:
        result = self._new.add(op, *inputs, out=out, name="", location=self._location, **attrs)
        for value in inputs:
            self.readers(value).append(self._new.operators[-1])
        return result

    def const(self, data: ArrayLike, dtype: DType) -> Value:
        return self.graph.const(np.asarray(data, dtype.numpy), dtype)

    def scalar(self, number: int, like: Value) -> Value:
        return self.const(np.full([1] * len(like.shape), number), like.dtype)

    def edit_input(self, operator: Operator, position: int, change: Callable[[Value], Value]) -> None:
        """Makes the operator read `change` of that operand."""
        old = operator.inputs[position]
        new = self._run(operator, self._before, lambda: change(old))
        self.readers(old).remove(operator)
        self.readers(new).append(operator)
        operator.inputs[position] = new

    def edit_output(self, operator: Operator, change: Callable[[Value], Value]) -> None:
        """Makes all readers, and the graph's outputs, see `change` of the operator's result."""
        result = operator.outputs[0]
        inner = operator.outputs[0] = Value("", result.shape, result.dtype, None, operator)
        self._adopt(self._run(operator, self._after, lambda: change(inner)), result)

    def edit_graph_output(self, position: int, change: Callable[[Value], Value]) -> None:
        """Makes the graph return `change` of that output, under its name. Readers see it as before."""
        old = self.graph.outputs[position]
        assert old.producer is not None
        new = self.graph.outputs[position] = self._run(old.producer, self._after, lambda: change(old))
        new.name, old.name = old.name, ""

    def replace(self, operator: Operator, build: Callable[[], Value]) -> None:
        """Puts what `build` adds in the operator's place. It must end in a new operator."""
        self.edit_output(operator, lambda _: build())
        for value in operator.inputs:
            self.readers(value).remove(operator)

    def finish(self) -> None:
        def expanded(operator: Operator) -> Iterator[Operator]:
            for earlier in self._before.pop(operator, ()):
                yield from expanded(earlier)
            yield operator
            for later in reversed(self._after.pop(operator, [])):
                yield from expanded(later)

        if self._before or self._after:
            self.graph.operators[:] = [new for operator in self.graph.operators for new in expanded(operator)]
            self.graph.prune()
            self._readers = self.graph.users()

    def _run(self, operator: Operator, place: dict[Operator, list[Operator]], edit: Callable[[], Value]) -> Value:
        self._new, self._location = Graph(), operator.location
        result, made = edit(), self._new.operators
        # A later edit of the output stands nearer to the operator, so that list is kept backwards.
        place.setdefault(operator, []).extend(made if place is self._before else reversed(made))
        return result

    def _adopt(self, new: Value, result: Value) -> None:
        producer = result.producer = new.producer
        assert producer is not None and (new.shape, new.dtype) == (result.shape, result.dtype)
        producer.outputs[0] = result
