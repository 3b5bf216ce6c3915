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


class DType(Enum):
    """An element type. INT4 is held in int8 arrays; INT48 and SHAPE in int64 arrays."""

    bits: int
    numpy: np.dtype[Any]
    is_float: bool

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

    def __new__(cls, number: int, bits: int, storage: DTypeLike) -> DType:
        member = object.__new__(cls)
        member._value_ = number
        member.bits = bits
        member.numpy = np.dtype(storage)
        member.is_float = member.numpy.kind not in "bi"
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
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type. TOSA's INT4 is symmetric: it has no -8."""
        high = (1 << (self.bits - 1)) - 1
        return -high if self is DType.INT4 else -high - 1, high

    def array(self, data: ArrayLike) -> Array:
        """`data` in this type's storage, copied only if it must be. Floats round; integers must fit."""
        given = np.asarray(data)
        if given.dtype == self.numpy and self not in (DType.INT4, DType.INT48):
            return given
        if given.dtype.kind == "u" and _BY_STORAGE.get(given.dtype) is self:
            return given.view(self.numpy)
        if given.dtype.kind in "OSUc":
            raise TosaError(f"data of type {given.dtype} does not fit {self}")
        with np.errstate(all="ignore"):
            stored = given.astype(self.numpy, copy=False)
        if self.is_float or not stored.size:
            return stored
        low, high = self.bounds
        if stored.min() < low or stored.max() > high or (stored is not given and (stored != given).any()):
            raise TosaError(f"values from {given.min()} to {given.max()} do not all fit {self}")
        return stored


_BY_STORAGE: dict[np.dtype[Any], DType] = {
    **{dtype.numpy: dtype for dtype in DType if dtype not in (DType.INT4, DType.SHAPE)},
    np.dtype(np.uint8): DType.INT8,
    np.dtype(np.uint16): DType.INT16,
}
