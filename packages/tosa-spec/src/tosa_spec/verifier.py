"""Checks that a graph is legal for a specification."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

from .dtypes import BLOCK, UNKNOWN, DType
from .enums import OPS_OF_1_1, Op, RoundingMode
from .errors import TosaError
from .ir import Graph, Operator, Value
from .operators import DEFINITIONS, definition_of
from .operators.definition import Definition, awaits_shapes
from .operators.signatures import VERSION_1_1, signature
from .specification import TosaSpecification
from .tensors import TensorType
from .u55 import u55_rules

_LEVEL_RANK = 6
_LEVEL_BYTES = 2**31 - 1
_LEVEL_LIST = 64
_LEVEL_NESTING = 6
_VIOLATIONS_SHOWN = 5

_ROUNDING_NEEDS = {RoundingMode.DOUBLE_ROUND: ["doubleround"], RoundingMode.INEXACT_ROUND: ["inexactround"]}
_TYPE_NEEDS = {dtype: signature([], dtype).needs for dtype in DType} | {
    form.output: form.needs for form in DEFINITIONS[Op.IDENTITY].signatures
}


@dataclass(frozen=True)
class Violation:
    """A broken rule. `operator` is None where the rule concerns a graph's own inputs and outputs."""

    operator: Operator | None
    rule: str

    def __str__(self) -> str:
        return f"{self.operator or 'graph'}: {self.rule}"


def verify(graph: Graph, spec: TosaSpecification | None) -> list[Violation]:
    """Every violation in `graph` and the graphs inside it. With no `spec`, only what no specification allows.

    A rule that depends on an unknown axis or a computed shape is checked when the graph is resolved.
    """
    violations: list[Violation] = []
    nested = graph.nested()
    if spec and spec.level_8k and nested[graph] >= _LEVEL_NESTING:
        violations.append(Violation(None, f"level 8k: graphs must be nested at most {_LEVEL_NESTING} deep"))
    for body in reversed(nested):
        defined: set[Value] = set()
        violations += [Violation(None, rule) for rule in _dataflow([], body.inputs, defined)]
        for operator in body.operators:
            violations += [Violation(operator, rule) for rule in _dataflow(operator.inputs, operator.outputs, defined)]
            violations += verify_operator(operator, spec)
        violations += [Violation(None, rule) for rule in _dataflow(body.outputs, [], defined)]
        used = {value for operator in body.operators for value in (*operator.inputs, *operator.outputs)}
        untouched = [value for value in dict.fromkeys((*body.inputs, *body.outputs)) if value not in used]
        violations += [Violation(None, rule) for rule in (*_tensors(untouched, spec), *_types(untouched, spec))]
    return violations


def require_valid(graph: Graph) -> None:
    """Raises `TosaError` for a graph that no specification allows."""
    if violations := verify(graph, None):
        more = len(violations) - _VIOLATIONS_SHOWN
        shown = [*map(str, violations[:_VIOLATIONS_SHOWN]), *([f"and {more} more"] if more > 0 else [])]
        raise TosaError("the graph is not valid TOSA: " + "; ".join(shown))


def verify_operator(operator: Operator, spec: TosaSpecification | None) -> list[Violation]:
    """Every violation in one operator, without those in the graphs that it holds."""
    return [Violation(operator, rule) for rule in dict.fromkeys(_operator(operator, spec))]


def _dataflow(reads: Iterable[Value], writes: Iterable[Value], defined: set[Value]) -> Iterator[str]:
    for value in reads:
        if value.data is None and value not in defined:
            yield f"{value!r} is used before it is defined"
    for value in writes:
        if value in defined or value.data is not None:
            yield f"{value!r} is defined twice"
        defined.add(value)


def _operator(operator: Operator, spec: TosaSpecification | None) -> Iterator[str]:
    values = (*operator.inputs, *operator.outputs)
    malformed = list(_tensors(values, None))
    yield from malformed
    try:
        definition = definition_of(operator.op)
        if absent := definition.complete(operator.attrs, operator.inputs, Graph).keys() - operator.attrs.keys():
            raise TosaError(f"attribute {', '.join(sorted(absent))} is missing")
        definition.pair(operator.inputs)
        if definition.results not in (None, len(operator.outputs)):
            raise TosaError(f"has {definition.results} results, not {len(operator.outputs)}")
        yield from _signature(operator, definition, spec)
        if spec:
            yield from _features(operator, definition, spec)
            yield from _sizes(values, spec)
        if malformed:
            return
        _check_results(operator, definition)
    except TosaError as error:
        # The remaining rules take the operands, attributes and results for granted.
        yield str(error)
        return
    if spec and spec.release < (1, 1):
        yield from (f"{what} needs TOSA 1.1" for rule in definition.additions for what in rule(operator))
    if awaits_shapes(operator):
        return
    for rule in definition.rules:
        yield from rule(operator)
    if spec and spec.level_8k:
        yield from (f"level 8k: {broken}" for rule in definition.level_rules for broken in rule(operator))
        if max(len(operator.inputs) - (operator.op is Op.COND_IF), len(operator.outputs)) > _LEVEL_LIST:
            yield f"level 8k: a list of tensors must have at most {_LEVEL_LIST} items"
    if spec and spec.is_U55_subset:
        yield from (f"u55: {broken}" for broken in u55_rules(operator))


def _check_results(operator: Operator, definition: Definition) -> None:
    expected = definition.infer(operator, operator.outputs[0].dtype if operator.outputs else None)
    found = [value.type for value in operator.outputs]
    if expected != found and (len(expected) != len(found) or not all(map(TensorType.may_equal, expected, found))):
        raise TosaError(f"the result must be ({', '.join(map(str, expected))}), not ({', '.join(map(str, found))})")


def _signature(operator: Operator, definition: Definition, spec: TosaSpecification | None) -> Iterator[str]:
    if not definition.signatures:
        yield from _types((*operator.inputs, *operator.outputs), spec)
        return
    if not operator.outputs:
        raise TosaError("has no result")
    output, accumulator = operator.outputs[0].dtype, operator.attrs.get("acc_type")
    if form := definition.signature_of(operator):
        if spec and (missing := _missing(form.needs, spec)):
            yield f"{operator.inputs[operator.op is Op.SELECT].dtype} to {output} needs {missing}"
        return
    operands = ", ".join(str(value.dtype) for value in operator.inputs)
    yield f"TOSA has no form ({operands}) -> {output}" + (f" with acc_type {accumulator!s}" if accumulator else "")


def _features(operator: Operator, definition: Definition, spec: TosaSpecification) -> Iterator[str]:
    needs = [VERSION_1_1] * (operator.op in OPS_OF_1_1) + ([definition.extension] if definition.extension else [])
    if needs and (missing := _missing(needs, spec)):
        yield f"needs {missing}"
    rounding = operator.attrs.get("rounding_mode")
    if isinstance(rounding, RoundingMode) and (missing := _missing(_ROUNDING_NEEDS.get(rounding, []), spec)):
        yield f"{rounding.name} needs {missing}"
    if not spec.support_extension("dynamic"):
        for operand, value in definition.pair(operator.inputs):
            # The shape extension resolves what its operators compute before the graph runs.
            if operand.constant and value.data is None and not (value.dtype is DType.SHAPE and value.producer):
                yield f"{operand.name} must be a constant without the dynamic extension"


def _missing(needs: Iterable[str], spec: TosaSpecification) -> str:
    absent = [name for name in needs if name not in spec.profiles and name not in spec.extensions]
    return " and ".join(
        "TOSA 1.1"
        if name == VERSION_1_1
        else f"the {name} {'profile' if name in spec.available_profiles else 'extension'}"
        for name in sorted(absent)
        if name != VERSION_1_1 or spec.release < (1, 1)
    )


def _types(values: Iterable[Value], spec: TosaSpecification | None) -> Iterator[str]:
    for value in values:
        if spec and (missing := _missing(_TYPE_NEEDS.get(value.dtype, ()), spec)):
            yield f"{value.dtype} needs {missing}"


def _tensors(values: Iterable[Value], spec: TosaSpecification | None) -> Iterator[str]:
    for value in values:
        if value.data is not None and (value.data.shape != value.shape or value.data.dtype != value.dtype.numpy):
            yield f"a constant of {value.type} holds {value.data.dtype}{list(value.data.shape)}"
        elif value.data is not None and value.dtype is DType.INT4 and value.data.min(initial=0) < DType.INT4.bounds[0]:
            yield "int4 values must be from -7 to 7"
        if value.dtype is not DType.SHAPE and (0 in value.shape or min(value.shape, default=1) < UNKNOWN):
            yield f"every dimension of {value.type} must be at least 1"
        if value.dtype.is_block_scaled and not value.type.has_whole_blocks:
            yield f"the last axis of {value.type} must be a multiple of {BLOCK}"
    if spec:
        yield from _sizes(values, spec)


def _sizes(values: Iterable[Value], spec: TosaSpecification) -> Iterator[str]:
    for value in values:
        if UNKNOWN in value.shape and (missing := _missing([VERSION_1_1, "shape"], spec)):
            yield f"the unknown axis of {value.type} needs {missing}, or a size from resolve_shapes"
        if not spec.level_8k:
            continue
        if len(value.shape) > _LEVEL_RANK:
            yield f"level 8k: the rank of {value.type} exceeds {_LEVEL_RANK}"
        if abs(prod(value.shape)) * ((value.dtype.bits + 7) // 8) > _LEVEL_BYTES:
            yield f"level 8k: {value.type} exceeds {_LEVEL_BYTES} bytes"
