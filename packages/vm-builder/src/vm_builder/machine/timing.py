"""Measuring whole runs, and each call within one."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter


@dataclass(frozen=True)
class Timing:
    """The seconds that one run took, on average, in each repeat."""

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.results)


@dataclass
class CallRecord:
    """One call instruction. `own_seconds` leaves out the calls that it made, which have a greater `depth`."""

    name: str
    depth: int
    seconds: float = 0.0
    own_seconds: float = 0.0


@dataclass(frozen=True)
class Profile:
    """What a run returned, and its calls in the order they began. Prints as a table of totals by name."""

    result: object
    calls: list[CallRecord]

    def __str__(self) -> str:
        times = defaultdict(list)
        for call in self.calls:
            times[call.name].append(call.own_seconds)
        total = sum(map(sum, times.values())) or 1.0
        rows = [
            f"{len(each):>8} {sum(each) * 1e6:>12.1f} {sum(each) / total:>6.1%}  {name}"
            for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))
        ]
        return "\n".join([f"{'calls':>8} {'own µs':>12} {'share':>6}  name", *rows])


class Recorder:
    """An instrumentation hook that times every call."""

    def __init__(self) -> None:
        self.calls: list[CallRecord] = []
        self._open: list[tuple[CallRecord, float]] = []

    def __call__(self, function: object, name: str, before: bool, *values: object) -> None:
        if before:
            self.calls.append(CallRecord(name, len(self._open)))
            self._open.append((self.calls[-1], perf_counter()))
            return
        now = perf_counter()
        record, started = self._open.pop()
        record.seconds = now - started
        record.own_seconds += record.seconds
        if self._open:
            self._open[-1][0].own_seconds -= record.seconds
