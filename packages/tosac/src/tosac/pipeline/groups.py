"""Methods that share state are calibrated and measured together, in the order of their calls."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from arm_passes import calibrate_together
from exir_schema import Program
from tosac.accuracy import FloatMethod, Measurement, check_together, measure_together, representative_calls
from tosac.errors import TosacError
from tosac.guard import about
from tosac.inputs import Call, Calls
from tosac.pipeline.clock import Clock
from tosac.pipeline.data import Stream
from tosac.pipeline.method import MethodCompiler
from tosac.pipeline.outcome import Outcome
from tosac.runtime import HostRunner


@dataclass(frozen=True)
class Group:
    """Without `calibration`, each member's example inputs make one call."""

    members: Mapping[str, MethodCompiler]
    calibration: Calls | None
    evaluation: Calls | None
    clock: Clock

    @property
    def _takes_turns(self) -> bool:
        """Whether anything but a method's own calls changes its state."""
        has_resets = any(None in calls.order for calls in (self.calibration, self.evaluation) if calls)
        return len(self.members) > 1 or (has_resets and any(each.program.states for each in self.members.values()))

    def calibrate(self, is_quantized: bool) -> None:
        first = next(iter(self.members.values()))
        if not is_quantized:
            for each in self.members.values():
                each.data.skim()
        elif not self._takes_turns:
            with about(first.label):
                first.calibrate()
        elif "auto" in (first.options.precision, first.options.weight_bits):
            raise TosacError(
                f"Precision and weight_bits cannot be auto where other calls change the state of {first.method.name}. "
                "Choose them yourself, for all layers or with overrides."
            )
        else:
            prepared = {name: each.prepared for name, each in self.members.items() if each.prepared}
            with self.clock.stage("Calibrating"):
                notes = calibrate_together(prepared, self._calibration_calls())
            for name, each in self.members.items():
                each.note_calibration(notes[name])

    def outcomes(self, built: Program, runners: Mapping[str, HostRunner]) -> Iterator[Outcome]:
        measured: dict[str, Measurement] = {}
        if self._takes_turns:
            subjects = {name: (each.program, each.subject(runners[name])) for name, each in self.members.items()}
            with self.clock.stage("Measuring accuracy"):
                measured = measure_together(subjects, self._measured_calls(), self.evaluation is not None)
        for name, each in self.members.items():
            with about(each.label):
                outcome = each.outcome(built, runners[name], measured.get(name))
            yield outcome

    def _calibration_calls(self) -> Iterator[Call]:
        """Each member's samples come through its own stream, which converts them and keeps some."""
        streams = {name: iter(each.data.calibration) for name, each in self.members.items()}
        for name in self.calibration.order if self.calibration else self.members:
            if name is None or name in streams:
                yield Call(name, () if name is None else next(streams[name]))

    def _measured_calls(self) -> Iterable[tuple[int, Call]]:
        if self.evaluation:
            calls = self.evaluation.of(self.members)
        elif source := self.calibration:
            programs = {name: each.program for name, each in self.members.items()}
            calls = ((place, source[place]) for place in representative_calls(source.order, programs))
        else:
            return enumerate(Call(name, x) for name, each in self.members.items() for x in each.data.spread.first())
        return ((place, self._converted(call)) for place, call in calls)

    def _converted(self, call: Call) -> Call:
        name, inputs = call
        return Call(name, inputs if name is None else self.members[name].data.conversion.for_program(inputs))


def groups_of(
    methods: Sequence[MethodCompiler],
    calibration: Stream | Calls | None,
    evaluation: Stream | Calls | None,
    clock: Clock,
) -> list[Group]:
    groups: list[tuple[set[str], list[MethodCompiler]]] = []
    for method in methods:
        states = {state.name for state in method.program.states}
        joined = [group for group in groups if group[0] & states]
        members = [*(each for _, others in joined for each in others), method]
        groups = [*(g for g in groups if g not in joined), (states.union(*(own for own, _ in joined)), members)]
    first, second = (data if isinstance(data, Calls) else None for data in (calibration, evaluation))
    return [Group({m.method.name: m for m in methods if m in members}, first, second, clock) for _, members in groups]


def compare_with_eager(
    methods: Sequence[MethodCompiler],
    calibration: Stream | Calls | None,
    evaluation: Stream | Calls | None,
    clock: Clock,
) -> None:
    """All methods take part, since their modules may share more than the programs know of."""
    if len(methods) < 2:
        return
    calls = next((data for data in (calibration, evaluation) if isinstance(data, Calls)), None)
    floats = {
        m.method.name: FloatMethod(m.method.model, m.program, m.data.conversion, m.data.spread.samples())
        for m in methods
    }
    with clock.stage("Measuring accuracy"):
        findings = check_together(floats, calls, bool(methods[0].options.passes))
    for each in methods:
        each.mismatch = findings.get(each.method.name)
