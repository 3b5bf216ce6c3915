"""Makes a static graph of one with unknown axes or shape operators."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from operator import index

from .dtypes import UNKNOWN, DType, Shape
from .enums import Op
from .errors import TosaError
from .ir import Graph, Operator, Value
from .limits import MAX_RESOLVED_BODIES
from .operators import DEFINITIONS
from .operators.definition import awaits_shapes, extents
from .operators.shapes import SHAPE_OPS, evaluate
from .operators.windows import WINDOW_OPERANDS
from .tensors import TensorType, may_equal
from .verifier import require_valid, verify

_FIXED_POOLS = {Op.AVG_POOL2D_ADAPTIVE: Op.AVG_POOL2D, Op.MAX_POOL2D_ADAPTIVE: Op.MAX_POOL2D}


def is_resolved(graph: Graph) -> bool:
    """Whether every size is known and every shape operand is a constant, so that no shape operator is needed."""
    for body in graph.nested():
        if any(UNKNOWN in value.shape for value in body.inputs):
            return False
        for operator in body.operators:
            if operator.op in SHAPE_OPS or any(UNKNOWN in value.shape for value in operator.outputs):
                return False
            if awaits_shapes(operator) and DEFINITIONS[operator.op].signatures:
                return False
    return True


def resolve_shapes(graph: Graph, shapes: Sequence[Iterable[int]]) -> Graph:
    """A static copy of `graph` for inputs of these shapes, which shares its constants and variables.

    For an input that is itself a shape, give its numbers. Raises `TosaError` unless the graph takes such inputs.
    """
    require_valid(graph)
    return Resolution(graph, shapes).graph


class Resolution:
    """The static copy of a valid graph, with the value that each of its inputs and results stands for."""

    def __init__(self, graph: Graph, shapes: Sequence[Iterable[int]]) -> None:
        self.origins: dict[Value, Value] = {}
        self._bodies: dict[tuple[object, ...], Graph] = {}
        if len(shapes) != len(graph.inputs):
            raise TosaError(f"expected the shapes of {len(graph.inputs)} inputs, but got {len(shapes)}")
        arguments = list(map(_argument, graph.inputs, shapes))
        try:
            self.graph = self._graph(graph, arguments)
            if violations := verify(self.graph, None):
                raise TosaError(violations[0])
        except TosaError as error:
            given = ", ".join(str(value.type if value.data is None else value.data.tolist()) for value in arguments)
            raise TosaError(f"the graph cannot take ({given}): {error}") from None

    def _graph(self, graph: Graph, arguments: Sequence[Value]) -> Graph:
        copy, known = Graph(), dict[Value, Value]()
        for value, argument in zip(graph.inputs, arguments, strict=True):
            if not value.type.may_equal(argument.type):
                raise TosaError(f"input '{value.name}' is {value.type}, not {argument.type}")
            own = copy.input(value.name, *argument.type)
            self.origins[own] = value
            known[value] = argument if _is_constant_shape(argument) else own
        for operator in graph.operators:
            bound = replace(operator, inputs=[known.get(value, value) for value in operator.inputs])
            try:
                results = _folded(bound, copy) if operator.op in SHAPE_OPS else self._added(bound, copy)
            except TosaError as error:
                raise TosaError(f"{operator}: {error}") from None
            known.update(zip(operator.outputs, results, strict=True))
        copy.outputs = [known.get(value, value) for value in graph.outputs]
        return copy

    def _added(self, declared: Operator, graph: Graph) -> list[Value]:
        definition = DEFINITIONS[declared.op]
        if definition.signatures and awaits_shapes(declared):
            raise TosaError("a shape operand comes out of control flow or a custom operator, so it has no one value")
        operator = with_fixed_window(declared) if declared.op in _FIXED_POOLS else declared
        operator.attrs = {
            name: self._body(each, operator.inputs[operator.op is Op.COND_IF :], operator.op)
            if isinstance(each, Graph)
            else each
            for name, each in operator.attrs.items()
        }
        if operator.op in (Op.RESHAPE, Op.RESHAPE_BLOCK_SCALED):
            _complete_reshape(operator, graph)
        inferred = DEFINITIONS[operator.op].infer(operator, operator.outputs[0].dtype if operator.outputs else None)
        results = []
        for value, (shape, dtype) in zip(operator.outputs, inferred, strict=True):
            if not may_equal(shape, value.shape):
                raise TosaError(f"the result is {TensorType(shape, dtype)}, but is declared as {value.type}")
            results.append(Value(value.name, tuple(map(max, shape, value.shape)), dtype, None, operator))
            results[-1].type.check_limits()
            if UNKNOWN in results[-1].shape:
                raise TosaError(f"the inputs' shapes do not decide that of its result {results[-1].type}")
        self.origins.update(zip(results, operator.outputs, strict=True))
        operator.outputs = results
        graph.operators.append(operator)
        return results

    def _body(self, body: Graph, operands: Sequence[Value], op: Op) -> Graph:
        # A loop may pass another shape to its next turn, so only a branch can count on a constant one.
        arguments = [
            each if op is Op.COND_IF and _is_constant_shape(each) else Value("", *each.type) for each in operands
        ]
        key = (body, *((each.type, each.data is None or each.data.tobytes()) for each in arguments))
        if key not in self._bodies:
            if len(self._bodies) >= MAX_RESOLVED_BODIES:
                raise TosaError(f"control flow needs more than {MAX_RESOLVED_BODIES} static graphs")
            self._bodies[key] = self._graph(body, arguments)
        return self._bodies[key]


def with_fixed_window(operator: Operator) -> Operator:
    """An adaptive pool whose window is constant, as the pool of TOSA 1.0 that has it in attributes."""
    window = {name: extents(operator, position) for name, position in WINDOW_OPERANDS[operator.op].items()}
    op, inputs = _FIXED_POOLS[operator.op], operator.inputs[: -len(window)]
    return replace(
        operator, op=op, inputs=inputs, attrs=DEFINITIONS[op].complete(window | operator.attrs, inputs, Graph)
    )


def _argument(value: Value, given: Iterable[int]) -> Value:
    try:
        numbers: Shape = tuple(map(index, given))
    except TypeError:
        raise TosaError(f"the shape for input '{value.name}' must be a list of integers, not {given!r:.60}") from None
    if value.dtype is DType.SHAPE:
        return Graph().const(list(numbers), DType.SHAPE)
    if min(numbers, default=1) < 1:
        raise TosaError(f"every dimension of input '{value.name}' must be at least 1, unlike {list(numbers)}")
    argument = Value(value.name, numbers, value.dtype)
    argument.type.check_limits()
    return argument


def _is_constant_shape(value: Value) -> bool:
    return value.dtype is DType.SHAPE and value.data is not None


def _folded(operator: Operator, graph: Graph) -> list[Value]:
    numbers = evaluate(operator)
    return [replace(graph.shape(numbers), name=value.name) for value in operator.outputs]


def _complete_reshape(operator: Operator, graph: Graph) -> None:
    """A constant -1 stands for the size that the other axes leave."""
    new, elements = extents(operator, len(operator.inputs) - 1), prod(operator.inputs[0].shape)
    if new.count(UNKNOWN) == 1 and (rest := -prod(new)) > 0 and elements % rest == 0:
        operator.inputs[-1] = graph.shape(elements // rest if size == UNKNOWN else size for size in new)
