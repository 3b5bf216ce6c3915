"""From what calibration saw to the range that an encoding covers."""

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from arm_passes.ir.encoding import AS_INFINITE, Encoding, Floats
from arm_passes.quantize.statistics import Statistics

Span = tuple[float, float]

EVERYTHING: Span = (-math.inf, math.inf)

# Clipping costs more than its squared error says: it has one sign, and hits the features that matter most.
_CLIPPING_PENALTY = 3.0
_CLIP_RATIOS = 2.0 ** -np.linspace(0, 4, 33)
_ENOUGH_VALUES = 20_000
_HEADROOM = 1.25
_LEAST_OUTLIER = 9e3  # below this, a value is quantized whatever else its tensor holds


class Clipping(Enum):
    """What becomes of a value's largest elements."""

    TRADED = auto()
    """They are clipped if the finer step gains more."""
    NEVER_SEEN = auto()
    """None that calibration saw is clipped."""
    NEVER = auto()
    """There is room for larger ones too."""


def choose_encoding(
    seen: Statistics,
    bits: int,
    bounds: Span = EVERYTHING,
    reached: Span = (0.0, 0.0),
    clipping: Clipping = Clipping.TRADED,
) -> Encoding:
    """The encoding with the least error on values like those seen. It covers `reached`, and is cut to `bounds`."""
    low, high = (float(np.clip(end, *bounds)) for end in (seen.low, seen.high))
    # Few values understate the range: the largest of n normal values grows as sqrt(log n).
    room = min(math.sqrt(max(math.log(_ENOUGH_VALUES) / math.log(seen.count + 1), 1.0)), 2.0)
    if bits == 16:
        needed = max(-low, high) * room * _HEADROOM * (1 if clipping is Clipping.TRADED else 2)
        needed = max(min(needed, max(-bounds[0], bounds[1]) * _HEADROOM), -reached[0], reached[1])
        # A power of two wastes at most one of the 16 bits, lets layers share their 2 KiB tables, and holds 1 exactly.
        reach = 2.0 ** math.ceil(math.log2(needed)) if needed > 1e-30 else 2.0
        return Encoding(16, reach / 32768)
    if clipping is Clipping.NEVER:
        room = max(room, _HEADROOM)
    elif clipping is Clipping.TRADED and room == 1.0:
        low, high = _least_error(seen, min(low, 0.0), max(high, 0.0), bounds)
    low, high = min(low * room, reached[0]), max(high * room, reached[1])
    return Encoding.covering(max(low, bounds[0]), min(high, bounds[1]), 8)


def is_quantizable(seen: Statistics, bounds: Span) -> bool:
    """False for NaN and infinities, and for huge values beside which many others would round to zero."""
    reach = max(-max(seen.low, bounds[0]), min(seen.high, bounds[1]))
    if seen.has_nan or not seen.count or reach >= AS_INFINITE:
        return False
    if reach < _LEAST_OUTLIER:
        return True
    values, shares = seen.histogram()
    nonzero = np.abs(values) > 1e-30
    return bool(shares[nonzero & (np.abs(values) < reach / 4096)].sum() <= shares[nonzero].sum() / 4)


def _least_error(seen: Statistics, low: float, high: float, bounds: Span) -> Span:
    values, shares = seen.histogram()
    values = np.clip(values, *bounds)
    lows, highs = low * _CLIP_RATIOS, high * _CLIP_RATIOS
    below = np.square(np.maximum(lows[:, None] - values, 0)) @ shares
    above = np.square(np.maximum(values - highs[:, None], 0)) @ shares
    inexact = shares[np.abs(values) > 1e-30].sum()  # zero is always exact
    rounding = inexact * np.square((highs[None, :] - lows[:, None]) / 255) / 12
    errors = _CLIPPING_PENALTY * (below[:, None] + above[None, :]) + rounding
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[i]), float(highs[j])


def sqnr_db(seen: Statistics, encoding: Encoding) -> float:
    """How well an encoding holds the values seen, by the size of its step."""
    values, shares = seen.histogram()
    power = np.square(np.clip(values, encoding.low, encoding.high)) @ shares
    return 10 * math.log10(max(power, 1e-60) * 12 / np.square(encoding.scales).mean())


def active_span(function: Callable[[Floats], Floats], seen: Statistics, tolerance: float, reach: float = 0) -> Span:
    """Where the function still changes by more than `tolerance`, well beyond the values seen and up to `reach`."""
    grid = _grid(max(4 * seen.reach, reach))
    results = function(grid)
    with np.errstate(invalid="ignore"):
        leaves_first = np.flatnonzero(~(np.abs(results - results[0]) <= tolerance))
        leaves_last = np.flatnonzero(~(np.abs(results - results[-1]) <= tolerance))
    if not len(leaves_first) or not len(leaves_last):
        return EVERYTHING
    first, last = leaves_first[0] - 1, leaves_last[-1] + 1
    return grid[first] if first > 0 else -math.inf, grid[last] if last < len(grid) - 1 else math.inf


def image_span(function: Callable[[Floats], Floats], seen: Statistics) -> Span:
    """The values that the function takes on and well beyond those seen."""
    results = function(_grid(4 * seen.reach))
    results = results[~np.isnan(results)]
    return (float(results.min()), float(results.max())) if len(results) else EVERYTHING


def _grid(reach: float) -> Floats:
    reach = min(max(reach, 4e-6), AS_INFINITE)
    far = np.geomspace(min(reach / 256, 1e-2), reach, 512)
    return np.asarray(np.unique(np.concatenate([-far, far, np.linspace(-reach, reach, 1025)])))
