"""Average and maximum pools."""

import numpy as np

from ..dtypes import Array, DType
from ..enums import Op
from ..ir import Operator
from .kernel import Kernel, Step, extreme, number, require_fit, widen
from .windows import padded_image


def _pool(combine: np.ufunc, image: Array, operator: Operator) -> Array:
    """Combine the windows of a padded image, one axis after the other."""
    for axis, kernel, stride in zip((1, 2), operator.integers("kernel"), operator.integers("stride"), strict=True):
        lines = image.swapaxes(0, axis)
        span = len(lines) - kernel + 1
        if kernel * stride > span:
            lines = np.stack([combine.reduce(lines[start : start + kernel]) for start in range(0, span, stride)])
        else:
            result = lines[:span:stride].copy(order="K")
            for tap in range(1, kernel):
                combine(result, lines[tap : tap + span : stride], out=result)
            lines = result
        image = lines.swapaxes(0, axis)
    return image


def _maximum(operator: Operator, checked: bool) -> Step:
    combine, dtype = extreme(operator), operator.inputs[0].dtype
    neutral = dtype.bounds[0] if not dtype.is_float else np.nan if combine is np.fmax else -np.inf

    def step(x: Array) -> Array:
        x = widen(x)
        return _pool(combine, padded_image(x, operator, x.dtype, neutral), operator)

    return step


def _average(operator: Operator, checked: bool) -> Step:
    x = operator.inputs[0]
    counts = _pool(np.add, padded_image(np.ones((1, *x.shape[1:3], 1), np.int64), operator, np.int64), operator)
    if x.dtype.is_float:
        return lambda image, *_: _pool(np.add, padded_image(image, operator, np.float64), operator) / counts
    # TOSA divides by multiplying with a reciprocal of 30 significant bits, rounded up.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    multiplier, shift = ((2**30 + 1) << bits) // counts, 30 + bits
    input_point, output_point = number(operator, 1), number(operator, 2)

    def step(image: Array, *zero_points: Array) -> Array:
        sums = _pool(np.add, padded_image(image, operator, np.int64), operator) - counts * input_point
        if checked:
            require_fit(sums, DType.INT32)
        means: Array = ((sums * multiplier + (1 << (shift - 1))) >> shift) + output_point
        return means.clip(*x.dtype.bounds)

    return step


KERNELS: dict[Op, Kernel] = {Op.AVG_POOL2D: _average, Op.MAX_POOL2D: _maximum}
