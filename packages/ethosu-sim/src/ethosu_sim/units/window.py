"""The window that convolutions and pools slide over their input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array, DType


@dataclass(frozen=True)
class Side:
    """The window along the rows or the columns. `size` includes the gaps of a dilation."""

    outputs: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def taps(self) -> int:
        return (self.size - 1) // self.dilation + 1

    @property
    def reach(self) -> int:
        """The input that the outputs need, with padding."""
        return (self.outputs - 1) * self.stride + self.size

    @property
    def inside(self) -> int:
        """The input without padding. No register holds the input's size: the NPU works it out like this."""
        return self.reach - self.before - self.after

    def tap(self, number: int) -> slice:
        """The positions in the padded input that one tap reads."""
        start = number * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)

    def inputs_of(self, outputs: range, factor: int) -> range:
        """The positions that some outputs read, in an input that is upscaled by `factor`."""
        start = max(outputs.start * self.stride - self.before, 0)
        stop = min(outputs[-1] * self.stride + self.size - self.before, self.inside)
        return range(start // factor, -(-stop // factor))

    def counts(self) -> Array:
        """How many taps of each output lie outside the padding."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.asarray(np.minimum(starts + self.size, self.inside) - np.maximum(starts, 0))


@dataclass(frozen=True)
class Window:
    """The window of a convolution or a pool.

    `upscale` doubles the input's height and width first, by repeating pixels or with zeros at the odd positions.
    """

    rows: Side
    columns: Side
    upscale: str

    @property
    def _factor(self) -> int:
        return 1 if self.upscale == "none" else 2

    @property
    def input_size(self) -> tuple[int, int]:
        return -(-self.rows.inside // self._factor), -(-self.columns.inside // self._factor)

    def inputs_of(self, rows: range, columns: range) -> tuple[range, range]:
        """The rows and columns of the input that those of the output read."""
        return self.rows.inputs_of(rows, self._factor), self.columns.inputs_of(columns, self._factor)

    @property
    def is_padded(self) -> bool:
        return any((self.rows.before, self.rows.after, self.columns.before, self.columns.after))

    @property
    def is_one_pixel(self) -> bool:
        """Whether each output pixel depends only on the input pixel at the same place."""
        sides = self.rows, self.columns
        return self.upscale == "none" and not self.is_padded and all(side.reach == side.outputs for side in sides)

    def padded(self, image: Array, dtype: DType, zero: int, fill: int) -> Array:
        """A new array, upscaled with `zero` and padded with `fill`."""
        if self.upscale == "none" and not self.is_padded:
            return image.astype(dtype, order="C")
        rows, columns = self.rows, self.columns
        result = np.full((len(image), rows.reach, columns.reach, image.shape[3]), fill, dtype)
        inside = result[:, rows.before : rows.before + rows.inside, columns.before : columns.before + columns.inside]
        if self.upscale == "zeros":
            inside[...] = zero
            inside[:, ::2, ::2] = image
        elif self.upscale == "nearest":
            inside[...] = image.repeat(2, 1).repeat(2, 2)[:, : rows.inside, : columns.inside]
        else:
            inside[...] = image
        return result

    def patches(self, padded: Array) -> Array:
        """A view as (repeat, output row, output column, tap row, tap column, channel)."""
        rows, columns, (step, down, across, deeper) = self.rows, self.columns, padded.strides
        shape = len(padded), rows.outputs, columns.outputs, rows.taps, columns.taps, padded.shape[3]
        moves = down * rows.stride, across * columns.stride, down * rows.dilation, across * columns.dilation
        return np.ndarray(shape, padded.dtype, padded.data, 0, (step, *moves, deeper))
