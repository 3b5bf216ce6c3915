"""Quantiles of small arrays. NumPy's own take several times as long, and their first call imports numpy.ma."""

import numpy as np

from arm_passes.ir.encoding import Floats


def median(values: Floats) -> float:
    ordered = np.sort(values, axis=None)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def quantile(values: Floats, share: float) -> float:
    """Between the two nearest values, linearly."""
    ordered = np.sort(values, axis=None)
    place, part = divmod(share * (len(ordered) - 1), 1)
    low, high = float(ordered[int(place)]), float(ordered[min(int(place) + 1, len(ordered) - 1)])
    return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """The least value that has that share of the weights at or below it."""
    order = values.argsort()
    sums = weights[order].cumsum(dtype=np.float64)
    return float(values[order[min(int((sums / sums[-1]).searchsorted(share)), len(order) - 1)]])
