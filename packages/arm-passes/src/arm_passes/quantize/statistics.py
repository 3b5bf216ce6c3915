"""What calibration remembers of a value. Its size does not grow with the number of samples."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from arm_passes.ir.encoding import AS_INFINITE, Array, Floats
from arm_passes.ir.quantiles import weighted_quantile

# A bin is a float's sign, exponent and first four fraction bits, so the histogram needs no range in advance.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
_MOST_BINNED = 1 << 15
_LEAST_FOR_VARIANCE, _QUIET_SHARE = 16, 0.1
_CHANCE_IN_ONE_VALUE = 2 * (10 / math.log(10)) ** 2  # the variance of a normal sample's level in dB, times its size


@dataclass
class Channels:
    """The range and the sum of each channel of a value, along one axis."""

    axis: int
    low: Floats
    high: Floats
    total: Floats
    count: int
    peaks: Floats
    """Summed over the samples: how far each channel went below zero, and how far above."""

    def __add__(self, other: "Channels") -> "Channels":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Channels(
            self.axis, low, high, self.total + other.total, self.count + other.count, self.peaks + other.peaks
        )

    @property
    def means(self) -> Floats:
        return self.total / self.count


@dataclass
class Statistics:
    """What calibration saw of one value.

    `low` and `high` ignore NaN. With a `channel_axis`, each channel's range and mean are kept too.
    """

    channel_axis: int | None = None
    low: float = math.inf
    high: float = -math.inf
    count: int = 0
    has_nan: bool = False
    channels: Channels | None = None
    samples: int = 0
    peaks: Floats = field(default_factory=lambda: np.zeros(2))
    """Summed over the samples: how far the value went below zero, and how far above."""
    _bins: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    _counts: Floats = field(default_factory=lambda: np.zeros(0))
    _variances: Counter[int] = field(default_factory=Counter)
    """How many samples had a variance of about each power of two."""
    _levels: Floats = field(default_factory=lambda: np.zeros(4))
    """Summed over those samples: one, the variance in dB, its square, and the share of that square that is chance."""
    _quantiles: dict[float, float] = field(default_factory=dict, init=False, compare=False)
    """Those that have been asked for since the last sample. Every plan asks for the same ones."""

    def record(self, x: Tensor) -> None:
        if not x.numel():
            return
        self._quantiles.clear()
        x = x.float()
        extremes = self._extremes(x)
        if np.isnan(extremes).any():
            self.has_nan = True
            x = torch.where(x.isnan(), 0.0, x)
            extremes = self._extremes(x)
        if self.channel_axis is not None:
            self._record_channels(x, self.channel_axis, extremes)
        low, high = float(extremes.min()), float(extremes.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.count, self.samples = self.count + x.numel(), self.samples + 1
        self.peaks = self.peaks + np.maximum([-low, high], 0)

        flat = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).reshape(-1).numpy()
        stride = _stride(flat.size)
        spread = np.ascontiguousarray(flat[::stride])
        if len(spread) >= _LEAST_FOR_VARIANCE and -AS_INFINITE < low < high < AS_INFINITE:
            deviations = spread.astype(np.float64)
            deviations -= deviations.sum() / len(spread)
            variance = max(np.einsum("i,i", deviations, deviations) / len(spread), 1e-60)
            self._variances[round(math.log2(variance))] += 1
            level = 10 * math.log10(variance)
            self._levels = self._levels + np.array([1, level, level**2, _CHANCE_IN_ONE_VALUE / len(spread)])
        counts = np.bincount(_bin_of(spread), minlength=_BINS) * float(stride)
        counts[self._bins] += self._counts
        if stride > 1:  # a rare outlier that the stride steps over still counts once
            counts[_bin_of(extremes.ravel())] += 1
        self._bins = np.flatnonzero(counts != 0)
        self._counts = counts[self._bins]

    def __add__(self, other: "Statistics") -> "Statistics":
        """As if the values of both had been recorded together. Their channels must be the same."""
        counts = np.zeros(_BINS)
        for each in self, other:
            counts[each._bins] += each._counts
        first, second, bins = self.channels, other.channels, np.flatnonzero(counts)
        return Statistics(
            self.channel_axis,
            min(self.low, other.low),
            max(self.high, other.high),
            self.count + other.count,
            self.has_nan or other.has_nan,
            first + second if first and second else first,
            self.samples + other.samples,
            self.peaks + other.peaks,
            bins,
            counts[bins],
            self._variances + other._variances,
            self._levels + other._levels,
        )

    def histogram(self) -> tuple[Floats, Floats]:
        """The middle of each bin, which is within 3% of its values, and the bin's share of all values."""
        with np.errstate(invalid="ignore"):
            middles = ((self._bins << _DROPPED_BITS) + (1 << (_DROPPED_BITS - 1))).astype(np.uint32).view(np.float32)
            values = np.where(np.isnan(middles), np.copysign(np.inf, middles), middles).astype(np.float64)
        return np.clip(values, self.low, self.high), self._counts / self._counts.sum()

    @property
    def reach(self) -> float:
        """The largest magnitude."""
        return max(-self.low, self.high, 0.0)

    @property
    def variation(self) -> float:
        """How many times further the loudest sample reached than the average one."""
        usual = self.peaks[0 if -self.low > self.high else 1] / max(self.samples, 1)
        return float(self.reach / usual) if 0 < usual < AS_INFINITE else 1.0

    @property
    def diversity_db(self) -> float | None:
        """The deviation of the samples' levels, beyond chance. None if the samples are too few or too small to tell."""
        count, total, squares, chance = self._levels
        return math.sqrt(max((squares - total**2 / count) / (count - 1) - chance / count, 0.0)) if count > 2 else None

    @property
    def power(self) -> float:
        """The mean square."""
        values, shares = self.histogram()
        return float(np.square(values) @ shares)

    @property
    def quiet_variance(self) -> float:
        """The variance within a quiet sample: one in ten has less. If samples are tiny, that of all values."""
        if not self._variances:
            values, shares = self.histogram()
            return float(np.square(values - values @ shares) @ shares)
        exponents, counts = np.array(list(self._variances.items()), np.float64).T
        return float(2.0 ** weighted_quantile(exponents, counts, _QUIET_SHARE))

    def quantile(self, share: float) -> float:
        """The magnitude below which that share of the values lies, leaving out zeros."""
        if share not in self._quantiles:
            self._quantiles[share] = self._quantile(share)
        return self._quantiles[share]

    def _quantile(self, share: float) -> float:
        values, shares = self.histogram()
        counted = np.abs(values) > 1e-30
        if not counted.any():
            return 0.0
        return weighted_quantile(np.abs(values[counted]), shares[counted], share)

    def _extremes(self, x: Tensor) -> Array:
        others = [axis for axis in range(x.dim()) if axis != self.channel_axis]
        if self.channel_axis is None:
            return torch.stack(x.aminmax()).numpy()
        return torch.stack((x.amin(others), x.amax(others)) if others else (x, x)).numpy()

    def _record_channels(self, x: Tensor, axis: int, extremes: Array) -> None:
        others = [other for other in range(x.dim()) if other != axis]
        low, high = extremes.astype(np.float64)
        total, count = (x.sum(others) if others else x).double().numpy(), x.numel() // x.shape[axis]
        new = Channels(axis, low, high, total, count, np.maximum([-low, high], 0))
        self.channels = new if self.channels is None else self.channels + new


def _bin_of(values: Array) -> Array:
    return values.view(np.uint32) >> _DROPPED_BITS


def _stride(count: int) -> int:
    """A step through the elements that shares no factor with any axis, so it visits every channel."""
    stride = count // _MOST_BINNED or 1
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride
