"""The values that a constant pool holds, and the pool that keeps one immutable copy of each."""

from collections.abc import Hashable
from numbers import Integral
from typing import TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from vm_builder.errors import UsageError

Array: TypeAlias = NDArray[np.generic]
DType: TypeAlias = np.dtype[np.generic]
Shape: TypeAlias = tuple[int, ...]
Constant: TypeAlias = bool | int | float | str | Shape | DType | Array

# Stands for "any element type" in TVM's checks.
VOID_DTYPE: DType = np.dtype("V")

# Every element type, with its DLPack code.
DTYPE_CODES: dict[DType, int] = {
    np.dtype(scalar): code
    for code, scalars in {
        0: (np.int8, np.int16, np.int32, np.int64),
        1: (np.uint8, np.uint16, np.uint32, np.uint64),
        2: (np.float16, np.float32, np.float64),
        4: (ml_dtypes.bfloat16,),
        5: (np.complex64, np.complex128),
        6: (np.bool_,),
        10: (ml_dtypes.float8_e4m3fn,),
        11: (ml_dtypes.float8_e4m3fnuz,),
        12: (ml_dtypes.float8_e5m2,),
        13: (ml_dtypes.float8_e5m2fnuz,),
    }.items()
    for scalar in scalars
}
_DTYPES = {dtype: dtype for dtype in DTYPE_CODES}


def element_type(dtype: DTypeLike) -> DType:
    """The machine's own, native-endian form of `dtype`."""
    try:
        return _DTYPES[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise UsageError(f"{dtype!r} is not an element type; use one of {', '.join(map(str, _DTYPES))}") from None


def to_constant(value: object) -> Constant:
    """The pool's form of a Python or NumPy value. An array is not yet copied."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return _int64(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return tuple(map(_int64, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return VOID_DTYPE if value == VOID_DTYPE else element_type(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.astype(element_type(array.dtype), copy=False)
    raise UsageError(f"a {type(value).__name__} cannot be a constant; use a number, string, shape, dtype or array")


def _int64(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"a tuple stands for a shape, so it holds integers, not {value!r}")
    if not -(1 << 63) <= int(value) < 1 << 63:
        raise UsageError(f"{value} does not fit in 64 bits")
    return int(value)


class ConstantPool:
    def __init__(self) -> None:
        self.values: list[Constant] = []
        self._indices: dict[Hashable, int] = {}

    def add(self, value: Constant, copy: bool = True) -> int:
        key: Hashable
        if not isinstance(value, np.ndarray):
            # By its hexadecimal form, 0.0 differs from -0.0 and every NaN is the same.
            key = (type(value).__name__, value.hex() if isinstance(value, float) else value)
        elif copy:
            data = value.tobytes()
            key, value = (value.dtype, value.shape, data), np.frombuffer(data, value.dtype).reshape(value.shape)
        else:
            key, value = object(), value.view()
            value.flags.writeable = False
        index = self._indices.setdefault(key, len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index
