import numpy as np

from tosa_opt import merge_duplicates
from tosa_spec import Interpreter, Op, parse_graph


def test_equal_operators_are_computed_once():
    graph = parse_graph("""graph main(%x: int32[4]) {
        %one: int32[1] = const [1]  %also_one: int32[1] = const [1]  %two: int32[1] = const [2]
        %no: int8[1] = const [0]
        %a = add(%x, %one)  %b = add(%x, %also_one)  %c = add(%x, %two)
        %ab = mul(%a, %b, %no)  %y = mul(%ab, %c, %no)  return %y }""")
    merge_duplicates(graph)
    graph.prune()
    assert [operator.op for operator in graph.operators].count(Op.ADD) == 2
    assert Interpreter(graph).run([np.arange(4, dtype=np.int32)])[0].tolist() == [2, 12, 36, 80]
