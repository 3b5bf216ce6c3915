"""Control flow, variables and custom operators."""

from collections.abc import Iterator, Sequence
from math import prod

from ..dtypes import DType
from ..enums import Op
from ..errors import TosaError
from ..tensors import TensorType
from .attributes import Attribute, Kind
from .definition import Definition, Operand
from .uses import Tensor, Use


def _types(values: Sequence[Tensor]) -> list[TensorType]:
    return [value.type for value in values]


def _agree(what: str, found: Sequence[Tensor], expected: Sequence[Tensor]) -> Iterator[str]:
    if len(found) != len(expected) or not all(map(TensorType.may_equal, _types(found), _types(expected))):
        wanted, got = (", ".join(map(str, _types(values))) for values in (expected, found))
        yield f"{what} must be ({wanted}), not ({got})"


def _condition(what: str, values: Sequence[Tensor]) -> Iterator[str]:
    if len(values) != 1 or values[0].dtype is not DType.BOOL or abs(prod(values[0].shape)) != 1:
        yield f"{what} must be one bool of one element"


def _branches(operator: Use) -> Iterator[str]:
    yield from _condition("the condition", operator.inputs[:1])
    for name in ("then_graph", "else_graph"):
        yield from _agree(f"the inputs of {name}", operator.subgraph(name).inputs, operator.inputs[1:])
    yield from _agree("the outputs of else_graph", operator.subgraph("else_graph").outputs, operator.outputs)


def _loop(operator: Use) -> Iterator[str]:
    condition, body = operator.subgraphs
    yield from _condition("the output of cond_graph", condition.outputs)
    yield from _agree("the inputs of cond_graph", condition.inputs, operator.inputs)
    yield from _agree("the inputs of body_graph", body.inputs, operator.inputs)
    yield from _agree("the outputs of body_graph", body.outputs, operator.inputs)


def _written_type(operator: Use) -> Iterator[str]:
    if not operator.inputs[0].type.may_equal(operator.variable.type):
        yield f"variable {operator.variable.name} holds {operator.variable.type}, not {operator.inputs[0].type}"


def _declared(operator: Use) -> list[TensorType]:
    if not operator.outputs:
        raise TosaError("the types of the results must be given")
    return _types(operator.outputs)


_LIST = Operand("input_list", repeated=True)
_VARIABLE = [Attribute("variable", Kind.VARIABLE)]

DEFINITIONS = [
    Definition(
        Op.COND_IF,
        [Operand("condition"), _LIST],
        attributes=[Attribute("then_graph", Kind.GRAPH), Attribute("else_graph", Kind.GRAPH)],
        rules=[_branches],
        results=None,
        types=lambda operator: _types(operator.subgraph("then_graph").outputs),
        extension="cf",
    ),
    Definition(
        Op.WHILE_LOOP,
        [_LIST],
        attributes=[Attribute("cond_graph", Kind.GRAPH), Attribute("body_graph", Kind.GRAPH)],
        rules=[_loop],
        results=None,
        types=lambda operator: _types(operator.inputs),
        extension="cf",
    ),
    Definition(
        Op.VARIABLE_READ, [], attributes=_VARIABLE, types=lambda operator: [operator.variable.type], extension="var"
    ),
    Definition(
        Op.VARIABLE_WRITE,
        [Operand("input1")],
        attributes=_VARIABLE,
        rules=[_written_type],
        results=0,
        types=lambda _: [],
        extension="var",
    ),
    Definition(
        Op.CUSTOM,
        [_LIST],
        attributes=[
            Attribute("operator_name", Kind.STRING),
            Attribute("domain_name", Kind.STRING, ""),
            Attribute("implementation_attrs", Kind.BYTES, b""),
        ],
        results=None,
        types=_declared,
    ),
]
