"""The samples that each stage gets. Only a few are held, so that memory does not grow with the data."""

import itertools
from collections.abc import Iterable, Sequence

from torch import Tensor
from torch.export import ExportedProgram

from arm_passes import ArmPassError, Program
from tosac.accuracy import NumberedSample, Spread, spread_for
from tosac.errors import TosacError
from tosac.inputs import Calls, Conversion
from tosac.options import Options

Stream = Iterable[Sequence[Tensor]]

_FOR_SEARCH = 8
_READ_AHEAD = 64


class Streams:
    """Reads each stream once. `spread` fills as `calibration` is read. `is_example` says that none was given."""

    def __init__(
        self,
        program: Program,
        options: Options,
        conversion: Conversion,
        calibration: Stream,
        evaluation: Stream | None,
        is_example: bool,
    ) -> None:
        self._program, self.conversion, self.is_example = program, conversion, is_example
        self._evaluation: Stream | None = None if evaluation is None else map(conversion.for_program, evaluation)
        self.spread = self._new_spread("auto" in (options.precision, options.weight_bits))
        self.calibration = self.spread.watch(map(conversion.for_program, calibration))

    @property
    def has_evaluation(self) -> bool:
        return self._evaluation is not None

    def skim(self) -> None:
        """Reads the start of the calibration data, for a float program that only needs samples to be measured on."""
        for _ in itertools.islice(self.calibration, _READ_AHEAD):
            pass

    def for_search(self) -> list[Sequence[Tensor]]:
        """The samples on which `auto` judges its choices."""
        if self._evaluation is None:
            return [sample.inputs for sample in self.spread.samples()]
        rest, spread = iter(self._evaluation), self._new_spread(True)
        # A loader may reuse its buffers.
        start = [[x.clone() for x in inputs] for inputs in spread.watch(itertools.islice(rest, _READ_AHEAD))]
        self._evaluation = itertools.chain(start, rest)
        return [sample.inputs for sample in spread.samples()]

    def for_measuring(self) -> Iterable[NumberedSample]:
        if self._evaluation is None:
            return self.spread.samples()
        return itertools.starmap(NumberedSample, enumerate(self._evaluation, 1))

    def _new_spread(self, is_searched: bool) -> Spread:
        return spread_for(self._program, _FOR_SEARCH if is_searched else 0)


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
