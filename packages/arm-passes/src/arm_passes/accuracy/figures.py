"""The figures that a comparison gives for one output."""

import math
from dataclasses import dataclass
from typing import Literal

from arm_passes.ir.origin import Origin

POOR_DB = 20.0
"""Noise of a tenth of the signal's size."""

# The share of misses that noise of about `POOR_DB` causes, and so the most that a sound program has.
_TOLERATED = {"values": 0.05, "rare_values": 0.25, "set": 0.25, "top_class": 0.05}
_SIGMAS = 2.0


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
    """What computes a joined part."""


@dataclass(frozen=True)
class Agreement:
    """Of `count` discrete results, the program gives `same` as the reference does."""

    kind: Literal["values", "rare_values", "set", "top_class"]
    same: int
    count: int
    misses: int
    """Those of the others that count against it. A top class that was almost tied does not."""

    @property
    def sqnr_db(self) -> float:
        """The misses on the scale of an SQNR, so that one target serves both. They grow as the noise's amplitude does.

        It goes by the lower end of Wilson's interval, so that bad luck on a few results is no failure.
        """
        if self.misses < 2:
            return math.inf
        spread = _SIGMAS * math.sqrt(self.misses * (1 - self.misses / self.count) + _SIGMAS**2 / 4)
        share = (self.misses + _SIGMAS**2 / 2 - spread) / (self.count + _SIGMAS**2)
        return POOR_DB - 20 * math.log10(share / _TOLERATED[self.kind])


@dataclass(frozen=True)
class SampleFigures:
    """The SQNR of the median sample and of the worst, which is the one with that number."""

    typical: Part
    worst: Part
    worst_number: int
    stands_out: bool
    """Whether the worst is further below the typical than chance would put it."""


@dataclass(frozen=True)
class OutputAccuracy:
    """The first three are None if the output has no finite quantities. `parts` has the worst first."""

    whole: Part | None
    samples: SampleFigures | None
    worst_channel: Part | None
    parts: tuple[Part, ...]
    agreements: tuple[Agreement, ...]
    join: Origin | None
    """The operator that joins the output from several tensors."""
    nan_share: float
    """Of the reference's values."""

    @property
    def weakest(self) -> Part | Agreement | None:
        """The lowest figure that is more than chance. The worst of many like channels or samples is not."""
        figures: list[Part | Agreement] = [*filter(None, [self.whole]), *self.parts, *self.agreements]
        if self.samples:
            figures += [self.samples.typical, *[self.samples.worst] * self.samples.stands_out]
        return min(figures, key=lambda figure: figure.sqnr_db, default=None)

    @property
    def weakest_db(self) -> float:
        return math.inf if self.weakest is None else self.weakest.sqnr_db
