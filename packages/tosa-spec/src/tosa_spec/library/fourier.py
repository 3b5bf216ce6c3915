"""The FFT of real frames, in fixed point or in floats.

A frame's even and odd samples are the two parts of a complex signal of half the length. That is transformed by
decimation in time, and a last step takes the real signal's spectrum out of the result.

In fixed point a product is shifted right by 31, which takes a Cortex-M one instruction. The twiddles have 29 bits of
fraction, so each stage divides by four.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..dtypes import Array, DType
from ..errors import TosaError
from ..tensors import TensorType
from .base import LibraryOp

_LONGEST = 1 << 16
_TWIDDLE_ONE, _WINDOW_ONE = 1 << 29, 1 << 28
# Samples start with 27 bits, which leaves this much room for stages of a radix above four.
_MOST_GROWTH = 4


class _Complex(NamedTuple):
    real: Array
    imaginary: Array


@dataclass(frozen=True)
class RealFft(LibraryOp):
    """The one-sided spectra of windowed frames that start `hop` samples apart, real parts first.

    Integer results are rounded after a right `shift`, and saturate.
    """

    hop: int
    shift: int = 0
    operands = (
        "[rows, samples] of int16 or fp32, a window and the twiddles for its size, and gives [2, rows, frames, bins]"
    )

    @staticmethod
    def radices(size: int) -> list[int] | None:
        """The stages of a transform of so many real values. None unless it is even, and has only small factors."""
        if size < 4 or size % 2 or size > _LONGEST:
            return None
        rest, found = size // 2, list[int]()
        for radix in 4, 2, 3, 5, 7:
            while rest % radix == 0:
                rest, found = rest // radix, [*found, radix]
        has_room = math.prod(radix / 4 for radix in found if radix > 4) <= _MOST_GROWTH
        return sorted(found) if rest == 1 and has_room else None

    @staticmethod
    def order(size: int) -> Array:
        """The pair of samples with which each place starts."""
        return np.arange(size // 2).reshape(_stages(size)).T.ravel()

    @staticmethod
    def twiddles(size: int, dtype: DType) -> Array:
        """The roots of unity for the stages, and then those for the last step, as pairs."""
        half = size // 2
        roots = np.exp(-2j * np.pi * np.concatenate([np.arange(half) / half, np.arange(half // 2 + 1) / size]))
        pairs = np.stack([roots.real, roots.imag], 1)
        return np.asarray(pairs if dtype.is_float else np.rint(pairs * _TWIDDLE_ONE), dtype.numpy)

    @staticmethod
    def in_fixed_point(window: Array, hop: int, gain: float) -> tuple["RealFft", Array, float]:
        """The operator and its window, for `gain` times the transform. Then the gain that it has: that, or less."""
        peak, stages = float(np.abs(window).max()) or 1.0, len(_stages(len(window)))
        unshifted = _WINDOW_ONE / 2**16 / 2 / 4**stages / peak
        shift = min(max(math.floor(math.log2(unshifted / gain)), 1), 30)
        gain = min(gain, unshifted / 2**shift)
        steps = np.rint(window / peak * _WINDOW_ONE * (gain * 2**shift / unshifted))
        return RealFft(hop, shift), steps.astype(np.int32), gain

    def fits(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        ((rows, samples), dtype), ((size,), factors), twiddles = operands
        half = size // 2
        return (
            (dtype, factors) in ((DType.INT16, DType.INT32), (DType.FP32, DType.FP32))
            and self.radices(size) is not None
            and type(self.hop) is type(self.shift) is int
            and self.shift in (range(1) if dtype.is_float else range(1, 31))
            and min(rows, self.hop, samples - size + 1) > 0
            and twiddles == ((half + half // 2 + 1, 2), factors)
            and list(results) == [((2, rows, (samples - size) // self.hop + 1, half + 1), dtype)]
        )

    def run(self, arrays: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        x, window, twiddles = (array if array.dtype.kind == "f" else array.astype(np.int64) for array in arrays)
        size, is_float = len(window), x.dtype.kind == "f"
        frames = np.lib.stride_tricks.sliding_window_view(x, size, 1)[:, :: self.hop].reshape(-1, size) * window
        pairs = (frames if is_float else frames >> 16).reshape(-1, size // 2, 2)[:, self.order(size)]
        z, span = _Complex(pairs[..., 0], pairs[..., 1]), 1
        for radix in _stages(size):
            z, span = _stage(z, radix, span, twiddles[: size // 2]), span * radix
        spectra = np.stack(_untangled(z, twiddles[size // 2 :])).reshape(results[0].shape)
        if is_float:
            return [spectra / 2]
        return [((spectra + (1 << self.shift - 1)) >> self.shift).clip(*DType.INT16.bounds)]


def _stages(size: int) -> list[int]:
    if (radices := RealFft.radices(size)) is None:
        raise TosaError(f"there is no FFT of {size} values")
    return radices


def _times(x: Array, twiddle: Array) -> Array:
    return x * twiddle if x.dtype.kind == "f" else x * twiddle >> 31


def _turned(z: _Complex, by: Array) -> _Complex:
    """The product with twiddles."""
    cosine, sine = by[..., 0], by[..., 1]
    return _Complex(
        _times(z.real, cosine) - _times(z.imaginary, sine), _times(z.real, sine) + _times(z.imaginary, cosine)
    )


def _unturned(z: _Complex) -> _Complex:
    """The same scale as `_turned` gives."""
    return z if z.real.dtype.kind == "f" else _Complex(z.real >> 2, z.imaginary >> 2)


def _stage(z: _Complex, radix: int, span: int, twiddles: Array) -> _Complex:
    """Joins each `radix` neighbouring transforms of length `span` into one."""
    half, parts = len(twiddles), [part.reshape(-1, radix, span) for part in z]
    first, *others = (_Complex(parts[0][:, k], parts[1][:, k]) for k in range(radix))
    turns = np.arange(span) * (half // span // radix)
    legs = np.array([_unturned(first), *(_turned(leg, twiddles[k * turns]) for k, leg in enumerate(others, 1))])
    joined = np.array(_butterfly(legs, twiddles[:: half // radix]))
    return _Complex(*joined.transpose(1, 2, 0, 3).reshape(2, -1, half))


def _butterfly(legs: Array, roots: Array) -> list[Array]:
    """The transform of a few legs, each a pair of parts. It keeps their scale."""

    def by_i(z: Array) -> Array:
        return np.array([-z[1], z[0]])

    if (radix := len(legs)) == 2:
        return [legs[0] + legs[1], legs[0] - legs[1]]
    if radix == 4:
        a, b, c, d = legs
        return [a + c + (b + d), a - c - by_i(b - d), a + c - (b + d), a - c + by_i(b - d)]
    # Legs k and -k have the same cosines and opposite sines, as have the results q and -q.
    results, pairs = [legs.sum(0)] * radix, range(1, radix // 2 + 1)
    whole = 1 if legs.dtype.kind == "f" else 4
    for q in pairs:
        even = sum((_times((legs[k] + legs[-k]) * whole, roots[q * k % radix, 0]) for k in pairs), legs[0])
        odd = by_i(np.sum([_times((legs[k] - legs[-k]) * whole, roots[q * k % radix, 1]) for k in pairs], 0))
        results[q], results[-q] = even + odd, even - odd
    return results


def _untangled(z: _Complex, twiddles: Array) -> _Complex:
    """Twice the real signal's spectrum. Each twiddle gives a bin and its mirror image."""
    half, bins = z.real.shape[1], np.arange(len(twiddles))
    (ar, ai), (br, bi) = ([part[:, at] for part in z] for at in (bins, -bins))
    even, odd = _unturned(_Complex(ar + br, ai - bi)), _turned(_Complex(ai + bi, br - ar), twiddles)
    real, imaginary = np.empty((2, len(ar), half + 1), ar.dtype)
    real[:, bins], imaginary[:, bins] = even.real + odd.real, even.imaginary + odd.imaginary
    real[:, half - bins], imaginary[:, half - bins] = even.real - odd.real, odd.imaginary - even.imaginary
    return _Complex(real, imaginary)
