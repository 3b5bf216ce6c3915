"""Turns numbers into blocks that share a scale, and back."""

import ml_dtypes
import numpy as np

from ..dtypes import BLOCK, Array, DType

_MXINT8_FRACTION = 6
_MXINT8_STEP = 2.0**-_MXINT8_FRACTION
_EXPONENTS = (-127, 127)


def from_blocks(values: Array, scales: Array) -> Array:
    """The numbers, as float32. There is one scale for each block, or for each value."""
    numbers = values.astype(np.float32) * np.float32(_MXINT8_STEP if values.dtype == np.int8 else 1)
    factors = scales.astype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        return numbers * (factors if factors.shape == numbers.shape else factors.repeat(BLOCK, -1))


def unscaled(array: Array) -> Array:
    """A block-scaled array as float32; any other as it is."""
    return from_blocks(array["value"], array["scale"]) if array.dtype.names else array


def to_blocks(x: Array, element: DType) -> tuple[Array, Array]:
    """Values of the type `element`, and their scales. A block with an infinity or a NaN gets a scale of NaN.

    The scale is the least power of two with which the block's largest magnitude, rounded to the type's precision, fits.
    """
    fraction_bits, least, greatest = _range_of(element)
    blocks = x.astype(np.float64).reshape(*x.shape[:-1], -1, BLOCK)
    peak = np.abs(blocks).max(-1, keepdims=True)
    step = np.exp2(np.frexp(peak)[1] - 1.0 - fraction_bits)
    exponents = np.ceil(np.log2(np.rint(peak / step) * step / greatest))
    scales = np.where(np.isfinite(peak), np.exp2(exponents.clip(*_EXPONENTS)), np.nan)
    values = np.nan_to_num(blocks / scales).clip(least, greatest).reshape(x.shape)
    values = values if element.is_float else np.rint(values / _MXINT8_STEP)
    return values.astype(element.numpy), scales[..., 0].astype(DType.FP8UE8M0.numpy)


def _range_of(element: DType) -> tuple[int, float, float]:
    """The bits of its fraction, and its least and greatest value."""
    if element is DType.MXINT8:
        least, greatest = element.bounds
        return _MXINT8_FRACTION, least * _MXINT8_STEP, greatest * _MXINT8_STEP
    info = ml_dtypes.finfo(element.numpy)  # type: ignore[no-untyped-call]
    return info.nmant, float(info.min), float(info.max)
