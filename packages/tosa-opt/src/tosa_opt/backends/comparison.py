"""Compares what an executor computes with what the TOSA interpreter does."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tosa_opt.backends.interpreters import interpreter_of
from tosa_opt.backends.samples import Array, Sample
from tosa_spec import Graph

_FLOAT_TOLERANCE = 1e-3  # of the largest value, since sums may be taken in another order


class Executor(Protocol):
    """Runs one payload on the host. Its results need only have the right bytes, in any shape."""

    def run(self, inputs: Sequence[Array], /) -> Sequence[Array]: ...


def difference(graph: Graph, executor: Executor, samples: Sequence[Sample]) -> str | None:
    """How the executor departs from the graph, or None if it gives the same integers on every sample."""
    interpreter = interpreter_of(graph)
    for sample in samples:
        results = executor.run(sample)
        if len(results) != len(graph.outputs):
            return f"gives {len(results)} results where the graph has {len(graph.outputs)}"
        for wanted, got in zip(interpreter.run(sample), results, strict=True):
            if got.nbytes != wanted.nbytes:
                return f"gives {got.nbytes:,} bytes where the graph has {wanted.nbytes:,}"
            if wrong := _count_wrong(wanted.ravel(), got.ravel()):
                return f"gets {wrong:,} of {got.size:,} values wrong"
    return None


def _count_wrong(wanted: Array, got: Array) -> int:
    if wanted.dtype.kind != "f":
        return int(np.count_nonzero(wanted.view(got.dtype) != got))
    tolerance = _FLOAT_TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return int(np.count_nonzero(~np.isclose(got.view(wanted.dtype), wanted, 0, tolerance, equal_nan=True)))
