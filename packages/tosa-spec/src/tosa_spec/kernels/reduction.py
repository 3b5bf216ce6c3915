"""Kernels that collapse one axis."""

import numpy as np

from ..dtypes import Array
from ..enums import Op
from ..ir import Operator
from .kernel import Kernel, Step, extreme, require_fit, unbounded, widen

_FUNCTIONS: dict[Op, np.ufunc] = {
    Op.REDUCE_ALL: np.logical_and,
    Op.REDUCE_ANY: np.logical_or,
    Op.REDUCE_PRODUCT: np.multiply,
    Op.REDUCE_SUM: np.add,
}


def _reduce(operator: Operator, checked: bool) -> Step:
    axis, dtype = operator.integer("axis"), operator.inputs[0].dtype
    function = _FUNCTIONS.get(operator.op) or extreme(operator)
    accumulator = np.float64 if dtype.is_float else dtype.numpy

    def step(x: Array) -> Array:
        if checked and function is np.add and not dtype.is_float:
            require_fit(unbounded(x).cumsum(axis), dtype)
        return np.asarray(function.reduce(widen(x), axis, accumulator, keepdims=True))

    return step


def _position(operator: Operator, checked: bool) -> Step:
    axis, function = operator.integer("axis"), extreme(operator)
    if function in (np.fmax, np.fmin):
        return lambda x: (widen(x) == function.reduce(widen(x), axis, keepdims=True)).argmax(axis)
    return lambda x: widen(x).argmax(axis) if function is np.maximum else widen(x).argmin(axis)


KERNELS: dict[Op, Kernel] = {
    **dict.fromkeys((*_FUNCTIONS, Op.REDUCE_MAX, Op.REDUCE_MIN), _reduce),
    **dict.fromkeys((Op.ARGMAX, Op.ARGMIN), _position),
}
