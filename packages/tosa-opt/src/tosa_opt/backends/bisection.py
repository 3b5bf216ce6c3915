"""Finds the first operator that a back end gets wrong or refuses."""

import bisect
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tosa_opt.backends.samples import Array, Sample
from tosa_opt.editor import VIEWS
from tosa_spec import DType, Graph, Interpreter, Op, Operator, Value

Judge: TypeAlias = Callable[[Graph, Sequence[Sample]], str | None]
"""Compiles a graph, and says what is wrong with the result, if anything."""


class Bisection:
    """The shortest run of operators, from the start of a wrong graph, that is still wrong.

    It is right up to `known_good` and wrong up to `end`. `cuts` are the positions before that at which it can be cut.
    """

    def __init__(self, graph: Graph, samples: Sequence[Sample], judge: Judge) -> None:
        self._graph, self._values = graph, [dict[Value, Array]() for _ in samples]
        interpreter = Interpreter(graph)
        for sample, values in zip(samples, self._values, strict=True):
            interpreter.run(sample, values.__setitem__)
        ends = _ends(graph)
        index = bisect.bisect_left(ends, True, hi=len(ends) - 1, key=lambda end: bool(judge(*self.between(0, end))))
        self.cuts, self.end = [0, *ends[:index]], ends[index]
        self.known_good = self.cuts[-1]

    @property
    def culprit(self) -> Operator:
        last = self._graph.operators[self.known_good : self.end]
        return next((operator for operator in last if operator.op not in (*VIEWS, Op.RESCALE)), last[0])

    def between(self, start: int, end: int) -> tuple[Graph, list[Sample]]:
        """That run of operators as a graph, with the inputs that the samples give it."""
        operators = self._graph.operators[start:end]
        read = dict.fromkeys(value for operator in operators for value in operator.inputs)
        made = dict.fromkeys(value for operator in operators for value in operator.outputs)
        known = {value: position for position, value in enumerate(self._graph.inputs)}
        inputs = sorted((v for v in read if v.data is None and v not in made), key=lambda v: known.get(v, len(known)))
        outputs = [value for value in self._graph.outputs if value in made]
        outputs += [value for value in made if value not in read and value not in outputs]
        return Graph(inputs, outputs, operators), [[values[value] for value in inputs] for values in self._values]


def _ends(graph: Graph) -> list[int]:
    """Where the graph can be cut without parting a RESCALE from the operator that it is fused into."""
    users, ends, pending = graph.users(), [], set[Value]()
    for end, operator in enumerate(graph.operators, 1):
        passes_on = operator.op in VIEWS and operator.inputs[0] in pending
        pending.difference_update(operator.inputs)
        for value in operator.outputs:
            is_wide = value.dtype in (DType.INT32, DType.INT48) and len(users[value]) == 1
            if is_wide and (passes_on or Op.RESCALE in (operator.op, users[value][0].op)):
                pending.add(value)
        if not pending or end == len(graph.operators):
            ends.append(end)
    return ends
