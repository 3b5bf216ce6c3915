"""Inputs on which a payload is compared with its graph."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tosa_spec import DType, Graph, Interpreter, Op, TosaError, Value, join_scales, split_scales

Array: TypeAlias = NDArray[Any]
Sample: TypeAlias = list[Array]
"""One array for each input of a graph."""

INDEX_TYPES = (DType.INT32, DType.INT64)

# Made-up inputs can keep a loop from ending.
_MOST_ITERATIONS = 1000
_PARTIAL = (Op.GATHER, Op.ROW_GATHER, Op.ROW_GATHER_BLOCK_SCALED, Op.SCATTER, Op.INTDIV, Op.WHILE_LOOP, Op.CUSTOM)
"""These have no result for some inputs."""


def samples_for(graph: Graph, seen: Sample | None) -> list[Sample]:
    """The inputs that calibration gave the graph, or else random ones, and inputs that drive values to their limits.

    A graph with branches also gets inputs at either limit alone, which are likely to take both ways.
    """
    rng = np.random.default_rng(0)
    usual = seen or [_of_type(rng.integers(0, 2, value.shape), value.dtype) for value in graph.inputs]
    shares = [*([] if seen else [(0.0, 0.0)]), (1 / 3, 1 / 3), *([(1.0, 0.0), (0.0, 1.0)] if has_bodies(graph) else [])]
    made = [[_made_up(*pair, *share, rng) for pair in zip(graph.inputs, usual, strict=True)] for share in shares]
    if any(operator.op in _PARTIAL for body in graph.nested() for operator in body.operators):
        interpreter = Interpreter(graph, max_iterations=_MOST_ITERATIONS)
        made = [sample for each in made if (sample := _nearest_defined(interpreter, usual, each))]
    return [seen, *made] if seen else made


def has_bodies(graph: Graph) -> bool:
    return any(operator.subgraphs for operator in graph.operators)


def random_floats(value: Value, rng: np.random.Generator) -> Array:
    return _of_type(rng.standard_normal(value.shape), value.dtype)


def _of_type(numbers: Array, dtype: DType) -> Array:
    if dtype.is_block_scaled:
        values, scales = split_scales(numbers.astype(dtype.numpy))
        return join_scales(values, np.ones(scales.shape), dtype)
    return np.asarray(np.exp2(numbers) if dtype is DType.FP8UE8M0 else numbers).astype(
        dtype.numpy
    )  # scales are positive


def _made_up(value: Value, usual: Array, at_low: float, at_high: float, rng: np.random.Generator) -> Array:
    """Those shares of the values lie at the type's limits, and the rest anywhere.

    An int32 or int64 is an index or a count, whose limits are unknown. So it only has its values in another order.
    """
    if value.dtype.is_float:
        return random_floats(value, rng)
    if value.dtype in INDEX_TYPES:
        return np.asarray(rng.permuted(usual.reshape(value.shape or 1), axis=-1)).reshape(value.shape)
    (low, high), draw = (0, 1) if value.dtype is DType.BOOL else value.dtype.bounds, rng.random(value.shape)
    between = rng.integers(low, high + 1, value.shape)
    return np.where(draw < at_low, low, np.where(draw < at_low + at_high, high, between)).astype(value.dtype.numpy)


def _is_defined(interpreter: Interpreter, sample: Sample) -> bool:
    try:
        interpreter.run(sample)
    except TosaError:
        return False
    return True


def _nearest_defined(interpreter: Interpreter, usual: Sample, extreme: Sample) -> Sample | None:
    """Only those inputs go to their limits that can: an index or a divisor cannot."""
    if _is_defined(interpreter, extreme):
        return extreme
    sample = usual
    for position, array in enumerate(extreme):
        if _is_defined(interpreter, changed := [*sample[:position], array, *sample[position + 1 :]]):
            sample = changed
    return None if sample is usual else sample
