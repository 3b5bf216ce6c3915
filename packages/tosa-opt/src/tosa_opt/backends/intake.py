"""Checks and tidies what a caller gives `Backend.compile`, which any compiler may have written."""

import numpy as np

from tosa_opt.backends.errors import BackendError, BackendRejected
from tosa_opt.backends.samples import INDEX_TYPES, Array, Sample, random_floats
from tosa_spec import DType, Graph, Interpreter, Op, TosaError, Value, is_resolved, read_graph, verify, write_graph

_MOVERS = (Op.IDENTITY, Op.RESHAPE, Op.TRANSPOSE, Op.REVERSE, Op.SLICE, Op.CONCAT, Op.PAD)
# An int32 may be a sum, a divisor, a shift or an index. The widest range on which TOSA defines the results is taken.
_INT32_RANGES = ((-(2**24), 2**24), (-(2**15), 2**15), (-128, 127), (1, 127), (1, 7), (0, 1), (0, 0))
_MOST_ITERATIONS = 1000


def require_resolved(graph: Graph) -> None:
    """Raises `BackendRejected` for a graph with unknown axes or shape operators."""
    if not is_resolved(graph):
        shapes = ", ".join("[" + str(value.type).partition("[")[2] for value in graph.inputs)
        raise BackendRejected(
            "The graph has unknown axes or computes shapes, and a back end needs a static one. "
            f"Make that with tosa_spec.resolve_shapes(graph, [{shapes}]){', with a size for each ?' * ('?' in shapes)}."
        )


def tidied(graph: Graph) -> Graph:
    """A copy in which every operator has a location, and none is dead or only rearranges constants.

    Raises `BackendRejected` if the graph is not valid TOSA, or not static.
    """
    if violations := verify(graph, None):
        raise BackendRejected(f"The graph is not valid TOSA: {violations[0]}", violations[0].operator)
    require_resolved(graph)
    copy = read_graph(write_graph(graph))
    for body in copy.nested():
        for value in body.users():
            value.name = _printable(value.name)
        for operator in body.operators:
            operator.location = _printable(operator.location) or next((v.name for v in operator.outputs), "")
        _fold_moved_constants(body)
    copy.prune()
    return copy


def checked_sample(graph: Graph, sample: Sample) -> Sample:
    """The caller's sample as arrays. Raises `BackendError` unless the graph takes it, and has results for it."""
    arrays = [np.asarray(array) for array in sample]
    given = [f"{array.dtype}{list(array.shape)}" for array in arrays]
    wanted = [f"{np.dtype(value.dtype.numpy)}{list(value.shape)}" for value in graph.inputs]
    if given != wanted:
        raise BackendError(f"The sample is ({', '.join(given)}), but the graph takes ({', '.join(wanted)}).")
    try:
        Interpreter(graph, checked=True).run(arrays)
    except TosaError as error:
        raise BackendError(f"TOSA defines no result for the sample: {error}") from error
    return arrays


def stand_in_sample(graph: Graph) -> Sample | None:
    """A random sample for a graph with wide integer inputs, to which `samples_for` gives only zeros and ones."""
    if all(value.dtype not in INDEX_TYPES for value in graph.inputs):
        return None
    rng, interpreter = np.random.default_rng(0), Interpreter(graph, checked=True, max_iterations=_MOST_ITERATIONS)
    for int32_range in _INT32_RANGES:
        sample = [_random(value, int32_range, rng) for value in graph.inputs]
        try:
            interpreter.run(sample)
        except TosaError:
            continue
        return sample
    return None


def _random(value: Value, int32_range: tuple[int, int], rng: np.random.Generator) -> Array:
    if value.dtype.is_float:
        return random_floats(value, rng)
    low, high = (
        int32_range if value.dtype in INDEX_TYPES else (0, 1) if value.dtype is DType.BOOL else value.dtype.bounds
    )
    return np.asarray(rng.integers(low, high + 1, value.shape), value.dtype.numpy)


def _printable(name: str) -> str:
    """A compiler in C ends a name at its first NUL."""
    return "".join(character if character.isprintable() else "_" for character in name)


def _fold_moved_constants(graph: Graph) -> None:
    """Converters often reshape or transpose weights in the graph, and a device may take only constant ones."""
    folded: dict[Value, Value] = {}
    for operator in graph.operators:
        operator.inputs[:] = [folded.get(value, value) for value in operator.inputs]
        if operator.op in _MOVERS and all(value.data is not None for value in operator.inputs):
            (result,) = operator.outputs
            folded[result] = graph.const(Interpreter(Graph([], [result], [operator])).run([])[0], result.dtype)
