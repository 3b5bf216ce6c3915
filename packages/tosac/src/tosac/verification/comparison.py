"""Whether a payload computes its graph."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ethosu_sim import Payload, Simulator, SimulatorError
from tosa_spec import DType, Graph, Interpreter, Op, TosaError, Value
from tosac.build.arrays import Array

Sample: TypeAlias = list[Array]
"""One array for each input of a graph."""

# Made-up inputs can keep a loop from ending.
_MOST_ITERATIONS = 1000
_PARTIAL = (Op.GATHER, Op.SCATTER, Op.INTDIV, Op.WHILE_LOOP)
"""These have no result for some inputs."""


def samples_for(graph: Graph, seen: Sample | None) -> list[Sample]:
    """The inputs that calibration gave the graph, or else random ones, and inputs that drive values to their limits.

    A graph with branches also gets inputs at either limit alone, which are likely to take both ways.
    """
    rng = np.random.default_rng(0)
    usual = seen or [rng.integers(0, 2, value.shape).astype(value.dtype.numpy) for value in graph.inputs]
    shares = [*([] if seen else [(0.0, 0.0)]), (1 / 3, 1 / 3), *([(1.0, 0.0), (0.0, 1.0)] if has_bodies(graph) else [])]
    made = [[_made_up(*pair, *share, rng) for pair in zip(graph.inputs, usual, strict=True)] for share in shares]
    if any(operator.op in _PARTIAL for body in graph.nested() for operator in body.operators):
        interpreter = Interpreter(graph, max_iterations=_MOST_ITERATIONS)
        made = [sample for each in made if (sample := _nearest_defined(interpreter, usual, each))]
    return [seen, *made] if seen else made


def has_bodies(graph: Graph) -> bool:
    return any(operator.subgraphs for operator in graph.operators)


def _made_up(value: Value, usual: Array, at_low: float, at_high: float, rng: np.random.Generator) -> Array:
    """Those shares of the values lie at the type's limits, and the rest anywhere.

    An int32 is an index or a count, whose limits are unknown. So it only has its values in another order.
    """
    if value.dtype is DType.INT32:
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


def port_mismatch(graph: Graph, payload: bytes) -> str | None:
    """The runtime binds tensors by position, and Vela can drop a port without a word."""
    ports = Payload.read(payload)
    for side, values, theirs in ("input", graph.inputs, ports.inputs), ("output", graph.outputs, ports.outputs):
        if len(values) != len(theirs):
            return f"Vela's program has {len(theirs)} {side}s where the graph has {len(values)}"
        for number, (value, port) in enumerate(zip(values, theirs, strict=True)):
            size = value.dtype.numpy.itemsize
            if (port.element_size, port.size) != (size, size * math.prod(value.shape)):
                return f"Vela gives {side} {number} another size than the graph does"
            if port.offset + port.size > ports.scratch_size:
                return f"Vela puts {side} {number} outside the scratch"
    return None


def have_equal_results(first: Graph, second: Graph, samples: Sequence[Sample]) -> bool:
    ours, theirs = Interpreter(first), Interpreter(second)
    return all(all(map(np.array_equal, ours.run(sample), theirs.run(sample))) for sample in samples)


def difference(graph: Graph, payload: bytes, fast_scratch: int, samples: Sequence[Sample]) -> str | None:
    """How the payload departs from the graph, or None if it gives the same bits on every sample."""
    if not samples:
        return None
    interpreter = Interpreter(graph)
    try:
        simulator = Simulator(payload, fast_scratch_size=fast_scratch)
        for noise, sample in enumerate(samples):
            for wanted, got in zip(interpreter.run(sample), simulator.run(sample, noise), strict=True):
                if wrong := np.count_nonzero(wanted.ravel().view(got.dtype) != got.ravel()):
                    return f"Vela's program gets {wrong:,} of {got.size:,} values wrong"
    except SimulatorError as error:
        return f"Vela's program fails in the simulator: {error}"
    return None
