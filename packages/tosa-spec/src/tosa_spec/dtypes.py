"""Element types, and the NumPy arrays that hold them."""

from __future__ import annotations

from enum import Enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .errors import TosaError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

UNKNOWN = -1
"""The size of an axis that is not known until the graph's inputs are."""

BLOCK = 32
"""The elements along the last axis that share one scale."""

_SCALED = 256  # A file gives a block-scaled type as its elements' number, with further fields.


def _with_scale(element: DTypeLike) -> np.dtype[Any]:
    return np.dtype([("value", element), ("scale", ml_dtypes.float8_e8m0fnu)])


class DType(Enum):
    """An element type. INT4 is held in int8 arrays; INT48 and SHAPE in int64 arrays.

    `bits` is what an element takes in a file. MXINT8 counts sixty-fourths in an int8 array. An array of a block-scaled
    type has the fields `value` and `scale`, and repeats a block's scale for each of its elements.
    """

    bits: int
    numpy: np.dtype[Any]
    is_float: bool
    is_block_scaled: bool

    BOOL = 1, 8, np.bool_
    INT4 = 2, 4, np.int8
    INT8 = 3, 8, np.int8
    INT16 = 4, 16, np.int16
    INT32 = 5, 32, np.int32
    INT48 = 6, 48, np.int64
    FP32 = 7, 32, np.float32
    FP16 = 8, 16, np.float16
    BF16 = 9, 16, ml_dtypes.bfloat16
    SHAPE = 10, 64, np.int64
    FP8E4M3 = 11, 8, ml_dtypes.float8_e4m3fn
    FP8E5M2 = 12, 8, ml_dtypes.float8_e5m2

    FP6E2M3 = 13, 6, ml_dtypes.float6_e2m3fn
    FP6E3M2 = 14, 6, ml_dtypes.float6_e3m2fn
    FP4E2M1 = 15, 4, ml_dtypes.float4_e2m1fn
    FP8UE8M0 = 16, 8, ml_dtypes.float8_e8m0fnu
    INT64 = 17, 64, np.int64
    MXINT8 = 18, 8, np.int8

    BS32_FP8E4M3 = _SCALED + 11, 8, _with_scale(ml_dtypes.float8_e4m3fn)
    BS32_FP8E5M2 = _SCALED + 12, 8, _with_scale(ml_dtypes.float8_e5m2)
    BS32_FP6E2M3 = _SCALED + 13, 6, _with_scale(ml_dtypes.float6_e2m3fn)
    BS32_FP6E3M2 = _SCALED + 14, 6, _with_scale(ml_dtypes.float6_e3m2fn)
    BS32_FP4E2M1 = _SCALED + 15, 4, _with_scale(ml_dtypes.float4_e2m1fn)
    BS32_MXINT8 = _SCALED + 18, 8, _with_scale(np.int8)

    def __new__(cls, number: int, bits: int, storage: DTypeLike) -> DType:
        member = object.__new__(cls)
        member._value_ = number
        member.bits = bits
        member.numpy = np.dtype(storage)
        member.is_float = member.numpy.kind not in "bi"
        member.is_block_scaled = number > _SCALED
        return member

    __hash__ = object.__hash__  # Enum's own is slow, and types are keys everywhere

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    def __str__(self) -> str:
        return self.name.lower()

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        """The type that fills a NumPy type. TOSA's integers are signless, so uint8 is INT8; int64 is INT48."""
        try:
            return _BY_STORAGE[np.dtype(dtype)]
        except KeyError:
            raise TosaError(f"TOSA has no type for {np.dtype(dtype)}; convert the array or name a DType") from None

    @property
    def element(self) -> DType:
        """The type of a block-scaled type's values; any other type is its own."""
        return DType[self.name.removeprefix("BS32_")] if self.is_block_scaled else self

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type. TOSA's INT4 is symmetric: it has no -8."""
        high = (1 << (self.bits - 1)) - 1
        return -high if self is DType.INT4 else -high - 1, high

    def array(self, data: ArrayLike) -> Array:
        """`data` in this type's storage, copied only if it must be. Floats round; integers must fit."""
        given = np.asarray(data)
        if self.is_block_scaled:
            return _checked_blocks(given, self)
        if given.dtype == self.numpy and self not in (DType.INT4, DType.INT48):
            return given
        if given.dtype.kind == "u" and _BY_STORAGE.get(given.dtype) is self:
            return given.view(self.numpy)
        if given.dtype.kind in "OSUc" or given.dtype.names:
            raise TosaError(f"data of type {given.dtype} does not fit {self}")
        with np.errstate(all="ignore"):
            stored = given.astype(self.numpy, copy=False)
        if self.is_float or not stored.size:
            return stored
        low, high = self.bounds
        if stored.min() < low or stored.max() > high or (stored is not given and (stored != given).any()):
            raise TosaError(f"values from {given.min()} to {given.max()} do not all fit {self}")
        return stored


TYPES_OF_1_1 = frozenset(dtype for dtype in DType if dtype._value_ > DType.FP8E5M2._value_)
BLOCK_SCALED = {dtype.element: dtype for dtype in DType if dtype.is_block_scaled}
"""The block-scaled types, by the type of their values."""


def join_scales(values: ArrayLike, scales: ArrayLike, dtype: DType) -> Array:
    """An array of a block-scaled type, from its values and one scale for each 32 of them along the last axis."""
    if not dtype.is_block_scaled:
        raise TosaError(f"{dtype} is not a block-scaled type")
    elements, factors = dtype.element.array(values), DType.FP8UE8M0.array(scales)
    if not factors.ndim or elements.shape != (*factors.shape[:-1], BLOCK * factors.shape[-1]):
        raise TosaError(f"{list(factors.shape)} is not one scale for each {BLOCK} values of {list(elements.shape)}")
    joined = np.empty(elements.shape, dtype.numpy)
    joined["value"], joined["scale"] = elements, factors.repeat(BLOCK, -1)
    return joined


def split_scales(array: Array) -> tuple[Array, Array]:
    """The values of a block-scaled array, and one scale for each block."""
    return array["value"], array["scale"][..., ::BLOCK]


def _checked_blocks(given: Array, dtype: DType) -> Array:
    if given.dtype != dtype.numpy or not given.ndim or given.shape[-1] % BLOCK:
        raise TosaError(f"{given.dtype}{list(given.shape)} is no array of {dtype}; make one with join_scales")
    scales = given["scale"].view(np.uint8).reshape(-1, BLOCK)
    if (scales != scales[:, :1]).any():
        raise TosaError(f"each {BLOCK} values of {dtype} must have one scale")
    return given


_NEVER_ASSUMED = (DType.INT4, DType.SHAPE, DType.INT64, DType.MXINT8)
_BY_STORAGE: dict[np.dtype[Any], DType] = {
    **{dtype.numpy: dtype for dtype in DType if dtype not in _NEVER_ASSUMED},
    np.dtype(np.uint8): DType.INT8,
    np.dtype(np.uint16): DType.INT16,
}
