"""Holds a few samples that stand for a whole stream."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from arm_passes import Program, Thinned, work_per_call
from arm_passes.program import value_of
from tosac.accuracy.survey import Survey

_FEWEST, _MOST, _MOST_FOR_SMALL_OUTPUTS = 2, 8, 16
_WORK = 20_000_000
_ENOUGH_VALUES = 32
_RUN = 8
_MOST_RUNS = 4


@dataclass(frozen=True, eq=False)
class Sample:
    number: int
    """Its place in the data, from 1."""
    inputs: Sequence[Tensor]

    def copied(self) -> "Sample":
        """A loader may reuse its buffers."""
        return Sample(self.number, [x.detach().clone() for x in self.inputs])


@dataclass(frozen=True, eq=False)
class _Run:
    samples: list[Sample]
    loudness: float | None


class Spread:
    """Chooses `count` runs of `length` consecutive samples: the quietest, the loudest, and others at even distances."""

    def __init__(self, survey: Survey, count: int, length: int = 1) -> None:
        self.survey, self._count, self._length = survey, count, length
        self._even = Thinned[_Run](2 * count)
        self._quietest: _Run | None = None
        self._loudest: list[_Run] = []
        self._open: list[tuple[Sample, float | None]] = []
        self._numbers = itertools.count(1)

    def watch(self, stream: Iterable[Sequence[Tensor]]) -> Iterator[Sequence[Tensor]]:
        for inputs in stream:
            self._open.append((Sample(next(self._numbers), inputs).copied(), self.survey.add(inputs)))
            if len(self._open) == self._length:
                self._close_run()
            yield inputs

    @property
    def first(self) -> list[Sequence[Tensor]]:
        """The first sample, if there is one."""
        self._close_run()
        return [run.samples[0].inputs for run in self._even.items[:1]]

    def samples(self, count: int | None = None) -> list[Sample]:
        """In their order. Outliers are left out: they would drown the others, and they have a warning of their own."""
        self._close_run()
        outliers, count = self.survey.outliers(), count or self._count
        usable = {
            run: kept
            for run in [*self._even.items, *filter(None, [self._quietest]), *self._loudest]
            if (kept := [sample for sample in run.samples if sample.number not in outliers])
        }
        start = self._even.items[:1] * (self._length > 1)  # a state is met first as it is at the start
        ends = [*start, self._quietest, next((run for run in self._loudest if run in usable), None)]
        chosen = list(dict.fromkeys(run for run in ends if run in usable))[:count]
        others = [run for run in self._even.items if run in usable and run not in chosen]
        room = min(count - len(chosen), len(others))
        chosen += [others[(2 * place + 1) * len(others) // (2 * room)] for place in range(room)]
        return sorted((sample for run in chosen if run for sample in usable[run]), key=lambda sample: sample.number)

    def _close_run(self) -> None:
        if not self._open:
            return
        levels = [loudness for _, loudness in self._open if loudness is not None]
        run = _Run([sample for sample, _ in self._open], statistics.fmean(levels) if levels else None)
        self._open = []
        self._even.add(run)
        if run.loudness is not None:
            self._quietest = min(self._quietest or run, run, key=_loudness)
            self._loudest = sorted([*self._loudest, run], key=_loudness, reverse=True)[:2]


def _loudness(run: _Run) -> float:
    return run.loudness or 0.0


def spread_for(program: Program, fewest: int) -> Spread:
    """Fewer samples of a model that is slow to run, unless it gives too few values to judge it by."""
    affordable = _WORK // max(work_per_call(program), 1)
    if program.states:
        runs = min(max(affordable // _RUN, 1), _MOST_RUNS)
        # Integers may be positions in a cache, which no sample can skip.
        is_stream = all(value_of(node).is_floating_point() for node in program.inputs)
        return Spread(Survey(program), runs, _RUN) if is_stream else Spread(Survey(program), 1, runs * _RUN)
    smallest = min((value_of(node).numel() or _ENOUGH_VALUES for node in program.outputs), default=_ENOUGH_VALUES)
    needed = min(math.ceil(_ENOUGH_VALUES / smallest), _MOST_FOR_SMALL_OUTPUTS)
    return Spread(Survey(program), max(min(affordable, _MOST), _FEWEST, fewest, needed))
