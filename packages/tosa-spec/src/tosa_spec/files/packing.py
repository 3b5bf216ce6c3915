"""Tensor data as a file holds it: little-endian, with int4 in nibbles and int48 in six bytes."""

from math import prod

import numpy as np

from ..dtypes import Array, DType
from ..errors import TosaError
from ..tensors import TensorType


def pack(data: Array, dtype: DType) -> Array:
    """The bytes of `data`; a view where its memory already has that form."""
    raw = np.ascontiguousarray(data, dtype.numpy).reshape(-1).view(np.uint8)
    if dtype is DType.INT48:
        return raw.reshape(-1, 8)[:, :6].ravel()
    if dtype is DType.INT4:
        packed: Array = raw[::2] & 15
        packed[: raw.size // 2] |= raw[1::2] << 4
        return packed
    return raw


def unpack(raw: Array, tensor: TensorType) -> Array:
    """The inverse of `pack`. Writers may pad the bytes."""
    shape, dtype = tensor
    count = prod(shape)
    size = (count * dtype.bits + 7) // 8
    if raw.size < size:
        raise TosaError(f"{tensor} takes {size} bytes, but has {raw.size}")
    raw = raw[:size]
    if dtype is DType.INT48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = raw.reshape(-1, 6)
        raw = wide.view(np.int64) >> 16
    elif dtype is DType.INT4:
        raw = (np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4).reshape(-1)[:count]
    elif dtype is DType.BOOL:
        raw = raw != 0
    return raw.view(dtype.numpy).reshape(shape)
