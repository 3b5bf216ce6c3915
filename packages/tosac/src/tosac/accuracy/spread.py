"""Keeps a few samples that represent a whole stream."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from arm_passes import Program
from arm_passes.accuracy import Thinned, work_per_call
from arm_passes.program import value_of
from tosac.accuracy.survey import Survey

_FEWEST, _MOST = 2, 8
_WORK = 20_000_000
"""The multiply-accumulates that measuring can always afford."""
_SAMPLES_PER_EXTRA = 8
"""One more sample is measured for this many in the stream, which keeps the cost a small share of calibration's."""
_ENOUGH_VALUES, _MOST_FOR_SMALL_OUTPUTS = 32, 16
_SEGMENT_LENGTH, _MOST_SEGMENTS = 8, 4


@dataclass(frozen=True, eq=False)
class NumberedSample:
    number: int
    """Its place in the data, from 1."""
    inputs: Sequence[Tensor]

    def copied(self) -> "NumberedSample":
        """A loader may reuse its buffers."""
        return NumberedSample(self.number, [x.detach().clone() for x in self.inputs])


@dataclass(frozen=True, eq=False)
class _Segment:
    samples: list[NumberedSample]
    loudness: float | None


class Spread:
    """Chooses segments of `length` consecutive samples: the quietest, the loudest, and others at even distances.

    It chooses `fewest` of them from a short stream, and up to `most` from a long one.
    """

    def __init__(self, program: Program, fewest: int, most: int, length: int = 1) -> None:
        self.survey, self._fewest, self._most, self._length = Survey(program), fewest, most, length
        self._even = Thinned[_Segment](2 * most)
        self._quietest: _Segment | None = None
        self._loudest: list[_Segment] = []
        self._open: list[tuple[NumberedSample, float | None]] = []
        self._seen = 0

    def watch(self, stream: Iterable[Sequence[Tensor]]) -> Iterator[Sequence[Tensor]]:
        for inputs in stream:
            self._seen += 1
            self._open.append((NumberedSample(self._seen, inputs).copied(), self.survey.add(inputs)))
            if len(self._open) == self._length:
                self._close_segment()
            yield inputs

    def first(self) -> list[Sequence[Tensor]]:
        """The first sample, if there is one."""
        self._close_segment()
        return [segment.samples[0].inputs for segment in self._even.items[:1]]

    def samples(self) -> list[NumberedSample]:
        """In stream order. Outliers are left out: they would dominate the SQNR, and get a warning of their own."""
        self._close_segment()
        outliers = self.survey.outliers()
        count = min(max(self._fewest, 1 + self._seen // (_SAMPLES_PER_EXTRA * self._length)), self._most)
        usable = {
            segment: kept
            for segment in [*self._even.items, *filter(None, [self._quietest]), *self._loudest]
            if (kept := [sample for sample in segment.samples if sample.number not in outliers])
        }
        start = self._even.items[:1] if self._length > 1 else []  # the initial state belongs to the first samples
        wanted = [*start, self._quietest, next((segment for segment in self._loudest if segment in usable), None)]
        chosen = list(dict.fromkeys(segment for segment in wanted if segment and segment in usable))[:count]
        others = [segment for segment in self._even.items if segment in usable and segment not in chosen]
        room = min(count - len(chosen), len(others))
        chosen += [others[(2 * place + 1) * len(others) // (2 * room)] for place in range(room)]
        return sorted(itertools.chain(*map(usable.__getitem__, chosen)), key=lambda sample: sample.number)

    def _close_segment(self) -> None:
        if not self._open:
            return
        levels = [loudness for _, loudness in self._open if loudness is not None]
        segment = _Segment([sample for sample, _ in self._open], statistics.fmean(levels) if levels else None)
        self._open = []
        self._even.add(segment)
        if segment.loudness is not None:
            self._quietest = min(self._quietest or segment, segment, key=_loudness)
            # The second loudest is kept in case the loudest is an outlier.
            self._loudest = sorted([*self._loudest, segment], key=_loudness, reverse=True)[:2]


def _loudness(segment: _Segment) -> float:
    return segment.loudness or 0.0


def spread_for(program: Program, fewest: int) -> Spread:
    """A model that is slow to run gets fewer samples, unless its outputs have too few values to judge it by."""
    work = max(work_per_call(program), 1)
    if program.states:
        segments = min(max(_WORK // work, 1), _MOST_SEGMENTS)
        if all(value_of(node).is_floating_point() for node in program.inputs):
            return Spread(program, segments, _MOST_SEGMENTS, _SEGMENT_LENGTH)
        # Integer inputs may be positions in a cache, so no sample can be skipped.
        return Spread(program, 1, 1, segments * _SEGMENT_LENGTH)
    smallest = min((value_of(node).numel() or _ENOUGH_VALUES for node in program.outputs), default=_ENOUGH_VALUES)
    needed = min(math.ceil(_ENOUGH_VALUES / smallest), _MOST_FOR_SMALL_OUTPUTS)
    count = max(min(_WORK // work, _MOST), _FEWEST, fewest, needed)
    return Spread(program, count, max(count, _MOST))
