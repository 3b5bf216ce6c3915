"""The MAC array: convolutions with stored weights, and the U85's products of two feature maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array, blas_type, limits_of
from ethosu_sim.memory import Span
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.state import State
from ethosu_sim.units.window import Window
from ethosu_sim.weights.streams import WeightFormat

_PATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class _Filter:
    weights: Array
    totals: Array
    """Each output channel's sum of weights."""
    gain: int
    """The largest sum of their magnitudes."""


@dataclass(frozen=True, eq=False)
class Convolution:
    """A convolution with stored weights, which may be a depthwise one."""

    ifm: Operand
    window: Window
    form: WeightFormat
    streams: list[Span]

    @property
    def operands(self) -> list[Operand]:
        return [self.ifm]

    def compute(self, state: State) -> tuple[Array, int]:
        kernel = state.decode(self, (self.form, self.ifm.source.dtype), self.streams, self._filter)
        zero = self.ifm.zero_point
        # Subtracting the zero point from the sums instead keeps the products small enough for float32 more often.
        patches = self.window.patches(self.window.padded(self.ifm.source.read(state), kernel.weights.dtype, zero, zero))
        multiply = _each_channel if self.form.order.traversal == "depthwise" else _across_channels
        sums = multiply(patches, kernel.weights).astype(np.int64)
        if zero:
            sums -= zero * kernel.totals
        return sums, kernel.gain * self.ifm.peak

    def _filter(self, streams: Sequence[bytes]) -> _Filter:
        weights = self.form.decode(streams).reshape(self.form.outputs, -1)
        gain = int(np.abs(weights).sum(1, np.int64).max())
        dtype = blas_type(gain * max(map(abs, limits_of(self.ifm.source.dtype))))
        return _Filter(weights.astype(dtype).T, weights.sum(1, np.int64), gain)


def _across_channels(patches: Array, weights: Array) -> Array:
    sums = np.empty((*patches.shape[:3], weights.shape[1]), weights.dtype)
    rows = max(_PATCH_ELEMENTS // (patches.shape[2] * len(weights)), 1)
    for image, result in zip(patches, sums, strict=True):
        for top in range(0, len(image), rows):
            unfolded = np.ascontiguousarray(image[top : top + rows]).reshape(-1, len(weights))
            np.matmul(unfolded, weights, out=result[top : top + rows].reshape(len(unfolded), -1))
    return sums


def _each_channel(patches: Array, weights: Array) -> Array:
    return np.asarray(np.einsum("nhwijc,ijc->nhwc", patches, np.ascontiguousarray(weights).reshape(patches.shape[3:])))


@dataclass(frozen=True)
class Product:
    """A 1x1 convolution whose weights are IFM2, which has one pixel for each output channel."""

    ifm: Operand
    ifm2: Operand
    window: Window

    @property
    def operands(self) -> list[Operand]:
        return [self.ifm, self.ifm2]

    def compute(self, state: State) -> tuple[Array, int]:
        image, zero = self.ifm.source.read(state), self.ifm.zero_point
        dtype = blas_type(peak := image.shape[3] * self.ifm.peak * self.ifm2.peak)
        pixels = self.window.patches(self.window.padded(image, dtype, zero, zero))[:, :, :, 0, 0] - zero
        return (pixels @ self.ifm2.centred(state, dtype).swapaxes(2, 3)).astype(np.int64), peak
