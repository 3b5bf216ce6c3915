"""The figures that a comparison gives for one output."""

import math
from dataclasses import dataclass
from typing import Literal

from arm_passes.ir.origin import Origin

POOR_DB = 20.0
"""The SQNR below which a result counts as poor: an RMS error of 10%."""

# For each kind of discrete result, the miss rate that is as bad as an SQNR of `POOR_DB`.
_TOLERATED_MISSES = {"values": 0.025, "rare_values": 0.25, "set": 0.25, "top_class": 0.05}
_SIGMAS = 2.0
_USUAL_GAP_DB, _MOST_BY_CHANCE_DB = 4.0, 8.0


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal or math.isinf(noise):
        return -math.inf if noise else math.inf
    return 10 * (math.log10(signal) - math.log10(noise))


@dataclass(frozen=True)
class Part:
    """Some of an output's values, with their SQNR and their root mean square. `where` is an index, like `[:, 4:]`."""

    kind: Literal["whole", "sample", "joined", "quiet", "noisy", "channel", "centered"]
    where: str
    sqnr_db: float
    rms: float
    origin: Origin | None = None
    """For a joined part, the operator that computes it."""


@dataclass(frozen=True)
class Agreement:
    """How often the program gives the reference's discrete results: `same` times of `count`."""

    kind: Literal["values", "rare_values", "set", "top_class"]
    same: int
    count: int
    misses: int
    """The differences that count as errors. Picking a class that was almost tied with the top one is none."""

    @property
    def sqnr_db(self) -> float:
        """The miss rate as an equivalent SQNR, so that one threshold serves both. Half the rate is 6 dB more.

        The rate is the lower bound of the Wilson score interval, so that a few unlucky results do not fail.
        """
        if self.misses < 2:
            return math.inf
        spread = _SIGMAS * math.sqrt(self.misses * (1 - self.misses / self.count) + _SIGMAS**2 / 4)
        share = (self.misses + _SIGMAS**2 / 2 - spread) / (self.count + _SIGMAS**2)
        return POOR_DB - 20 * math.log10(share / _TOLERATED_MISSES[self.kind])


@dataclass(frozen=True)
class SampleFigures:
    """The SQNR of the median sample and of the worst sample."""

    typical: Part
    worst: Part
    worst_number: int
    stands_out: bool
    """Whether the worst is further below the typical than chance would put it."""


@dataclass(frozen=True)
class OutputAccuracy:
    """All the figures of one output.

    `whole`, `samples` and `worst_channel` are None without finite values to measure. `parts` is worst first.
    """

    whole: Part | None
    samples: SampleFigures | None
    worst_channel: Part | None
    parts: tuple[Part, ...]
    agreements: tuple[Agreement, ...]
    join: Origin | None
    """The operator that joins the output from several tensors."""
    decided_by: Origin | None
    """For a discrete output, the last operator that makes it from floats, such as an argmax or a comparison."""
    nan_share: float
    """The share of the reference's values that are NaN."""

    @property
    def weakest(self) -> Part | Agreement | None:
        """The lowest significant figure. The worst of many similar channels or samples is low only by chance."""
        figures: list[Part | Agreement] = [*filter(None, [self.whole]), *self.parts, *self.agreements]
        if self.samples:
            figures += [self.samples.typical, *[self.samples.worst] * self.samples.stands_out]
        return min(figures, key=lambda figure: figure.sqnr_db, default=None)

    @property
    def weakest_db(self) -> float:
        return math.inf if self.weakest is None else self.weakest.sqnr_db


def assured_db(output: OutputAccuracy, size: int, samples: int) -> float:
    """The weakest figure, less what chance may have added to it in that many samples of `size` values."""
    tolerated = ((each.misses / each.count / _TOLERATED_MISSES[each.kind], each) for each in output.agreements)
    by_misses = [POOR_DB - 20 * math.log10(share) for share, each in tolerated if each.misses > 1]
    by_chance = 0.0
    if output.samples and math.isfinite(output.weakest_db):
        # The powers of n normal values of signal and of noise have a ratio whose deviation is 2 / sqrt(n).
        by_values = _SIGMAS * 10 / math.log(10) * 2 / math.sqrt(size * samples)
        gap = max(output.samples.typical.sqnr_db - output.samples.worst.sqnr_db, 0.0)
        # Where some samples are far worse than others, the worst of many will make most of the noise.
        by_tail = max(gap - _USUAL_GAP_DB, 0.0) / 2
        by_chance = min(math.hypot(by_values, gap / math.sqrt(samples)) + by_tail, _MOST_BY_CHANCE_DB)
    return min([output.weakest_db - by_chance, *by_misses])
