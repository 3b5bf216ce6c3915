"""evt-layout's strides against those of the CUTLASS wheel, wherever NumPy confirms the wheel."""

import contextlib
import itertools
import math

import numpy as np
import pytest

from evt_layout import View
from evt_layout.epilogue import Tensor, eliminate_layouts, permute, reshape, trace


@pytest.fixture(scope="module")
def cutlass(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("cutlass")):  # it writes a cache into the working directory
        import cutlass_cppgen

        yield cutlass_cppgen


def their_tensor(cutlass, shape):
    return cutlass.Tensor(element=cutlass.DataType.f32, shape=shape, layout_tag=cutlass.LayoutType.RowMajor)


def test_views(cutlass):
    confirmed = 0
    for shape, axes in itertools.product(itertools.product((2, 3, 4), repeat=3), itertools.permutations(range(3))):
        size = math.prod(shape)
        for target in ((rows, size // rows) for rows in range(2, size) if size % rows == 0):
            theirs = their_tensor(cutlass, shape)
            theirs.permute(axes)
            try:
                theirs.reshape(target)
            except (NotImplementedError, AssertionError):
                continue
            if [theirs.layout(i) for i in range(size)] == np.arange(size).reshape(shape).transpose(
                axes
            ).ravel().tolist():
                assert View.contiguous(shape).permute(axes).reshape(target) == View.strided(theirs.shape, theirs.stride)
                confirmed += 1
    assert confirmed > 200


def bias_and_transposes(accum, row, column, aux):
    F = accum + row + reshape(column, new_shape=(4, 1))
    D = permute(F, indices=(0, 2, 1)) * aux
    return D, F


def test_epilogue(cutlass):
    shapes = {"accum": (2, 4, 6), "row": (6,), "column": (4,), "aux": (2, 6, 4), "D": (2, 6, 4), "F": (2, 4, 6)}
    theirs = {name: their_tensor(cutlass, shape) for name, shape in shapes.items()}
    dag = cutlass.epilogue.trace(bias_and_transposes, theirs, cc=90).dag_ir
    ours = eliminate_layouts(trace(bias_and_transposes, {name: Tensor("f4", shape) for name, shape in shapes.items()}))
    for name in ("row", "column", "aux"):
        assert ours.get_node_meta(name).tensor.stride == dag.get_node_meta(name).tensor.stride
    for name in ("D", "F"):
        assert ours.get_node_meta(name).store_tensor.stride == dag.get_node_meta(name).store_tensor.stride
