"""Measures methods that share state, by calling them in the order of the data."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from arm_passes.accuracy.structure import work_per_call
from arm_passes.accuracy.trial import MethodCall
from arm_passes.checks.measurement import Measurement, Meter, Subject
from arm_passes.checks.reference import Reference
from arm_passes.checks.spread import NumberedSample
from arm_passes.errors import ArmPassError
from arm_passes.ir.evaluation import Memory
from arm_passes.ir.program import Program
from arm_passes.quantize.growth import recurrent_states

_FEWEST_FURTHER_CALLS, _MOST_FURTHER_CALLS = 3, 32
_WORK = 200_000_000
"""The multiply-accumulates that calls beyond the fewest may take."""
_FURTHER_SHARE = 0.25
"""Or this share of the first call of each method, as where an encoder takes far longer than a decoder."""


def measure_together(
    methods: Mapping[str, tuple[Program, Subject]], calls: Iterable[tuple[int, MethodCall]], is_unseen: bool
) -> dict[str, Measurement]:
    """Each method has its float program and a subject, whose runners share their state. `calls` are numbered from 0."""
    memory: Memory = {}
    meters = {
        name: Meter(subject, Reference(program, memory=memory), is_unseen, takes_turns=True)
        for name, (program, subject) in methods.items()
    }
    first = next(iter(meters.values()))
    first.restart()
    for place, (name, inputs) in calls:
        if name is None:
            first.restart()
            continue
        failure = methods[name][1].runner.failure
        try:
            meters[name].add(NumberedSample(place + 1, inputs))
        except (ArmPassError, failure) as error:
            raise failure(f"In method {name}: {error}") from error
    return {name: meter.finish() for name, meter in meters.items()}


def representative_calls(order: Sequence[str | None], programs: Mapping[str, Program]) -> Iterator[int]:
    """The places of enough calls to see every method: beginnings of sequences, since no call can be left out of one."""
    work, unseen = {name: work_per_call(program) for name, program in programs.items()}, set(programs)
    own = ((place, name) for place, name in enumerate(order) if name is None or name in programs)
    if recurrent_states(programs.values()):  # their errors add up to the end
        yield from (place for place, _ in own)
        return
    for is_reset, run in itertools.groupby(own, key=lambda call: call[1] is None):
        calls = [(place, name or "") for place, name in run]
        ahead = unseen.intersection(name for _, name in calls)
        if is_reset:
            yield calls[0][0]
        elif ahead:
            unseen -= ahead
            further = spent = 0
            affordable = max(_WORK, sum(work[name] for name in ahead) * _FURTHER_SHARE)
            for place, name in calls:
                if not ahead:
                    further, spent = further + 1, spent + work[name]
                    if further > _MOST_FURTHER_CALLS or (further > _FEWEST_FURTHER_CALLS and spent > affordable):
                        break
                ahead.discard(name)
                yield place
