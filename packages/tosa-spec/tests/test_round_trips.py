"""Random valid graphs survive bytes and text."""

import pytest
from random_tosa import EVERYTHING, RandomTosa

from tosa_spec import Interpreter, UnpredictableError, format_graph, parse_graph, read_graph, verify, write_graph


def outcome(graph, arrays):
    try:
        return [(array.dtype, array.shape, array.tobytes()) for array in Interpreter(graph).run(arrays)]
    except UnpredictableError as error:
        return str(error).rpartition(": ")[2]


def operators(graph):
    return [
        (each.op, each.location, [value.type for value in (*each.inputs, *each.outputs)], repr(each.attrs))
        for each in graph.operators
        if "variable" not in each.attrs
    ]


@pytest.mark.parametrize("seed", range(60))
def test_round_trips(seed):
    source = RandomTosa(seed)
    graph = source.program(12)
    assert verify(graph, EVERYTHING) == []
    expected = outcome(graph, source.arrays)
    for save, load in ((write_graph, read_graph), (format_graph, parse_graph)):
        saved = save(graph)
        copy = load(saved)
        assert save(copy) == saved
        assert operators(copy) == operators(graph)
        assert outcome(copy, source.arrays) == expected
