"""Padding and sliding windows."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from ..dtypes import Array, DType
from ..ir import Operator
from ..operators.windows import dilation_of, kernel_of
from ..tensors import TensorType


def padded(x: Array, pad: Sequence[int], dtype: DTypeLike, fill: float = 0) -> Array:
    """`x` as `dtype`, with `pad` elements before and after each axis in turn; a copy unless nothing changes."""
    if not any(pad):
        return x.astype(dtype, order="C", copy=False)
    shape = tuple(size + pad[2 * axis] + pad[2 * axis + 1] for axis, size in enumerate(x.shape))
    TensorType(shape, DType.INT8).check_limits()
    result = np.full(shape, fill, dtype)
    result[tuple(slice(pad[2 * axis], pad[2 * axis] + size) for axis, size in enumerate(x.shape))] = x
    return result


def padded_image(x: Array, operator: Operator, dtype: DTypeLike, fill: float = 0) -> Array:
    return padded(x, (0, 0, *operator.integers("pad"), 0, 0), dtype, fill)


def windows(image: Array, operator: Operator) -> Array:
    """A view of a padded image with the axes batch, output positions, kernel positions, channel."""
    batch, *spatial, channel = image.strides
    steps = [step * stride for step, stride in zip(spatial, operator.integers("stride"), strict=True)]
    taps = [step * dilation for step, dilation in zip(spatial, dilation_of(operator), strict=True)]
    shape = (*operator.outputs[0].shape[:-1], *kernel_of(operator), image.shape[-1])
    return as_strided(image, shape, (batch, *steps, *taps, channel), writeable=False)
