"""Judges the choices of a search by running the integer programs that they give."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from arm_passes.accuracy.comparison import OutputComparison
from arm_passes.accuracy.figures import OutputAccuracy, assured_db
from arm_passes.accuracy.sqnr import simulated
from arm_passes.errors import ArmPassError
from arm_passes.ir.evaluation import Memory, stateful, states_in
from arm_passes.ir.nodes import size_of
from arm_passes.ir.program import Program
from arm_passes.prepared import PreparedProgram

MethodCall = tuple[str | None, Sequence[Tensor]]
"""A method's name and its inputs. Without a name, it resets the state."""


@dataclass(frozen=True)
class Score:
    """The weakest figure of any output, and what can be expected of it on further samples of the same kind."""

    weakest_db: float
    assured_db: float


@dataclass(frozen=True)
class _Step:
    method: str
    inputs: Sequence[Tensor]
    states: Sequence[Tensor]
    wanted: Sequence[Tensor]
    is_first: bool


@dataclass(frozen=True)
class Trial:
    """Calibrated methods that may share state, their canonical `sources`, and the calls on which to judge them.

    `settle` makes the methods agree again on what passes between them, after a choice has changed.
    """

    methods: Mapping[str, PreparedProgram]
    sources: Mapping[str, Program]
    calls: Iterable[MethodCall]
    settle: Callable[[], None] = lambda: None

    def score(self) -> Score:
        """Of the methods as they would be lowered now."""
        self.settle()
        memory: Memory = {}
        runs = {name: simulated(each.lower(), memory=memory) for name, each in self.methods.items()}
        comparisons = {name: OutputComparison(self.sources[name]) for name in self.methods}
        for number, step in enumerate(self._steps):
            if step.is_first:
                memory.clear()
            try:
                comparisons[step.method].add(step.wanted, runs[step.method](step.inputs), number)
            except (IndexError, RuntimeError):  # rounding has moved an index out of its range
                return Score(-math.inf, -math.inf)
        calls = {name: sum(step.method == name for step in self._steps) for name in self.methods}
        scores = [score_of(self.sources[name], each.outputs(), calls[name]) for name, each in comparisons.items()]
        return Score(min(each.weakest_db for each in scores), min(each.assured_db for each in scores))

    def probes(self, method: str, most: int) -> list[list[Tensor]]:
        """The inputs and the float states of some of the method's calls, at even distances and up to the last."""
        own = [step for step in self._steps if step.method == method]
        return [[*step.inputs, *step.states] for step in own[:: -(math.ceil(len(own) / most) or 1)]]

    @cached_property
    def _steps(self) -> list[_Step]:
        return list(self._in_float())

    def _in_float(self) -> Iterator[_Step]:
        memory: Memory = {}
        for number, (name, inputs) in enumerate(self.calls, 1):
            if name is None:
                memory.clear()
                continue
            try:
                try:
                    yield self._step(name, inputs, memory)
                except (IndexError, RuntimeError):  # a cache may be full, so a new sequence starts
                    memory.clear()
                    yield self._step(name, inputs, memory)
            except (IndexError, RuntimeError) as error:
                raise ArmPassError(f"the model fails on sample {number}: {error}") from error

    def _step(self, name: str, inputs: Sequence[Tensor], memory: Memory) -> _Step:
        program, is_first = self.methods[name].program, not memory
        return _Step(name, inputs, states_in(memory, program), stateful(program, memory=memory)(inputs), is_first)


def score_of(program: Program, outputs: Sequence[OutputAccuracy], calls: int) -> Score:
    """From the figures of the program's outputs over that many calls."""
    pairs = zip(outputs, program.outputs, strict=False)
    return Score(
        min((output.weakest_db for output in outputs), default=math.inf),
        min((assured_db(output, size_of(node), calls) for output, node in pairs), default=math.inf),
    )
