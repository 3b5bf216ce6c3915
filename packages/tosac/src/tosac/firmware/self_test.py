"""The calls of the self-test, with the results that the TOSA graphs give for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TypeAlias

from torch import Tensor

from tosac.build.arrays import dtype_name, to_array
from tosac.errors import TosacError
from tosac.exactness import is_exact
from tosac.firmware.synthetic import STYLES, synthetic_inputs
from tosac.pipeline import Outcome
from tosac.runtime.runner import HostMachine, HostRunner

_TOLERANCE = 0.02  # of an output's largest value
_STEPS_IN_LOOPS, _STEPS_PER_INSTRUCTION = 200_000, 100  # a made-up input may keep a loop going for ever

_Calls: TypeAlias = list[tuple[int, Sequence[Tensor]]]


@dataclass(frozen=True)
class Expected:
    """`tolerance` is in the output's own units."""

    data: bytes
    tolerance: float


@dataclass(frozen=True)
class SampleCall:
    method: int
    inputs: list[bytes]
    outputs: list[Expected]


@dataclass
class _Trial:
    """Each call is a method's number and its inputs. `results` end before the one that met the `failure`."""

    calls: _Calls
    results: list[list[Tensor]] = field(default_factory=list)
    failure: str = ""

    @property
    def is_finite(self) -> bool:
        return all(bool(result.isfinite().all()) for results in self.results for result in results)


def sample_calls(outcomes: Sequence[Outcome], source: str) -> list[SampleCall]:
    """One call of each method from the initial state, and a second round if there is state for it to read."""
    program = outcomes[0].program
    if any(str(op).startswith("aten::rand") for plan in program.execution_plan for op in plan.operators):
        raise TosacError("The model draws random numbers, so firmware could not test itself. Pass them as an input.")
    turns = list(product(range(2 if any(outcome.states for outcome in outcomes) else 1), range(len(outcomes))))
    machine = HostMachine(program, {o.method: [p.graph for p in o.partitions] for o in outcomes})
    trials = []
    for calls in _synthetic(outcomes, turns) if source == "synthetic" else _calibration(outcomes, turns):
        trials.append(trial := _tried(machine, outcomes, calls))
        if len(trial.results) == len(turns) and trial.is_finite:
            break
    best = max(trials, key=lambda trial: (len(trial.results), trial.is_finite))
    if not best.results:
        remedy = " Use self_test='calibration' (--self-test calibration), which stores real samples in the firmware."
        raise TosacError(
            f"The self-test has no input that the model takes. {best.failure}.{remedy * (len(trials) > 1)}"
        )
    same_bits = all(map(is_exact, program.execution_plan))
    return [
        SampleCall(
            index,
            list(map(_bytes, inputs)),
            [Expected(_bytes(y), 0.0 if same_bits else _tolerance(y)) for y in results],
        )
        for (index, inputs), results in zip(best.calls, best.results, strict=False)
    ]


def _synthetic(outcomes: Sequence[Outcome], turns: Sequence[tuple[int, int]]) -> Iterator[_Calls]:
    methods = [(outcome.program.method(outcome.method), outcome.inputs) for outcome in outcomes]
    for style in STYLES:
        yield [(index, list(synthetic_inputs(*methods[index], style, seed))) for seed, (_, index) in enumerate(turns)]


def _calibration(outcomes: Sequence[Outcome], turns: Sequence[tuple[int, int]]) -> Iterator[_Calls]:
    if lacking := [outcome.method for outcome in outcomes if not outcome.samples]:
        raise TosacError(
            f"There is no calibration sample for {lacking[0]}: none was given, or the compiled model is a copy. "
            "Use the synthetic self-test."
        )
    yield [(index, (samples := outcomes[index].samples)[turn % len(samples)]) for turn, index in turns]


def _tried(machine: HostMachine, outcomes: Sequence[Outcome], calls: _Calls) -> _Trial:
    """Ends early at a call that its inputs or the state before it do not allow, as when a cache is full."""
    program, trial = outcomes[0].program, _Trial(calls)
    size = sum(1 for plan in program.execution_plan for _ in plan.calls())
    machine.restart(most_steps=_STEPS_IN_LOOPS + _STEPS_PER_INSTRUCTION * size)
    try:
        for index, inputs in calls:
            trial.results.append(HostRunner(program, method=outcomes[index].method, machine=machine).run(inputs))
    except TosacError as error:
        trial.failure = str(error).rstrip(".")
    return trial


def _tolerance(result: Tensor) -> float:
    """A last bit that differs in a float can move a value after it by a step. Indices and flags must be the same."""
    if result.is_floating_point() or result.is_complex():
        return _TOLERANCE * float(result.abs().nan_to_num(0, 0, 0).max()) if result.numel() else 0.0
    is_quantized = dtype_name(result.dtype) in ("int8", "uint8", "int16")
    return _TOLERANCE * 256 ** result.element_size() / 2 if is_quantized else 0.0


def _bytes(tensor: Tensor) -> bytes:
    return to_array(tensor.contiguous()).tobytes()
