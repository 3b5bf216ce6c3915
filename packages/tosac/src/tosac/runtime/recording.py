"""Finds out what a program gives its delegates."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial

import torch

import exir_schema
from tosa_opt import interpreter_of
from tosa_spec import Graph
from tosac.build.arrays import Array
from tosac.runtime.delegates import InterpretedDelegate
from tosac.runtime.runner import HostRunner


class _AllSeen(BaseException):
    """Ends the run, past the handlers that report a delegate's errors."""


def first_delegate_inputs(
    program: exir_schema.Program, graphs: Sequence[Graph], samples: Iterable[Sequence[torch.Tensor]]
) -> list[list[Array] | None]:
    """The inputs of each delegate's first call, or None for one that the samples do not reach."""
    seen: list[list[Array] | None] = [None] * len(graphs)
    interpreted = cache(lambda graph: InterpretedDelegate(graph, interpreter_of(graph)))

    def record(index: int, *arrays: Array) -> None:
        if seen[index] is None:
            pairs = zip(arrays, graphs[index].inputs, strict=False)
            seen[index] = [array.view(port.dtype.numpy).reshape(port.shape).copy() for array, port in pairs]
        if all(inputs is not None for inputs in seen):
            raise _AllSeen
        interpreted(graphs[index])(*arrays)

    runner = HostRunner(program, [partial(record, index) for index in range(len(graphs))])
    with suppress(_AllSeen):
        for sample in samples:
            runner.run(sample)
    return seen
