"""Sliding maxima along one side. A pool compares every tap of every window, where neighbours could share the work."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from arm_passes.ir.cycles import MOST_PARTS, copy_cycles, pool_cycles
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.kernel import with_side
from tosa_spec import DType, Op, Value

_LEAST_GAIN = 1.2  # a pool is one operation, which a cascade can pass through


def pairwise_extreme(emit: TosaBuilder, op: Op, a: Value, b: Value) -> Value:
    """MAXIMUM or MINIMUM of two narrow values. TOSA has these only for int32."""
    return emit.rescale(emit.op(op, *(emit.rescale(x, 1.0, DType.INT32) for x in (a, b))), 1.0, a.dtype)


class _Windows(NamedTuple):
    """Windows of `size` positions at every step along an axis, the first of which starts `before` it."""

    extent: int
    size: int
    before: int = 0
    after: int = 0

    @property
    def results(self) -> int:
        return self.extent + self.before + self.after - self.size + 1

    def at(self, index: int) -> range:
        return range(max(index - self.before, 0), min(index - self.before + self.size, self.extent))

    @property
    def halves(self) -> "_Windows":
        """The unpadded windows of which any two ends cover one of these."""
        return _Windows(self.extent, math.ceil(self.size / 2))

    def groups(self) -> Iterator[tuple[int, list[range]]]:
        """Runs of windows that all reach up to one position, with that position."""
        index = 0
        while index < self.results:
            pivot = self.at(index).stop
            group = [self.at(i) for i in range(index, self.results) if self.at(i).start < pivot]
            yield pivot, group
            index += len(group)


class SlidingMaximum:
    """The maximum over each window along one side of an NHWC image, at stride one, in the cheapest of three ways."""

    def __init__(self, emit: TosaBuilder, image: Value, side: int, size: int) -> None:
        self._emit, self._image, self._side, self._axis = emit, image, side, 1 + side
        self._size = size
        self._line = math.prod(image.shape) // image.shape[self._axis]

    def __call__(self, padding: tuple[int, int]) -> Value:
        return self._cheapest(_Windows(self._image.shape[self._axis], self._size, *padding))

    def _cheapest(self, windows: _Windows) -> Value:
        if windows.size == 1:
            return self._image
        ways = self._pooled, self._by_halves, self._by_running
        prices = self._cycles(windows)
        return ways[prices.index(min(prices))](windows)

    def _cycles(self, windows: _Windows) -> list[float]:
        device, results = self._emit.device, windows.results * self._line
        channels = self._image.shape[3]
        pooled = pool_cycles(device, results // channels, channels, windows.size, 1)
        pooled /= _LEAST_GAIN if windows.size == self._size else 1
        if windows.size > windows.extent or max(windows.before, windows.after) > windows.size // 2:
            return [pooled]
        halves = min(self._cycles(windows.halves)) if windows.halves.size > 1 else 0
        by_halves = halves + copy_cycles(device, results, 1 + bool(windows.before) + bool(windows.after))
        if windows.results > MOST_PARTS:
            return [pooled, by_halves]
        steps = windows.results + sum(group[-1].stop - group[0].start - 2 for _, group in windows.groups())
        return [pooled, by_halves, copy_cycles(device, steps * self._line, steps)]

    def _pooled(self, windows: _Windows) -> Value:
        size = with_side((1, 1), self._side, windows.size)
        down, across = with_side(((0, 0), (0, 0)), self._side, (windows.before, windows.after))
        return self._emit.op(Op.MAX_POOL2D, self._image, kernel=size, stride=(1, 1), pad=down + across)

    def _by_halves(self, windows: _Windows) -> Value:
        """Each window is two that overlap. Beside the padding, one of them stays at the edge."""
        emit, halves, parts = self._emit, self._cheapest(windows.halves), []
        for first, stop in pairwise(sorted({0, windows.before, windows.results - windows.after, windows.results})):
            head, tail = windows.at(first), windows.at(stop - 1)
            fronts = emit.slice(halves, self._axis, head.start, tail.start + 1)
            backs = emit.slice(halves, self._axis, head.stop - windows.halves.size, tail.stop - windows.halves.size + 1)
            parts.append(pairwise_extreme(emit, Op.MAXIMUM, fronts, backs))
        return emit.concat(parts, self._axis)

    def _by_running(self, windows: _Windows) -> Value:
        """Running maxima go both ways from a pivot, and each window joins two. That takes three steps at any size."""
        parts = []
        for pivot, group in windows.groups():
            behind = self._running(range(pivot - 1, group[0].start - 1, -1))
            ahead = self._running(range(pivot, group[-1].stop))
            for window in group:
                front, back = behind[window.start], ahead.get(window.stop - 1)
                parts.append(front if back is None else pairwise_extreme(self._emit, Op.MAXIMUM, front, back))
        return self._emit.concat(parts, self._axis)

    def _running(self, positions: range) -> dict[int, Value]:
        maxima: dict[int, Value] = {}
        for position in positions:
            line, earlier = self._emit.slice(self._image, self._axis, position, position + 1), position - positions.step
            maxima[position] = pairwise_extreme(self._emit, Op.MAXIMUM, maxima[earlier], line) if maxima else line
        return maxima
