"""The signature of a kernel, and the arithmetic that kernels share."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..dtypes import Array, DType
from ..enums import NanMode, Op
from ..errors import UnpredictableError
from ..ir import Operator
from .blocks import unscaled

Step: TypeAlias = "Callable[..., Array | list[Array]]"
"""Takes every operand's array and changes none. The interpreter converts the result to its declared type."""

Kernel: TypeAlias = Callable[[Operator, bool], Step]
"""Prepares a step for one operator, whose parameters and weights are constants; the flag asks for checks."""


def data(operator: Operator, position: int) -> Array:
    array = operator.inputs[position].data
    assert array is not None
    return array


def number(operator: Operator, position: int) -> int:
    """A zero point or a shift. Those of floating-point operators are zero."""
    return int(data(operator, position)[0])


def require(condition: bool | np.bool_, otherwise: str) -> None:
    if not condition:
        raise UnpredictableError(otherwise)


def require_within(array: Array, bounds: tuple[int, int], what: str) -> Array:
    low, high = bounds
    least, greatest = np.min(array), np.max(array)
    require(
        low <= least and greatest <= high, f"{what} reaches {least if least < low else greatest}, outside {low}..{high}"
    )
    return array


def require_fit(array: Array, dtype: DType) -> Array:
    return require_within(array, dtype.bounds, f"the {dtype} result")


def unbounded(array: Array) -> Array:
    """Integers in a type in which their sums and products do not overflow."""
    return array.astype(object if array.itemsize == 8 else np.int64)


def widen(array: Array) -> Array:
    """Narrow and block-scaled floats as float32, in which NumPy computes well; anything else as it is."""
    return array if array.dtype.kind in "bi" else unscaled(array).astype(np.float32, copy=False)


def extreme(operator: Operator) -> np.ufunc:
    """The maximum or minimum that treats NaN as the operator asks."""
    ignores = operator.attrs["nan_mode"] is NanMode.IGNORE
    if operator.op in (Op.MINIMUM, Op.REDUCE_MIN, Op.ARGMIN):
        return np.fmin if ignores else np.minimum
    return np.fmax if ignores else np.maximum
