"""The kernels of casts and RESIZE."""

import numpy as np

from ..dtypes import Array, DType, join_scales
from ..enums import Op, ResizeMode
from ..ir import Operator
from ..operators.conversion import resize_axes
from .blocks import from_blocks, to_blocks
from .kernel import Kernel, Step, require, widen


def _cast(operator: Operator, checked: bool) -> Step:
    source, target = operator.inputs[0].dtype, operator.outputs[0].dtype
    if target.is_block_scaled:
        return lambda x: join_scales(*to_blocks(x, target.element), target)
    if operator.attrs.get("input_unsigned"):
        return lambda x: x.view(f"u{x.itemsize}")
    if not source.is_float or target.is_float or target is DType.BOOL:
        return widen

    def step(x: Array) -> Array:
        wide = x.astype(np.float64)
        if checked:
            require(not np.isnan(wide).any(), "NaN has no integer value")
        rounded: Array = np.rint(wide).clip(*target.bounds)
        return rounded

    return step


def _resize(operator: Operator, checked: bool) -> Step:
    source, result = operator.inputs[0], operator.outputs[0]
    wide = np.float64 if source.dtype.is_float else result.dtype.numpy
    axes = []
    for axis, (numerator, denominator, offset, _) in enumerate(resize_axes(operator), 1):
        below, fraction = np.divmod(np.arange(result.shape[axis]) * denominator + offset, numerator)
        axes.append((axis, np.maximum(below, 0), np.minimum(below + 1, source.shape[axis] - 1), fraction, numerator))

    def nearest(x: Array, *parameters: Array) -> Array:
        for axis, low, high, fraction, whole in axes:
            x = x.take(np.where(2 * fraction >= whole, high, low), axis)
        return x

    def bilinear(x: Array, *parameters: Array) -> Array:
        x = x.astype(wide)
        for axis, low, high, fraction, whole in axes:
            weight = fraction.astype(wide).reshape(-1, *[1] * (3 - axis))
            x = x.take(low, axis) * (whole - weight) + x.take(high, axis) * weight
            x = x / whole if source.dtype.is_float else x
        return x

    return nearest if operator.attrs["mode"] is ResizeMode.NEAREST else bilinear


KERNELS: dict[Op, Kernel] = {
    Op.CAST: _cast,
    Op.CAST_FROM_BLOCK_SCALED: lambda operator, _: from_blocks,
    Op.CAST_TO_BLOCK_SCALED: lambda operator, _: lambda x: list(to_blocks(x, operator.outputs[0].dtype)),
    Op.RESIZE: _resize,
}
