"""Runs a graph on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .dtypes import Array, DType, Shape
from .enums import Op
from .errors import TosaError, UnpredictableError
from .ir import Graph, Operator, Value
from .kernels import KERNELS
from .kernels.kernel import Step
from .library.base import LibraryOp
from .limits import MAX_ITERATIONS
from .operators import DEFINITIONS
from .resolution import Resolution, is_resolved, with_fixed_window
from .tensors import Variable, may_equal
from .verifier import require_valid, verify_operator

Observer = Callable[[Value, Array], None]
CustomKernel = Callable[[Operator, Sequence[Array]], Sequence[ArrayLike]]

_WEIGHTS = ("weight", "bias")
_SHAPES_KEPT = 8


@dataclass(frozen=True, slots=True)
class _Instruction:
    operator: Operator
    step: Step
    last_uses: list[Value]


@dataclass(frozen=True, slots=True)
class _Prepared:
    """A static graph that is ready to run. `origins` has the caller's values, where it is a resolved copy."""

    graph: Graph
    programs: dict[Graph, list[_Instruction]]
    origins: Mapping[Value, Value]


class Interpreter:
    """Prepares a graph once, and runs it any number of times. Variables keep their values between runs.

    With `checked`, a run raises `UnpredictableError` wherever TOSA defines no result, as for an overflow. A bad index
    and a division by zero always do. `custom` gives CUSTOM operators their meaning, by `operator_name`, unless
    they are the library's.

    A graph with unknown axes is resolved and prepared for the shapes of each run; the last few are kept.
    """

    def __init__(
        self,
        graph: Graph,
        checked: bool = False,
        *,
        max_iterations: int = MAX_ITERATIONS,
        custom: Mapping[str, CustomKernel] | None = None,
    ) -> None:
        require_valid(graph)
        self._graph, self._checked, self._custom = graph, checked, custom or {}
        self._max_iterations = self._iterations_left = max_iterations
        self._observe: Observer | None = None
        self._variables: dict[Variable, Array] = {}
        self._by_shapes: dict[tuple[Shape, ...], _Prepared] = {}
        self._is_static = is_resolved(graph)
        self._current = self._prepared(graph, {}) if self._is_static else _Prepared(graph, {}, {})

    def run(self, arrays: Sequence[ArrayLike], observe: Observer | None = None) -> list[Array]:
        """New arrays for the outputs. `observe` sees each input and each result, and must not change them."""
        inputs = _conform("input", self._graph.inputs, arrays)
        if not self._is_static:
            self._current = self._resolved(inputs)
        self._observe, self._iterations_left = observe, self._max_iterations
        before = dict(self._variables)
        try:
            with np.errstate(all="ignore"):
                return [np.array(output, order="C") for output in self._execute(self._current.graph, inputs)]
        except BaseException:
            self._variables = before
            raise

    def reset(self) -> None:
        """Give every variable its initial value again."""
        self._variables.clear()

    def _resolved(self, arrays: Sequence[Array]) -> _Prepared:
        shapes = tuple(
            tuple(array.tolist()) if value.dtype is DType.SHAPE else array.shape
            for value, array in zip(self._graph.inputs, arrays, strict=True)
        )
        if (prepared := self._by_shapes.pop(shapes, None)) is None:
            resolution = Resolution(self._graph, shapes)
            prepared = self._prepared(resolution.graph, resolution.origins)
            if len(self._by_shapes) == _SHAPES_KEPT:
                del self._by_shapes[next(iter(self._by_shapes))]
        self._by_shapes[shapes] = prepared
        return prepared

    def _prepared(self, graph: Graph, origins: Mapping[Value, Value]) -> _Prepared:
        return _Prepared(graph, {body: self._compile(body) for body in graph.nested()}, origins)

    def _compile(self, graph: Graph) -> list[_Instruction]:
        program, needed_later = [], set(graph.outputs)
        for operator in reversed(graph.operators):
            values = dict.fromkeys((*operator.inputs, *operator.outputs))
            last_uses = [value for value in values if value.data is None and value not in needed_later]
            needed_later.update(values)
            try:
                for value in values:
                    value.type.check_limits()
                program.append(_Instruction(operator, self._prepare(operator), last_uses))
            except (TosaError, MemoryError) as error:
                raise _located(error, operator) from None
        return program[::-1]

    def _prepare(self, operator: Operator) -> Step:
        match operator.op:
            case Op.COND_IF:
                then_graph, else_graph = operator.subgraphs
                return lambda condition, *arrays: self._enter(then_graph if condition else else_graph, arrays)
            case Op.WHILE_LOOP:
                return lambda *arrays: self._loop(operator, list(arrays))
            case Op.VARIABLE_READ:
                return lambda: self._read(operator.variable)
            case Op.VARIABLE_WRITE:
                return lambda array: self._write(operator.variable, array)
            case Op.AVG_POOL2D_ADAPTIVE | Op.MAX_POOL2D_ADAPTIVE:
                step = self._prepare(fixed := with_fixed_window(operator))
                return lambda *arrays: step(*arrays[: len(fixed.inputs)])
            case Op.CUSTOM:
                if known := LibraryOp.of(operator):
                    types = [value.type for value in operator.outputs]
                    return lambda *arrays: _conform("result", operator.outputs, known.run(arrays, types))
                name = str(operator.attrs["operator_name"])
                if name not in self._custom:
                    raise TosaError(f"pass the meaning of '{name}' to the Interpreter in `custom`")
                return lambda *arrays: _conform("result", operator.outputs, self._custom[name](operator, arrays))
        operands = DEFINITIONS[operator.op].pair(operator.inputs)
        if any(value.data is None and (operand.constant or operand.name in _WEIGHTS) for operand, value in operands):
            return lambda *arrays: self._prepare_late(operator, arrays)(*arrays)
        return KERNELS[operator.op](operator, self._checked)

    def _prepare_late(self, operator: Operator, arrays: Sequence[Array]) -> Step:
        """For an operator whose parameters or weights are only known during the run."""
        known = [replace(value, data=array) for value, array in zip(operator.inputs, arrays, strict=True)]
        bound = replace(operator, inputs=known)
        if violations := verify_operator(bound, None):
            raise UnpredictableError(violations[0].rule)
        return KERNELS[operator.op](bound, self._checked)

    def _execute(self, graph: Graph, arrays: Sequence[Array]) -> list[Array]:
        live: dict[Value, Array] = {}
        self._bind(live, graph.inputs, arrays)
        for instruction in self._current.programs[graph]:
            operator = instruction.operator
            try:
                results = instruction.step(*_fetch(live, operator.inputs))
            except (TosaError, MemoryError) as error:
                raise _located(error, operator) from None
            self._bind(live, operator.outputs, results if isinstance(results, list) else [results])
            del results
            for value in instruction.last_uses:
                del live[value]
        return _fetch(live, graph.outputs)

    def _bind(self, live: dict[Value, Array], values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            live[value] = np.asarray(array).astype(value.dtype.numpy, copy=False)
            if self._observe:
                self._observe(self._current.origins.get(value, value), live[value])

    def _enter(self, body: Graph, arrays: Sequence[Array]) -> list[Array]:
        # Branches count too: graphs that share their bodies can take exponentially many.
        self._iterations_left -= 1
        if self._iterations_left < 0:
            raise TosaError(f"the run passed max_iterations={self._max_iterations}")
        return self._execute(body, arrays)

    def _loop(self, operator: Operator, arrays: list[Array]) -> list[Array]:
        condition, body = operator.subgraphs
        while self._execute(condition, arrays)[0]:
            arrays = self._enter(body, arrays)
        return arrays

    def _read(self, variable: Variable) -> Array:
        array = self._variables.get(variable, variable.initial)
        if array is None:
            raise UnpredictableError(f"variable '{variable.name}' is read before it has a value")
        return array

    def _write(self, variable: Variable, array: Array) -> list[Array]:
        self._variables[variable] = array.copy()
        return []


def _fetch(live: Mapping[Value, Array], values: Iterable[Value]) -> list[Array]:
    return [live[value] if value.data is None else value.data for value in values]


def _located(error: Exception, operator: Operator) -> TosaError:
    return (type(error) if isinstance(error, TosaError) else TosaError)(f"{operator}: {error}")


def _conform(role: str, values: Sequence[Value], given: Sequence[ArrayLike]) -> list[Array]:
    if isinstance(given, np.ndarray):
        raise TosaError(f"the {role}s must be a list of arrays, not one array")
    if len(given) != len(values):
        raise TosaError(f"expected {len(values)} {role}s, but got {len(given)}")
    arrays = []
    for value, data in zip(values, given, strict=True):
        try:
            arrays.append(value.dtype.array(data))
        except TosaError as error:
            raise TosaError(f"{role} '{value.name}': {error}") from None
        if not may_equal(arrays[-1].shape, value.shape):
            raise TosaError(f"{role} '{value.name}' must have shape {list(value.shape)}, not {list(arrays[-1].shape)}")
    return arrays
