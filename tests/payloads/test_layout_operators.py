"""The layout stage keeps the bits of every TOSA operator and type, when transposes around it invite a move."""

import random

import numpy as np
import pytest
from random_tosa import EVERYTHING, FORMS, RandomTosa

from ethosu_backend import NPUS
from ethosu_backend.layout_costs import VelaCosts
from tosa_opt.layout import assign_layouts
from tosa_spec import DType, Graph, Interpreter, Op, UnpredictableError, verify


def movable(value):
    return len(value.shape) > 1 and value.dtype not in (DType.INT4, DType.INT48, DType.SHAPE)


def between_transposes(source, rng):
    """Makes the graph take and return its tensors with their axes in one other order."""
    graph, front, keys = source.graph, Graph(), [rng.random() for _ in range(8)]
    for position, value in enumerate(graph.inputs):
        if movable(value):
            order = np.argsort(keys[: len(value.shape)])
            source.arrays[position] = array = source.arrays[position].transpose(order)
            graph.inputs[position] = front.input(value.name, array.shape, value.dtype)
            restored = front.add(Op.TRANSPOSE, graph.inputs[position], perms=np.argsort(order).tolist())
            for operator in graph.operators:
                operator.inputs = [restored if operand is value else operand for operand in operator.inputs]
            graph.outputs = [restored if output is value else output for output in graph.outputs]
    graph.operators[:0] = front.operators
    graph.outputs = [
        graph.add(Op.TRANSPOSE, value, perms=np.argsort(keys[: len(value.shape)]).tolist()) if movable(value) else value
        for value in graph.outputs
    ]
    return graph


def agrees(source, seed, npu):
    """False if the data overflows, so that there is nothing to compare."""
    graph = between_transposes(source, random.Random(seed))
    new = assign_layouts(graph, npu and VelaCosts(NPUS[npu]))
    assert verify(new, EVERYTHING) == []
    try:
        expected = Interpreter(graph, checked=True).run(source.arrays)
    except UnpredictableError:
        return False
    for old, array in zip(expected, Interpreter(new, checked=True).run(source.arrays), strict=True):
        if old.dtype.kind in "biu":
            np.testing.assert_array_equal(array, old, strict=True)
        else:  # TOSA leaves the order of a float sum open
            np.testing.assert_allclose(array.astype(float), old.astype(float), rtol=1e-2, atol=1e-4, strict=True)
    return True


@pytest.mark.parametrize("npu", [None, "u55", "u85"])
def test_every_operator(npu):
    compared = 0
    for seed, (op, form) in enumerate(FORMS):
        source = RandomTosa(seed, largest=4)
        source.operator(op, form)
        compared += agrees(source, seed, npu)
    assert compared > 0.8 * len(FORMS)


def test_programs_with_control_flow_and_state():
    compared = 0
    for seed in range(40):
        source = RandomTosa(seed, largest=4)
        source.program(5)
        compared += agrees(source, seed, None)
    assert compared > 20
