"""Kernels that move elements. They return views where they can."""

import numpy as np

from ..dtypes import Array
from ..enums import Op
from ..ir import Operator
from ..operators.definition import extents
from .kernel import Kernel, Step, number, require, require_within
from .windows import padded


def _slice(operator: Operator, checked: bool) -> Step:
    box = tuple(
        slice(start, start + size) for start, size in zip(extents(operator, 1), extents(operator, 2), strict=True)
    )
    return lambda x, *_: x[box]


def _rows(values: Array, indices: Array) -> tuple[Array, Array]:
    require_within(indices, (0, values.shape[1] - 1), "an index")
    return np.arange(len(values))[:, None], indices


def _row_gather(operator: Operator, checked: bool) -> Step:
    count = number(operator, -1)

    def step(*arrays: Array) -> list[Array]:
        *sources, starts, _ = arrays
        require_within(starts, (0, sources[0].shape[1] - count), "an index")
        rows = (starts[..., None] + np.arange(count)).reshape(len(starts), -1)
        return [source[_rows(source, rows)] for source in sources]

    return step


def _reshape_with_scales(operator: Operator, checked: bool) -> Step:
    return lambda *arrays: [array.reshape(value.shape) for array, value in zip(arrays, operator.outputs, strict=False)]


def _scatter(operator: Operator, checked: bool) -> Step:
    def step(values: Array, indices: Array, updates: Array) -> Array:
        if checked:
            require(np.diff(np.sort(indices)).all(), "an index is repeated")
        result = values.copy()
        result[_rows(values, indices)] = updates
        return result

    return step


KERNELS: dict[Op, Kernel] = {
    Op.CONCAT: lambda operator, _: lambda *arrays: np.concatenate(arrays, operator.integer("axis")),
    Op.GATHER: lambda operator, _: lambda values, indices: values[_rows(values, indices)],
    Op.IDENTITY: lambda operator, _: lambda x: x,
    Op.PAD: lambda operator, _: lambda x, padding, fill: padded(x, padding.tolist(), x.dtype, fill[0]),
    Op.RESHAPE: lambda operator, _: lambda x, shape: x.reshape(operator.outputs[0].shape),
    Op.RESHAPE_BLOCK_SCALED: _reshape_with_scales,
    Op.REVERSE: lambda operator, _: lambda x: np.flip(x, operator.integer("axis")),
    Op.ROW_GATHER: _row_gather,
    Op.ROW_GATHER_BLOCK_SCALED: _row_gather,
    Op.SCATTER: _scatter,
    Op.SLICE: _slice,
    Op.TILE: lambda operator, _: np.tile,
    Op.TRANSPOSE: lambda operator, _: lambda x: x.transpose(operator.integers("perms")),
}
