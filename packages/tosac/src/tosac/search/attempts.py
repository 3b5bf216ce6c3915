"""Compiles one method under its choices, and moves on what a back end cannot be brought to get right."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from arm_passes import LoweredProgram, Rejection
from tosa_opt import BackendRejected, Partition, Sample
from tosac.errors import TosacError
from tosac.pipeline import CompiledParts
from tosac.pipeline.method import MethodCompiler
from tosac.search.candidates import Choices
from tosac.search.parts import Part, Parts

_MOST_REJECTIONS = 64

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Attempt:
    """A compiled method. Its `choices` include the rejections that compiling it has met."""

    choices: Choices
    compiled: CompiledParts
    parts: Sequence[Part]
    samples: Sequence[Sample | None]
    """What each delegate is given for a calibration sample, if it is proven and that reaches it."""
    unfitted: "Attempt | None" = field(default=None, repr=False)

    def fitted(self, choices: Choices) -> "Attempt":
        """The attempt fitted into the room that those choices give, or as near as its back ends get."""
        if (room := choices.room) is None:
            return self
        each = zip(self.parts, self.compiled.partitions, self.samples, strict=True)
        compiled = replace(self.compiled, partitions=[part.fitted(old, sample, room) for part, old, sample in each])
        return replace(self, choices=replace(self.choices, room=room), compiled=compiled, unfitted=self)


@dataclass(frozen=True, eq=False)
class Draft:
    """A lowered method whose delegates are ready for their back ends. It has no `parts` if there are `rejections`."""

    method: MethodCompiler
    choices: Choices
    lowered: LoweredProgram
    parts: Sequence[Part]
    rejections: Sequence[Rejection]


def draft(method: MethodCompiler, choices: Choices, known: Parts) -> Draft:
    lowered, rejections = method.lower(choices.forms, choices.rejections), list[Rejection]()
    steps = (
        partial(known.of, method.target.backend_for(each.device), each.graph, choices.budget, method.clock)
        for each in lowered.delegates
    )
    parts = _each(lowered, steps, rejections)
    return Draft(method, choices, lowered, [] if rejections else parts, rejections)


def attempt(
    first: Draft,
    known: Parts,
    translated: Callable[[Part], Partition],
    samples_of: Callable[[CompiledParts], Sequence[Sample | None]] | None,
) -> Attempt:
    """The method, not yet fitted. With `samples_of`, its payloads are proven."""
    method, choices = first.method, first.choices
    for turn in range(_MOST_REJECTIONS):
        current = draft(method, choices, known) if turn else first
        lowered, parts, rejections = current.lowered, current.parts, list(current.rejections)
        partitions = [] if rejections else _each(lowered, (partial(translated, part) for part in parts), rejections)
        compiled = method.compiled(lowered, partitions)
        samples: Sequence[Sample | None] = [None] * len(parts)
        if samples_of and not rejections and any(part.backend.needs_proof for part in parts):
            samples = samples_of(compiled)
            proofs = (partial(_proven, *each) for each in zip(parts, samples, strict=True))
            compiled = replace(compiled, partitions=_each(lowered, proofs, rejections))
        if not rejections:
            return Attempt(choices, compiled, parts, samples)
        choices = replace(choices, rejections=(*choices.rejections, *rejections))
    raise TosacError(
        f"The back end rejects over {_MOST_REJECTIONS} operators, the last with: {choices.rejections[-1].reason}"
    )


def _proven(part: Part, sample: Sample | None) -> Partition:
    return part.proven(sample) if part.backend.needs_proof else part.translated()


def _each(
    lowered: LoweredProgram, steps: Iterable[Callable[[], _Result]], rejections: list[Rejection]
) -> list[_Result]:
    """Takes a step for each delegate. One that its back end rejects adds to `rejections`, not to the results."""
    results = []
    for delegate, step in zip(lowered.delegates, steps, strict=True):
        try:
            results.append(step())
        except BackendRejected as error:
            if error.culprit is None or not error.culprit.location:
                raise TosacError(f"{error} No single operator is responsible.") from error
            rejections.append(Rejection(delegate.device, error.culprit.label, str(error)))
    return results
