"""Runs of operations are executed at once only where that changes nothing."""

from dataclasses import replace

import numpy as np
import pytest
from assembler import SCRATCH, U55, Assembler, Map, random_values

from ethosu_sim import MissingWaitError, OutOfRegionError
from ethosu_sim.units.kernel import Kernel

ROWS = 40
X, Y = Map(0, (ROWS, 6, 4)), Map(1024, (6, ROWS, 4))


@pytest.fixture
def executed(monkeypatch):
    kernels, execute = [], Kernel.execute
    monkeypatch.setattr(Kernel, "execute", lambda kernel, state: (kernels.append(kernel), execute(kernel, state)))
    return kernels


def transpose(scratch=4096):
    """Each row of the input becomes a column."""
    program = Assembler(U55, scratch)
    for row in range(ROWS):
        program.copy(Map(24 * row, (6, 1, 4)), Map(Y.offset + 4 * row, (6, 1, 4), row_stride=4 * ROWS))
    return program


def test_a_transpose_by_rows(executed):
    values = random_values(X)
    assert np.array_equal(transpose().run({X: values}, Y), values.swapaxes(0, 1))
    assert len(executed) < 5


def test_a_product_by_columns(executed):
    a, b = Map(0, (1, 5, 8), zero_point=3), Map(64, (1, ROWS, 8), zero_point=-9)
    products, y, program = Map(512, a.shape, "int32"), Map(1024, (ROWS, 5, 1), "int32"), Assembler(U55)
    for column in range(ROWS):
        program.elementwise("MUL", a, replace(b, offset=b.offset + 8 * column, shape=(1, 1, 8)), products)
        program.pool("REDUCE_SUM", products, replace(y, offset=y.offset + 20 * column, shape=(1, 5, 1)))
    left, right = random_values(a), random_values(b)
    result, last_products = program.run({a: left, b: right}, y, products)
    assert np.array_equal(result[..., 0], (right[0] + 9) @ (left[0] - 3).T)
    assert np.array_equal(last_products, (left - 3) * (right[0, -1] + 9))
    assert len(executed) < 8


def test_operations_that_feed_each_other_run_in_turn():
    x, program = Map(0, (1, ROWS, 4), "int16"), Assembler(U55)
    cells = [Map(8 * row, (1, 1, 4), "int16") for row in range(ROWS)]
    for row in range(1, ROWS):
        program.elementwise("ADD", cells[row - 1], cells[row], cells[row])
    values = random_values(x, most=100)
    assert np.array_equal(program.run({x: values}, x), values.cumsum(1))


def test_the_checks_see_each_operation_of_a_run():
    given = {X: random_values(X)}
    with pytest.raises(OutOfRegionError):
        transpose(scratch=Y.offset + 950).run(given, X)
    transpose().dma((SCRATCH, Y.offset), (SCRATCH, 2048), 4 * (ROWS - 2)).run(given, Y)
    with pytest.raises(MissingWaitError):
        transpose().dma((SCRATCH, Y.offset), (SCRATCH, 2048), 4 * (ROWS - 1)).run(given, Y)
