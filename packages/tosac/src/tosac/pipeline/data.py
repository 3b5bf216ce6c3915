"""The samples that each stage gets. They wait on disk, so that memory does not grow with the data."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO

from torch import Tensor
from torch.export import ExportedProgram

from arm_passes import ArmPassError, Program
from arm_passes.accuracy import work_per_call
from tosac.accuracy import NumberedSample, Spread, Survey, spread_for
from tosac.errors import TosacError
from tosac.inputs import Calls, Conversion, SampleStore

Stream = Iterable[Sequence[Tensor]]

_FOR_A_FLOAT_PROGRAM = 64
_FEWEST_FOR_SEARCH, _MOST_FOR_SEARCH, _SEARCH_WORK = 8, 256, 2_000_000_000


class Streams:
    """One method's data, read once into `file`. `is_example` says that the example inputs stand in for calibration."""

    def __init__(
        self,
        program: Program,
        conversion: Conversion,
        calibration: Stream,
        evaluation: Stream | None,
        is_example: bool,
        is_quantized: bool,
        file: IO[bytes],
    ) -> None:
        self._program, self.conversion, self.is_example = program, conversion, is_example
        self.survey, self.calibration = Survey(program), SampleStore(file)
        self.evaluation = None if evaluation is None else SampleStore(file)
        self.held_out: frozenset[int] = frozenset()
        """The numbers of the calibration samples that have set no range and no rounding."""
        # A float program only needs some samples to be measured on.
        for sample in itertools.islice(calibration, None if is_quantized else _FOR_A_FLOAT_PROGRAM):
            self.calibration.append(converted := conversion.for_program(sample))
            self.survey.add(converted)
        for sample in evaluation or ():
            assert self.evaluation is not None
            self.evaluation.append(conversion.for_program(sample))

    @cached_property
    def spread(self) -> Spread:
        return spread_for(self._program, self.survey)

    @property
    def spare(self) -> frozenset[int]:
        """With evaluation data, no calibration sample needs to be held out."""
        return self.spread.spare if self.evaluation is None else frozenset()

    def for_calibrating(self, progress: Callable[[str, float], None]) -> Iterator[Sequence[Tensor]]:
        for place in range(len(self.calibration)):
            progress("Calibrating", place / len(self.calibration))
            yield self.calibration[place]

    def first(self) -> list[Sequence[Tensor]]:
        """The first sample, if there is one."""
        return [self.calibration[0]] if len(self.calibration) else []

    def typical(self, most: int) -> list[NumberedSample]:
        """Some calibration samples, without outliers."""
        outliers = set() if self._program.states else self.survey.outliers()
        return list(_numbered(self.calibration, [n for n in self.spread.measured if n not in outliers][:most]))

    def for_measuring(self) -> Iterator[NumberedSample]:
        if self.evaluation is None:
            return _numbered(self.calibration, self.spread.measured)
        return _numbered(self.evaluation, range(1, len(self.evaluation) + 1))

    def for_search(self, worst: Iterable[int] = ()) -> Iterator[NumberedSample]:
        """Those on which a search judges its choices. The `worst` of a measurement are among them."""
        if self.evaluation is None or self._program.states:
            return self.for_measuring()
        most = min(max(_SEARCH_WORK // max(work_per_call(self._program), 1), _FEWEST_FOR_SEARCH), _MOST_FOR_SEARCH)
        numbers = range(1, len(self.evaluation) + 1)
        return _numbered(self.evaluation, sorted({*numbers[:: -(-len(numbers) // most) or 1], *worst}))


def _numbered(store: SampleStore, numbers: Iterable[int]) -> Iterator[NumberedSample]:
    return (NumberedSample(number, store[number - 1]) for number in numbers)


def example_of(exported: ExportedProgram, program: Program, required: bool) -> Stream:
    try:
        return [program.flatten_inputs(*(exported.example_inputs or ((),)))]
    except ArmPassError:
        if required:
            raise TosacError("The model has no example inputs of the compiled sizes. Give calibration data.") from None
        return []


def stream_of(data: Stream | Calls | None, method: str) -> Stream | None:
    """One method's samples."""
    return (call.inputs for _, call in data.of([method]) if call.method) if isinstance(data, Calls) else data
