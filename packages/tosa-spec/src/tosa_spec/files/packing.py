"""Tensor data as a file holds it: little-endian, and with no more bits for an element than its type has."""

from math import prod

import numpy as np

from ..dtypes import BLOCK, UNKNOWN, Array, DType, join_scales, split_scales
from ..errors import TosaError
from ..tensors import TensorType


def pack(data: Array, dtype: DType) -> Array:
    """The bytes of `data`; a view where its memory already has that form. Scales follow their values."""
    if dtype.is_block_scaled:
        values, scales = split_scales(data)
        return np.concatenate([pack(values, dtype.element), pack(scales, DType.FP8UE8M0)])
    raw = np.ascontiguousarray(data, dtype.numpy).reshape(-1).view(np.uint8)
    if dtype is DType.INT48:
        return raw.reshape(-1, 8)[:, :6].ravel()
    if dtype.bits == 4:
        packed: Array = raw[::2] & 15
        packed[: raw.size // 2] |= raw[1::2] << 4
        return packed
    if dtype.bits == 6:
        return np.packbits(np.unpackbits(raw[:, None], axis=1, count=6, bitorder="little"), bitorder="little")
    return raw


def unpack(raw: Array, tensor: TensorType) -> Array:
    """The inverse of `pack`. Writers may pad the bytes."""
    shape, dtype = tensor
    if UNKNOWN in shape:
        raise TosaError(f"a constant must have a static shape, unlike {tensor}")
    count = prod(shape)
    size = (count * dtype.bits + 7) // 8
    if dtype.is_block_scaled:
        return unpack_scaled(raw[:size], raw[size:], tensor)
    if raw.size < size:
        raise TosaError(f"{tensor} takes {size} bytes, but has {raw.size}")
    raw = raw[:size]
    if dtype is DType.INT48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = raw.reshape(-1, 6)
        raw = wide.view(np.int64) >> 16
    elif dtype is DType.INT4:
        raw = (np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4).reshape(-1)[:count]
    elif dtype is DType.FP4E2M1:
        raw = np.stack([raw & 15, raw >> 4], axis=1).reshape(-1)[:count]
    elif dtype.bits == 6:
        bits = np.unpackbits(raw, count=6 * count, bitorder="little")
        raw = np.packbits(bits.reshape(-1, 6), axis=1, bitorder="little")
    elif dtype is DType.BOOL:
        raw = raw != 0
    return raw.view(dtype.numpy).reshape(shape)


def unpack_scaled(raw_values: Array, raw_scales: Array, tensor: TensorType) -> Array:
    shape, dtype = tensor
    values = unpack(raw_values, TensorType(shape, dtype.element))
    scales = unpack(raw_scales, TensorType((*shape[:-1], shape[-1] // BLOCK), DType.FP8UE8M0))
    return join_scales(values, scales, dtype)
