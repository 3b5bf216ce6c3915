"""Arrays of exact integers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, int, int, int]
"""Repeats, height, width and channels. The NPU knows only the last three: `batching` explains the first."""


def limits(bits: int, signed: bool = True) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def limits_of(dtype: DType) -> tuple[int, int]:
    return limits(8 * dtype.itemsize, dtype.kind == "i")


def fits(values: Array, low: int, high: int) -> bool:
    """Whether all values lie in the range. Their type often answers that."""
    least, most = limits_of(values.dtype)
    return (low <= least or low <= int(values.min())) and (most <= high or int(values.max()) <= high)


def peak_of(values: Array) -> int:
    """The largest magnitude."""
    return max(-int(values.min()), int(values.max()))


def integer_type(peak: int) -> DType:
    """A type for magnitudes up to `peak`."""
    return np.dtype(np.int32 if peak < 2**31 else np.int64)


def blas_type(peak: int) -> DType:
    """A type in which sums of products up to `peak` are exact. BLAS multiplies only floats quickly."""
    return np.dtype(np.float32 if peak <= 2**24 else np.float64 if peak <= 2**53 else np.int64)
