"""Memory as the NPU sees it: numbered regions, whose addresses only the driver knows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ethosu_sim.arrays import Array, DType
from ethosu_sim.errors import OutOfRegionError

WEIGHTS, SCRATCH, FAST_SCRATCH = 0, 1, 2
INTERNAL = -1
"""The NPU's own RAM, which only DMAs and table look-ups address."""

BYTE = np.dtype(np.uint8)

_OVERLAP_EFFORT = 1_000
_NAMES = {WEIGHTS: "the weights", SCRATCH: "the scratch", FAST_SCRATCH: "the fast scratch", INTERNAL: "the NPU's RAM"}


@dataclass(slots=True)
class Span:
    """Elements at regular strides in one region. They lie within the bytes from `low` to `high`."""

    region: int
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType = BYTE
    low: int = field(init=False)
    high: int = field(init=False)

    def __post_init__(self) -> None:
        self.low, self.high = self.start, self.start + self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                self.low += (extent - 1) * stride
            else:
                self.high += (extent - 1) * stride

    @classmethod
    def run(cls, region: int, start: int, length: int) -> Span:
        """Consecutive bytes."""
        return cls(region, start, (length,), (1,))

    @property
    def size(self) -> int:
        """The bytes of all elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_one_to_one(self) -> bool:
        """Whether each stride steps over all that the shorter ones cover, so that no two elements share a byte."""
        covered = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride < covered:
                return False
            covered += (extent - 1) * stride
        return True

    def __str__(self) -> str:
        return f"bytes {self.low:#x} to {self.high:#x} of {_NAMES.get(self.region, f'region {self.region}')}"


def apart(spans: Iterable[Span], others: Sequence[Span]) -> bool:
    """Whether none of them even lies between the ends of one of the others."""
    return all(a.region != b.region or a.high <= b.low or b.high <= a.low for a in spans for b in others)


def check_bounds(span: Span, sizes: Mapping[int, int], writing: bool) -> None:
    verb = "writes" if writing else "reads"
    if span.low < 0 or span.high > sizes.get(span.region, 0):
        raise OutOfRegionError(f"it {verb} {span}, which has {sizes.get(span.region, 0):#x}")
    if writing and span.region == WEIGHTS:
        raise OutOfRegionError(f"it writes {span}, which are constant")


class Memory:
    """The bytes of each region during one run.

    Regions grow as they are reached, so a size that a payload merely claims costs nothing. New bytes are noise, or with
    no generator all ones.
    """

    def __init__(self, weights: Array, noise: np.random.Generator | None) -> None:
        self._regions, self._noise = {WEIGHTS: weights}, noise

    def reserve(self, ends: Mapping[int, int]) -> None:
        for region, end in ends.items():
            old = self._regions.get(region, np.empty(0, BYTE))
            if (missing := end - len(old)) > 0:
                if self._noise is None:
                    new = np.full(missing, 0xFF, BYTE)
                else:
                    new = self._noise.bit_generator.random_raw(missing // 8 + 1).view(BYTE)[:missing]
                self._regions[region] = np.concatenate((old, new)) if len(old) else new

    def __getitem__(self, span: Span) -> Array:
        """A view, through which the elements can be written too."""
        return np.ndarray(span.shape, span.dtype, self._regions[span.region].data, span.start, span.strides)

    def overlap(self, spans: Iterable[Span], others: Sequence[Span]) -> Span | None:
        """The first that shares a byte with one of the others. Interleaved spans, as in a concatenation, share none."""
        return next((span for span in spans for other in others if self._overlaps(span, other)), None)

    def _overlaps(self, a: Span, b: Span) -> bool:
        if a.region != b.region or a.high <= b.low or b.high <= a.low:
            return False
        try:
            return bool(np.shares_memory(self[a], self[b], max_work=_OVERLAP_EFFORT))
        except np.exceptions.TooHardError:
            low = min(a.low, b.low)
            marks = Memory(np.zeros(max(a.high, b.high) - low, BYTE), None)
            first, second = (marks[replace(span, region=WEIGHTS, start=span.start - low)] for span in (a, b))
            first[...] = ~first.dtype.type(0)
            return bool(second.any())
