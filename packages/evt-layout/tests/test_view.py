import itertools
import math
import random

import numpy as np
import pytest

from evt_layout import Layout, LayoutError, LayoutType, View


def shapes_of(size, rank):
    if rank == 1:
        return [(size,)]
    divisors = [extent for extent in range(1, size + 1) if size % extent == 0]
    return [(extent, *rest) for extent in divisors for rest in shapes_of(size // extent, rank - 1)]


def is_nested_stride(line):
    """Whether one axis's offsets are a sum of digits times strides, by trying every factorisation."""
    if len(line) == 1:
        return True
    inners = (inner for inner in range(2, len(line) + 1) if len(line) % inner == 0)
    return any(
        np.array_equal(line.reshape(-1, inner), line[::inner, None] + np.arange(inner) * line[1])
        and is_nested_stride(line[::inner])
        for inner in inners
    )


def has_stride_form(offsets):
    lines = [np.moveaxis(offsets, axis, -1).reshape(-1, extent)[0] for axis, extent in enumerate(offsets.shape)]
    return np.array_equal(sum(np.ix_(*lines)), offsets) and all(map(is_nested_stride, lines))


def random_chain(rng, broadcasts):
    shape = tuple(rng.choice((1, 2, 2, 3, 4, 6)) for _ in range(rng.randint(0, 4)))
    view, array = View.contiguous(shape), np.arange(math.prod(shape)).reshape(shape)
    for _ in range(rng.randint(1, 7)):
        kind = rng.random()
        if kind < 0.45:
            axes = [axis - rng.choice((0, array.ndim)) for axis in rng.sample(range(array.ndim), array.ndim)]
            view, array = view.permute(axes), array.transpose(axes)
        elif kind < 0.85 or not broadcasts or array.size > 200:
            shape = list(rng.choice(shapes_of(array.size, rng.randint(1, 3))))
            shape[rng.randrange(len(shape))] = -1
            view, array = view.reshape(shape), array.reshape(shape)
        else:
            shape = (*[2] * rng.randint(0, 1), *(rng.randint(1, 3) if n == 1 else n for n in array.shape))
            view, array = view.broadcast(shape), np.broadcast_to(array, shape)
    return view, array


def test_every_small_permute_then_reshape_matches_numpy_and_has_strides_if_any_exist():
    strided = chained = 0
    for shape in itertools.chain(*(itertools.product(range(1, 5), repeat=rank) for rank in (2, 3))):
        size = math.prod(shape)
        for axes in itertools.permutations(range(len(shape))):
            permuted, array = View.contiguous(shape).permute(axes), np.arange(size).reshape(shape).transpose(axes)
            for target in (*shapes_of(size, 2), *shapes_of(size, 3)):
                view, expected = permuted.reshape(target), array.reshape(target)
                assert view.offsets() == expected.ravel().tolist()
                assert view.is_strided == has_stride_form(expected), (shape, axes, target)
                strided += view.is_strided
                chained += not view.is_strided
    assert strided > 5000 and chained > 500


def test_random_chains_match_numpy():
    rng = random.Random(0)
    for _ in range(2000):
        view, array = random_chain(rng, broadcasts=True)
        assert np.array_equal(view.offset_array(), array)
        assert view.coalesce().offsets() == view.offsets()
        if view.is_strided:
            assert View.strided(view.nested_shape, view.strides) == view


def test_random_permutations_invert_and_reduce_to_transposes():
    rng = random.Random(1)
    for _ in range(1000):
        view, array = random_chain(rng, broadcasts=False)
        data = np.arange(array.size)
        for step in view.transposes():
            data = step.apply(data)
        assert data.tolist() == array.ravel().tolist()
        assert view.inverse().offsets() == np.argsort(array.ravel()).tolist()
        assert view.compose(view.inverse()) == View.contiguous([array.size])


def test_composition_with_overlapping_strides_is_indexing():
    rng = random.Random(2)
    for _ in range(2000):
        view, array = random_chain(rng, broadcasts=True)
        index = View.strided([rng.randint(1, 4) for _ in "ab"], [rng.randint(0, 6) for _ in "ab"])
        if max(index.offsets()) < array.size:
            assert np.array_equal(view.compose(index).offset_array(), array.ravel()[index.offset_array()])
        else:
            with pytest.raises(LayoutError, match="reaches element"):
                view.compose(index)


def test_composition_with_a_carry():
    assert View.strided((2, 4), (1, 2)).compose(View.strided((2, 2), (3, 2))).offsets() == [0, 4, 6, 3]


def test_reshapes_that_cutlass_gets_wrong():
    assert View.contiguous((2, 3)).reshape((3, 2)).strides == (2, 1)
    assert View.contiguous((2, 4, 3)).reshape((4, 6)).offsets()[:6] == [0, 1, 2, 3, 4, 5]
    assert View.contiguous((4, 2)).permute((1, 0)).reshape((4, 2)).offsets()[:4] == [0, 2, 4, 6]
    assert View.contiguous((3,)).reshape((1, 3)).broadcast((4, 3)).strides == (0, 1)
    assert View.contiguous((1, 3)).reshape((3, 1)).broadcast((3, 4)).strides == (1, 0)


def test_a_view_without_strides_says_so_and_still_works():
    view = View.contiguous((2, 3)).permute((1, 0)).reshape((2, 3))
    assert view.offsets() == [0, 3, 1, 4, 2, 5]
    assert len(view.permute((1, 0)).transposes()) == 2
    with pytest.raises(LayoutError, match=r"\(2, 3\) of \(3, 2\):\(1, 3\) has no stride form"):
        _ = view.strides


def test_empty_views():
    view = View.contiguous((0, 3)).permute((-1, 0)).reshape((-1, 1, 5)).broadcast((2, 0, 4, 5))
    assert (view.shape, view.offsets(), view.transposes()) == ((2, 0, 4, 5), [], ())
    assert view.nested_shape == view.shape


@pytest.mark.parametrize(
    ("shape", "method", "argument"),
    [
        ((2, 3), "permute", (0, 0)),
        ((2, 3), "permute", (0,)),
        ((2, 3), "permute", (0, 2)),
        ((2, 3), "reshape", (5,)),
        ((2, 3), "reshape", (-1, -1)),
        ((2, 3), "reshape", (-2, -3)),
        ((2, 3), "reshape", (4, -1)),
        ((0, 3), "reshape", (0, -1)),
        ((3,), "broadcast", (3, 2)),
        ((1, 3), "broadcast", (3,)),
        ((1,), "broadcast", (-1,)),
    ],
)
def test_what_numpy_refuses_is_refused(shape, method, argument):
    with pytest.raises(LayoutError):
        getattr(View.contiguous(shape), method)(argument)


def test_only_permutations_invert():
    for view in (View.contiguous((3,)).broadcast((2, 3)), View.strided((3,), (2,))):
        with pytest.raises(LayoutError, match="not a permutation"):
            view.inverse()


def test_tags():
    view = View.contiguous((2, 3, 4), LayoutType.ColumnMajor)
    assert (view.strides, view.tag) == ((12, 1, 3), LayoutType.ColumnMajor)
    assert view.permute((0, 2, 1)).tag is LayoutType.RowMajor
    assert view.permute((1, 0, 2)).tag is None


def test_a_chain_over_more_elements_than_fit_in_memory_is_one_transpose():
    big = 10**6
    view = View.contiguous((1, big, big, big)).permute((0, 2, 3, 1)).reshape((-1, 1, big)).permute((1, 0, 2))
    assert view.transposes() == (Layout((big, big * big), (1, 0)),)
