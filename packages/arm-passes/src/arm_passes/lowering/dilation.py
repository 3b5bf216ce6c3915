"""Wide dilations, which Vela would run as one small operation for each remainder of the rows and of the columns.

The pixels that one window reads are `dilation` apart. A reshape puts rows with equal remainders below each other, and
columns with equal remainders into the same channels, so that a kernel with short gaps gives the same sums.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from arm_passes.ir.cycles import copy_cycles
from arm_passes.ir.encoding import Encoding
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.kernel import Pair, Window, convolution_cycles, convolve, fit, pair, repeated, with_side
from arm_passes.lowering.operands import Quantized, stored
from arm_passes.quantize.weights import Filter
from tosa_spec import Device, Op, Value


def is_too_wide(device: Device, window: Window) -> bool:
    sides = zip(window.size, window.dilation, strict=True)
    return any(size > 1 and step > device.max_dilation for size, step in sides)


def live_taps(window: Window, extents: Pair, outputs: Pair) -> tuple[Window, tuple[slice, slice]]:
    """The window without the outer taps that read only padding, and which taps are left."""
    kept = []
    for side in 0, 1:
        size, step, (before, _) = window.size[side], window.dilation[side], window.padding[side]
        last_start = (outputs[side] - 1) * window.stride[side] - before
        first = max(min(math.ceil(-last_start / step), before // step, size - 1), 0)
        stop = max(min(math.ceil((extents[side] + before) / step), size), first + 1)
        before, step = before - first * step, step if stop - first > 1 else 1
        after = max(last_start + first * window.dilation[side] + (stop - first - 1) * step + 1 - extents[side], 0)
        sizes, steps = with_side(window.size, side, stop - first), with_side(window.dilation, side, step)
        window = Window(sizes, window.stride, with_side(window.padding, side, (before, after)), steps)
        kept.append(slice(first, stop))
    return window, (kept[0], kept[1])


class _Phases(NamedTuple):
    """One side as the remainders of a `period`, in each of which the taps are `gap` apart.

    With its `margins`, the side is a whole number of steps. The rest of the padding is the kernel's own.
    """

    period: int
    gap: int
    margins: Pair
    before: int
    results: int

    @staticmethod
    def of(window: Window, side: int, extent: int, outputs: int, widest_gap: int) -> "_Phases":
        step = window.dilation[side]
        gap = next(gap for gap in range(widest_gap, 0, -1) if step % gap == 0)
        count = step // gap
        before, lead = divmod(window.padding[side][0], count)
        return _Phases(count, gap, (lead, -(lead + extent) % count), before, math.ceil(outputs / count))


def canvas_margins(device: Device, window: Window, extents: Pair, outputs: Pair) -> tuple[Pair, Pair]:
    """The padding that a layer copies, if its taps become channels."""
    return _Phases.of(window, 0, extents[0], outputs[0], device.max_dilation).margins, window.padding[1]


@dataclass(frozen=True)
class DilatedLayer:
    """A convolution of the NHWC image `x` at stride one. Its window has the padding that `outputs` need."""

    emit: TosaBuilder
    x: Quantized
    kernel: Filter
    window: Window
    outputs: Pair
    out: Encoding

    def cheapest(self, siblings: Sequence[tuple[Pair, Pair]], may_copy: bool) -> Value:
        """`siblings` has the canvas margins of the other layers that read `x`. All share the largest canvas."""
        (batch, height, width, channels), device = self.x.value.shape, self.emit.device
        if height == self.outputs[0] == self.window.size[0] == 1:
            return self.emit.reshape(self._turned()._by_rows(), (batch, *self.outputs, -1))
        if self.window.size[1] == 1 and width == self.outputs[1]:
            return self._by_rows()
        down, across = self._phases(0), self._phases(1)
        is_dense = self.kernel.weights.shape[3] == channels
        if may_copy and is_dense and self._taps_cycles(down) < self._channels_cycles(down, across):
            own = canvas_margins(device, self.window, (height, width), self.outputs)
            return self._taps_as_channels(down, np.max([own, *siblings], 0).tolist())
        return self._phases_as_channels(down, across)

    def _phases(self, side: int, widest_gap: int | None = None) -> _Phases:
        extent, widest_gap = self.x.value.shape[1 + side], widest_gap or self.emit.device.max_dilation
        return _Phases.of(self.window, side, extent, self.outputs[side], widest_gap)

    def _turned(self) -> "DilatedLayer":
        """One row as one column, which is a mere reshape."""
        (batch, _, width, channels), window = self.x.value.shape, self.window
        x = replace(self.x, value=self.emit.reshape(self.x.value, (batch, width, 1, channels)))
        kernel = replace(self.kernel, weights=self.kernel.weights.transpose(0, 2, 1, 3))
        turned = Window(window.size[::-1], padding=window.padding[::-1], dilation=window.dilation[::-1])
        return replace(self, x=x, kernel=kernel, window=turned, outputs=self.outputs[::-1])

    def _by_rows(self) -> Value:
        down = self._phases(0, 1)
        return self._cut(self._down(self._padded({1: down.margins}), self.kernel, self.out, down))

    def _channels_cycles(self, down: _Phases, across: _Phases) -> float:
        (batch, height, width, channels), device = self.x.value.shape, self.emit.device
        outputs, *rest = self.kernel.weights.shape
        shape, results = (outputs * across.period, *rest), math.prod(self.outputs) * outputs
        layers = convolution_cycles(device, down.results, across.results, channels * across.period, shape)
        padding = copy_cycles(device, height * width * channels) if any(down.margins + across.margins) else 0
        joining = copy_cycles(device, results) if min(down.period, across.period) > 1 else 0
        return batch * (down.period * layers + padding + joining)

    def _phases_as_channels(self, down: _Phases, across: _Phases) -> Value:
        """Each remainder of the columns is a group of channels, with the same weights as all others."""
        image = self._padded({1: down.margins, 2: across.margins})
        batch, height, width, _ = image.shape
        image = self.emit.reshape(image, (batch, height, width // across.period, -1))
        y = self._down(image, *repeated(self.kernel, self.out, across.period), down, across)
        return self._cut(self.emit.reshape(y, (*y.shape[:2], -1, len(self.kernel.weights))))

    def _taps_cycles(self, down: _Phases) -> float:
        (batch, height, width, channels), device = self.x.value.shape, self.emit.device
        outputs, rows, taps, _ = self.kernel.weights.shape
        shape, canvas = (outputs, rows, 1, taps * channels), width + sum(self.window.padding[1])
        layer = convolution_cycles(device, down.results, down.period * self.outputs[1], taps * channels, shape)
        columns = width * any(down.margins) + canvas + taps * self.outputs[1]
        return batch * (layer + copy_cycles(device, height * columns * channels, taps + 3))

    def _taps_as_channels(self, down: _Phases, margins: Sequence[Sequence[int]]) -> Value:
        """Shifted copies of the image are joined as channels, so that one operation reads the weights once."""
        emit, window, ((top, bottom), (left, right)) = self.emit, self.window, margins
        tall = self._padded({1: (top, bottom)})
        canvas = emit.concat([*self._blank(tall, left), tall, *self._blank(tall, right)], 2)
        canvas = emit.slice(canvas, 1, top - down.margins[0], canvas.shape[1] - bottom + down.margins[1])
        starts = (left - window.padding[1][0] + tap * window.dilation[1] for tap in range(window.size[1]))
        image = emit.concat([emit.slice(canvas, 2, start, start + self.outputs[1]) for start in starts], 3)
        weights = self.kernel.weights.reshape(len(self.kernel.weights), window.size[0], 1, -1)
        return self._cut(self._down(image, replace(self.kernel, weights=weights), self.out, down))

    def _blank(self, image: Value, columns: int) -> list[Value]:
        """Columns of padding. A clamp makes them, where a PAD would store them all in flash."""
        fill, width = self.x.encoding.zero_point, image.shape[2]
        parts = (self.emit.slice(image, 2, 0, min(width, columns - done)) for done in range(0, columns, width))
        return [self.emit.op(Op.CLAMP, part, min_val=fill, max_val=fill) for part in parts]

    def _down(self, image: Value, kernel: Filter, out: Encoding, down: _Phases, across: _Phases | None = None) -> Value:
        """The remainders of the rows lie side by side. A window that also slides across takes each alone."""
        emit, (batch, height, width, channels) = self.emit, image.shape
        rows = emit.reshape(image, (batch, height // down.period, -1, channels))
        if across is None:
            parts, (gap, before, columns) = [rows], (1, 0, rows.shape[2])
        else:
            parts = [emit.slice(rows, 2, start, start + width) for start in range(0, rows.shape[2], width)]
            gap, before, columns = across.gap, across.before, across.results
        window = Window(pair(kernel.weights.shape[1:3]), (1, 1), ((down.before, 0), (before, 0)), (down.gap, gap))
        fitted = (fit(emit, part, window, (down.results, columns)) for part in parts)
        sums = [stored(convolve(emit, replace(self.x, value=part), kernel, own, out)) for part, own in fitted]
        return emit.reshape(emit.concat(sums, 2), (batch, down.results * down.period, -1, len(kernel.weights)))

    def _padded(self, margins: dict[int, Pair]) -> Value:
        return self.emit.pad(self.x.value, margins, self.x.encoding.zero_point)

    def _cut(self, y: Value) -> Value:
        return self.emit.slice(self.emit.slice(y, 1, 0, self.outputs[0]), 2, 0, self.outputs[1])
