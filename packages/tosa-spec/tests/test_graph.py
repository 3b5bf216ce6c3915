import numpy as np
import pytest

from tosa_spec import DType, Graph, NanMode, Op, TensorType, TosaError, Variable, parse_graph
from tosa_spec.kernels import KERNELS
from tosa_spec.operators import DEFINITIONS
from tosa_spec.operators.shapes import SHAPE_OPS


def test_every_operator_is_defined_and_runs():
    assert set(Op) - set(DEFINITIONS) == {Op.CONST, Op.CONST_SHAPE, Op.VARIABLE}
    typed = {op for op, definition in DEFINITIONS.items() if definition.signatures}
    assert set(KERNELS) == typed - SHAPE_OPS - {Op.AVG_POOL2D_ADAPTIVE, Op.MAX_POOL2D_ADAPTIVE}


def test_inference_and_defaults():
    graph = Graph()
    x, zero = graph.input("x", [1, 9, 9, 3], DType.INT16), graph.const([0], DType.INT16)
    parameters = graph.const(np.ones((3, 3, 3, 2), np.int8)), graph.const([0], DType.INT48)
    y = graph.add(Op.DEPTHWISE_CONV2D, x, *parameters, zero, graph.const([0], DType.INT8), stride=np.array([2, 3]))
    assert y.type == TensorType((1, 4, 3, 6), DType.INT48)
    assert y.producer.attrs["acc_type"] is DType.INT48
    assert (y.producer.integers("stride"), y.producer.integers("pad")) == ((2, 3), (0, 0, 0, 0))
    assert graph.add(Op.REDUCE_MAX, x, axis=1).producer.attrs == {"axis": 1, "nan_mode": NanMode.PROPAGATE}


@pytest.mark.parametrize(
    ("op", "count", "attrs", "message"),
    [
        (Op.ADD, 1, {}, r"takes the operands \(input1, input2\), but has 1"),
        (Op.CONCAT, 0, {"axis": 0}, "but has 0"),
        (Op.ABS, 1, {"axis": 0}, "has no attribute axis"),
        (Op.REVERSE, 1, {}, "attribute axis is missing"),
        (Op.REVERSE, 1, {"axis": 1.5}, "axis takes int, not 1.5"),
        (Op.REVERSE, 1, {"axis": -1}, "axis -1 is outside"),
        (Op.CLAMP, 1, {"min_val": 0, "max_val": 128}, "max_val takes one int8, not 128"),
        (Op.CLAMP, 1, {"min_val": 0.5, "max_val": 1}, "min_val takes one int8"),
        (Op.MAX_POOL2D, 1, {"kernel": [2, 2], "stride": [2, 2]}, "stride 2 must divide"),
        (Op.MAX_POOL2D, 1, {"kernel": [2], "stride": [2, 2]}, "kernel takes 2 ints"),
        (Op.CAST, 1, {}, "element type must be given"),
        (Op.RFFT2D, 1, {}, "use add_multi"),
        (Op.CONST, 0, {}, "Graph.const"),
    ],
)
def test_a_refused_operator_leaves_the_graph_alone(op, count, attrs, message):
    graph = Graph()
    with pytest.raises(TosaError, match=message):
        graph.add(op, *[graph.input("x", [1, 3, 3, 1], DType.INT8)] * count, **attrs)
    assert graph.operators == []


def test_constants_are_shared_and_never_wrap():
    weights = np.ones((4, 3), np.int8).T
    assert Graph().const(weights).data is weights
    assert Graph().const(np.array([255], np.uint8)).data.tolist() == [-1]
    for data, dtype in (([128], DType.INT8), ([-8], DType.INT4), ([2**47], DType.INT48), ([0.5], DType.INT32)):
        with pytest.raises(TosaError, match="do not all fit"):
            Graph().const(data, dtype)
    with pytest.raises(TosaError, match="no type for float64"):
        Graph().const([1.0])


def test_a_variable_starts_with_its_own_type():
    assert Variable("v", [2], DType.INT8, [1, 2]).initial.dtype == np.int8
    with pytest.raises(TosaError, match=r"is int8\[2\], but starts as \[1\]"):
        Variable("v", (2,), DType.INT8, [1])


def test_prune_keeps_outputs_and_effects():
    graph = parse_graph("""
        variable $v: int32[1]
        graph store(%x: int32[1]) { %dead = clz(%x)  variable_write(%x, variable=$v)  return }
        graph main(%c: bool[1], %x: int32[1]) {
          %dead = abs(%x)  %deader = abs(%dead)  %stored = bitwise_not(%x)  %y = add(%x, %x)
          cond_if(%c, %stored, then_graph=store, else_graph=store)
          return %y
        }""")
    graph.prune()
    assert [[each.op for each in body.operators] for body in graph.nested()] == [
        [Op.VARIABLE_WRITE],
        [Op.BITWISE_NOT, Op.ADD, Op.COND_IF],
    ]
    assert [each.op for each in graph.users()[graph.inputs[1]]] == [Op.BITWISE_NOT, Op.ADD, Op.ADD]


def test_a_graph_inside_itself_is_refused():
    graph = Graph()
    graph.add_multi(Op.COND_IF, graph.const([True]), then_graph=graph, else_graph=graph)
    with pytest.raises(TosaError, match="recursive"):
        graph.nested()
