import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from evt_layout import LayoutError, LayoutType, View, epilogue
from evt_layout.epilogue import Access, LayoutNode, LoadNode, Tensor, eliminate_layouts, permute, reshape, trace

NUMPY = SimpleNamespace(
    permute=np.transpose, reshape=np.reshape, maximum=np.maximum, sum=lambda x, dim: x.sum(dim), max=np.max
)


def t(*shape, tag=None):
    return Tensor(np.float32, shape, layout_tag=tag)


def swap(x):
    return permute(x, (0, 2, 1))


def checked(fn, expected, **examples):
    """The graph without layout nodes, once it and the traced one have given the expected results."""
    traced = trace(fn, examples)
    rng = np.random.default_rng(0)
    arrays = {name: rng.integers(-3, 4, x.shape).astype(np.float32) for name, x in traced.arguments.items()}
    wanted = expected(**arrays)
    lowered = eliminate_layouts(traced)
    for graph in (traced, lowered):
        results = graph.evaluate(**arrays)
        assert results.keys() == wanted.keys()
        for name, array in wanted.items():
            np.testing.assert_allclose(results[name].squeeze(), np.squeeze(array), rtol=1e-6, err_msg=str(graph))
    assert {node.op for node in lowered.nodes} <= {"load", "compute", "store"}
    assert {node.tensor.shape for node in lowered.nodes} == {examples["accum"].shape}
    return lowered


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([extent for extent in range(1, size + 1) if size % extent == 0]))
        size //= shape[-1]
    return (*shape, size)


def random_program(seed, ops, accum, **sides):
    """A chain of layouts from `accum`, joined on the way by side branches, diamonds and repeated operands."""
    rng, sides = random.Random(seed), list(sides.values())

    def shuffled(x):
        x = ops.reshape(x, random_shape(rng, math.prod(x.shape)))
        axes = rng.sample(range(len(x.shape)), len(x.shape))
        return ops.permute(x, axes), lambda y: ops.permute(y, np.argsort(axes).tolist()), x

    def side_like(x):
        shape = [rng.choice((1, extent, extent)) for extent in x.shape]
        fitting = [side for side in sides if math.prod(side.shape) == math.prod(shape)]
        return ops.reshape(shuffled(rng.choice(fitting))[0], shape)

    x, results = accum, {}
    for step in range(rng.randint(1, 7)):
        match rng.randrange(7):
            case 0 | 1:
                x = shuffled(x)[0]
            case 2:
                x = side_like(x) - x if rng.random() < 0.5 else ops.maximum(x, side_like(x))
            case 3:
                there, back, x = shuffled(x)
                x = x - back(there * side_like(there)) + x
            case 4:
                side = rng.choice(sides)
                sides.append(ops.reshape(shuffled(side)[0], side.shape) - 2 * side)
                results |= {f"side{step}": sides[-1]} if math.prod(side.shape) == 24 else {}
            case 5:
                dims = tuple(rng.sample(range(len(x.shape)), rng.randint(1, len(x.shape))))
                results[f"reduced{step}"] = shuffled(rng.choice((ops.sum, ops.max))(x, dims))[0]
            case 6:
                results[f"kept{step}"] = x
    return {**results, "D": x}


def test_random_graphs_evaluate_as_numpy_does_before_and_after():
    def program(seed, ops):
        def fn(accum, a, b, c, d, e, f, g, h):
            return random_program(seed, ops, accum, a=a, b=b, c=c, d=d, e=e, f=f, g=g, h=h)

        return fn

    shapes = [(1,), (2,), (3, 1), (2, 2), (2, 3), (4, 2), (3, 4), (2, 4, 3)]
    sides = {name: t(*shape, tag=LayoutType.ColumnMajor) for name, shape in zip("abcdefgh", shapes, strict=True)}
    for seed in range(300):
        checked(program(seed, epilogue), program(seed, NUMPY), accum=t(2, 3, 4), **sides)


def test_operand_order_survives():
    def expected(accum, x, y):
        return {"D": accum + y.mT - x}

    checked(lambda accum, x, y: accum + swap(y - swap(x)), expected, accum=t(1, 2, 3), x=t(1, 2, 3), y=t(1, 3, 2))


def test_each_use_of_a_tensor_has_its_own_view():
    square = t(1, 3, 3)
    graph = checked(
        lambda accum, x: accum + x + swap(x), lambda accum, x: {"D": accum + x + x.mT}, accum=square, x=square
    )
    assert {graph.get_node_meta(name).tensor.stride for name in ("x", "x'")} == {(0, 3, 1), (0, 1, 3)}


def test_inverse_layouts_cancel():
    checked(lambda accum: accum + swap(swap(accum)), lambda accum: {"D": 2 * accum}, accum=t(1, 3, 3))


def test_a_shuffle_repeated_until_it_cancels():
    def fn(accum):
        x = accum
        for _ in range(4):
            x = reshape(permute(x, (1, 0)), (2, 3))
        return accum + x

    checked(fn, lambda accum: {"D": 2 * accum}, accum=t(2, 3))


def test_a_rank_2_accumulator_is_permuted_into_the_store():
    graph = checked(lambda accum: permute(accum, indices=(1, 0)), lambda accum: {"D": accum.T}, accum=t(2, 3))
    assert graph.get_node_meta("D").store_tensor.stride == (1, 2)


def test_functions_and_numbers():
    def fn(accum):
        return epilogue.multiply_add(epilogue.exp(-accum), 2, 1 / epilogue.sigmoid(accum)) + np.float32(3) * (
            epilogue.relu(1 - accum) + epilogue.minimum(0.5, epilogue.tanh(accum) / 2)
        )

    def expected(accum):
        return {"D": 3 * np.exp(-accum) + 1 + 3 * (np.maximum(1 - accum, 0) + np.minimum(0.5, np.tanh(accum) / 2))}

    checked(fn, expected, accum=t(4, 4))


def test_loads_and_stores_are_classified():
    def fn(accum, row, column, scalar, matrix, sparse, unused):
        D = (accum + row + reshape(column, new_shape=(4, 1))) * scalar + swap(matrix) + sparse
        F = epilogue.max(D, dim=[2])
        G = epilogue.sum(D, dim=[0, 1])
        return G, D, F

    sparse, narrow = Tensor(np.float32, (4, 6), (12, 2)), Tensor(np.float16, (1, 4, 6))
    examples = {"accum": t(1, 4, 6), "row": t(6), "column": t(4), "scalar": 2.0, "matrix": np.zeros((1, 6, 4))}
    graph = eliminate_layouts(trace(fn, examples | {"sparse": sparse, "unused": t(5), "F": t(1, 4, 1), "D": narrow}))
    assert {node.name: node.access for node in graph.nodes if node.op != "compute"} == {
        **dict.fromkeys(("row", "G"), Access.ROW),
        **dict.fromkeys(("column", "F"), Access.COLUMN),
        **dict.fromkeys(("matrix", "D"), Access.AUXILIARY),
        **{"accum": Access.ACCUMULATOR, "scalar": Access.SCALAR, "sparse": Access.IRREGULAR},
    }


def test_the_producer_of_a_result_takes_its_type():
    graph = eliminate_layouts(trace(lambda accum: accum * 2 + 1, {"accum": t(2, 2), "D": Tensor(np.int8, (2, 2))}))
    assert [node.element for node in graph.nodes if node.op == "compute"] == [np.float32, np.int8]


def test_a_result_that_ignores_the_accumulator():
    def fn(accum, b):
        return {"D": accum, "F": -b}

    assert checked(fn, fn, accum=t(2, 3), b=t(3)).get_node_meta("F").access is Access.ROW


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda accum, x: accum + swap(accum), r"D needs accum in two layouts .* through %2 = permute to \(0, 2, 1\)"),
        (lambda accum, x: accum + x, r"shape \(2, 3, 3\), which is larger than accum"),
        (lambda accum, x: accum - epilogue.max(accum, 2), "reduction %2, which can only be stored"),
        (lambda accum, x: x, "does not fit accum"),
        (lambda accum, x: accum + reshape(x, (2,)), "cannot broadcast"),
        (lambda accum, x: epilogue.sum(accum, (1, -2)), "reduces an axis twice"),
        (lambda accum, x: accum if x else -accum, "cannot branch"),
        (lambda accum, x: accum + np.ones(3), "not this ndarray"),
        (lambda accum, x: (accum, -accum), "results have no names"),
        (lambda accum, x: {"x": accum}, "both a parameter and a result"),
        (lambda accum, x, y: accum, "no example is given for y"),
        (lambda accum: accum, "x is neither"),
        (lambda accum: {"x": accum}, "but its example has"),
        (lambda x: x, "needs a parameter accum"),
    ],
)
def test_impossible_graphs_are_refused(fn, message):
    with pytest.raises(LayoutError, match=message):
        eliminate_layouts(trace(fn, {"accum": t(1, 3, 3), "x": t(2, 1, 1)}))


def test_text_and_graphviz():
    graph = trace(lambda accum, b: {'say "D"': b - accum}, {"accum": t(2, 3), "b": t(3)})
    assert str(graph).splitlines()[1:3] == [
        "b = load b as row: float32 (3,):(1,)",
        "%2 = subtract [b, accum]: float32 (2, 3):(3, 1)",
    ]
    assert "n1 -> n2 [label=0];\n  n0 -> n2 [label=1];" in graph.to_dot()
    assert r'n3 [label="say \"D\"\nstore as auxiliary' in graph.to_dot()


def propagated(fn, argument, *shape):
    source = LoadNode("x", Tensor(np.int8, shape))
    node = LayoutNode("layout", fn, {"indices" if fn is permute else "new_shape": argument})
    node.type_propagation([source])
    node.shape_propagation([source])
    return source, node


def test_a_layout_node_propagates_type_and_shape_once():
    source, node = propagated(permute, (1, -1, 0), 2, 3, 4)
    tensor = node.tensor
    node.shape_propagation([source])
    assert node.tensor is tensor
    assert (node.op, tensor.element, tensor.view) == ("layout", np.int8, View.contiguous((3, 4, 2)))


@pytest.mark.parametrize(("fn", "argument"), [(permute, (1, 2, 0)), (reshape, (4, -1))])
def test_applying_to_an_input_and_to_a_user_are_inverses(fn, argument):
    _, node = propagated(fn, argument, 2, 3, 4)
    store = epilogue.StoreNode("D", t(2, 3, 4, tag=LayoutType.ColumnMajor))
    views = [tensor.view for tensor in store.tensors]
    transform = getattr(NUMPY, fn.__name__)
    for undo in (node.apply_to_user, node.get_inverse_node().apply_to_input):
        node.apply_to_input(store)
        for old, new in zip(views, (store.tensor, store.store_tensor), strict=True):
            assert np.array_equal(new.view.offset_array(), transform(old.offset_array(), argument))
        undo(store)
        assert [tensor.view for tensor in store.tensors] == views


@pytest.mark.parametrize(
    ("fn", "argument", "shape", "target", "input_shape"),
    [
        (reshape, (1, 3), (3,), (4, 3), (12,)),
        (reshape, (3, 1), (1, 3), (3, 4), (1, 12)),
        (reshape, (3, 1, 2), (2, 3), (5, 3, 4, 2), (5, 2, 12)),
        (permute, (1, 0), (1, 3), (2, 3, 4), (2, 4, 3)),
    ],
)
def test_broadcasts_propagate_backwards(fn, argument, shape, target, input_shape):
    source, node = propagated(fn, argument, *shape)
    expected = np.broadcast_to(getattr(NUMPY, fn.__name__)(source.tensor.view.offset_array(), argument), target)
    node.tensor.broadcast(target)
    node.broadcast_propagation([source])
    assert source.tensor.shape == input_shape
    node.apply_to_input(source)
    assert np.array_equal(source.tensor.view.offset_array(), expected)


def test_updating_an_inverse_leaves_the_original_alone():
    impl = propagated(permute, (1, 2, 0), 2, 3, 4)[1].underlying_impl
    inverse = impl.get_inverse_impl()
    inverse.update((5, 3, 4, 2))
    assert (impl.indices, impl.inverse_indices, inverse.indices) == ((1, 2, 0), (2, 0, 1), (0, 3, 1, 2))
    assert impl.get_inverse_indices([2, 0, 1]) == (1, 2, 0)


def test_split_and_merge():
    assert epilogue.ReshapeImpl.infer_split((4, 6), (2, 12)) == [2, 2, 6]
    assert epilogue.ReshapeImpl.infer_merge([2, 2, 6], (4, 1, 6)) == [[2, 2], 1, 6]
    for infer in (epilogue.ReshapeImpl.infer_split, epilogue.ReshapeImpl.infer_merge):
        with pytest.raises(LayoutError, match="factors"):
            infer((2, 3), (3, 2))


def test_bad_layout_nodes_are_refused():
    with pytest.raises(LayoutError, match="not a permutation"):
        LayoutNode("layout", permute, {"indices": (0, 0)})
    with pytest.raises(LayoutError, match="cannot reshape"):
        propagated(reshape, (5,), 2, 3)
    with pytest.raises(RuntimeError, match="no shape yet"):
        LayoutNode("layout", reshape, {"new_shape": (6,)}).broadcast_propagation([LoadNode("x", t(2, 3))])
