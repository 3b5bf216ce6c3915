"""What there is to say about an operator: operands, attributes, types, result shape and rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..dtypes import BLOCK, UNKNOWN, DType, Shape
from ..enums import Op
from ..errors import TosaError
from ..limits import MAX_RANK
from ..tensors import TensorType, may_equal
from .attributes import Attribute, G, PlainValue
from .signatures import Signature
from .uses import Tensor, Use

T = TypeVar("T", bound=Tensor)
Rule = Callable[[Use], Iterable[str]]
"""Yields a sentence for each condition that the operator breaks."""

ANY_RANK = range(MAX_RANK + 1)
NOT_SCALAR = range(1, MAX_RANK + 1)


@dataclass(frozen=True)
class Operand:
    """An operand that an operator takes, and what it must be."""

    name: str
    rank: int | range = ANY_RANK
    constant: bool = False  # unless the specification has the `dynamic` extension
    single: bool = False  # has shape [1]
    repeated: bool = False  # stands for all remaining operands
    optional: bool = False  # absent where the operands are one short


def scalar(name: str) -> Operand:
    return Operand(name, 1, constant=True, single=True)


def parameter(name: str) -> Operand:
    return Operand(name, 1, constant=True)


def first_shape(operator: Use) -> Shape:
    return operator.inputs[0].shape


@dataclass(frozen=True)
class Definition:
    """What an operator takes, how its results' types follow from that, and the rules that it must keep."""

    op: Op
    operands: Sequence[Operand]
    signatures: Sequence[Signature] = ()  # none: any types
    attributes: Sequence[Attribute] = ()  # in the order of the schema's table
    shape: Callable[[Use], Shape] = first_shape  # raises TosaError where there is no result
    rules: Sequence[Rule] = ()
    level_rules: Sequence[Rule] = ()  # those of level 8k
    results: int | None = 1  # None: as many as `types` lists
    types: Callable[[Use], list[TensorType]] | None = None  # in place of `signatures` and `shape`
    extension: str | None = None
    makes_scales: Callable[[Use], bool] | None = None  # whether a second result holds the scales of the first
    additions: Sequence[Rule] = ()  # these name what only TOSA 1.1 allows, other than types

    @cached_property
    def _by_inputs(self) -> dict[tuple[DType, ...], list[Signature]]:
        table: dict[tuple[DType, ...], list[Signature]] = {}
        for signature in self.signatures:
            table.setdefault(signature.inputs, []).append(signature)
        return table

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(attribute.name for attribute in self.attributes)

    def candidates(self, inputs: Sequence[Tensor]) -> Sequence[Signature]:
        """The signatures that take these operands, the usual one first."""
        dtypes = [value.dtype for value in inputs]
        repeats = self.operands and self.operands[-1].repeated
        return self._by_inputs.get(tuple(dict.fromkeys(dtypes) if repeats else dtypes), ())

    def signature_of(self, operator: Use) -> Signature | None:
        """The combination of types that the operator has, if it is a legal one."""
        output, accumulator = operator.outputs[0].dtype if operator.outputs else None, operator.attrs.get("acc_type")
        for signature in self.candidates(operator.inputs):
            if signature.output is output and signature.accumulator is accumulator:
                return signature
        return None

    def pair(self, inputs: Sequence[T]) -> list[tuple[Operand, T]]:
        """Each value with the operand that it fills."""
        operands = list(self.operands)
        if operands and operands[-1].repeated:
            operands += [operands.pop()] * (len(inputs) - len(operands))
        elif len(operands) > len(inputs):
            operands = [operand for operand in operands if not operand.optional]
        if len(operands) != len(inputs) or (self.signatures and not inputs):
            names = ", ".join(operand.name for operand in self.operands)
            raise TosaError(f"takes the operands ({names}), but has {len(inputs)}")
        return list(zip(operands, inputs, strict=True))

    def complete(
        self, given: Mapping[str, object], inputs: Sequence[Tensor], graph: type[G]
    ) -> dict[str, PlainValue | G]:
        """All the attributes, each in its one form, with defaults for those not given. A body must be a `graph`."""
        attrs: dict[str, PlainValue | G] = {}
        for attribute in self.attributes:
            name = attribute.name
            if name in given:
                attrs[name] = attribute.accept(given[name], inputs[0].dtype if inputs else None, graph)
                if attribute.is_optional and attrs[name] == attribute.default:
                    del attrs[name]
            elif attribute.is_optional:
                continue
            elif attribute.default is not None:
                attrs[name] = attribute.default
            elif name == "acc_type":
                attrs[name] = (self.candidates(inputs) or self.signatures)[0].accumulator or DType.INT32
            else:
                raise TosaError(f"attribute {name} is missing")
        if not given.keys() <= self._names.keys():
            unknown = ", ".join(sorted(given.keys() - self._names.keys()))
            raise TosaError(f"has no attribute {unknown}; its attributes are: {', '.join(self._names) or 'none'}")
        return attrs

    def check_ranks(self, inputs: Sequence[Tensor]) -> None:
        for operand, value in self.pair(inputs):
            rank, allowed = len(value.shape), operand.rank
            if operand.single and value.shape != (1,):
                raise TosaError(f"{operand.name} must have shape [1], not {list(value.shape)}")
            if isinstance(allowed, int):
                if rank != allowed:
                    raise TosaError(f"{operand.name} must have rank {allowed}, not {rank}")
            elif rank not in allowed:
                raise TosaError(f"{operand.name} must have rank {allowed[0]} to {allowed[-1]}, not {rank}")

    def infer(self, operator: Use, out: DType | None = None) -> list[TensorType]:
        """The types of the results. Illegal element types get a likely answer, and are left to the verifier."""
        self.check_ranks(operator.inputs)
        if self.types:
            return self.types(operator)
        result = TensorType(self.shape(operator), out or self._result_dtype(operator.inputs))
        if self.makes_scales and self.makes_scales(operator):
            return [result, TensorType(scales_of(result.shape), DType.FP8UE8M0)]
        return [result] * (self.results or 1)

    def _result_dtype(self, inputs: Sequence[Tensor]) -> DType:
        if self.op in (Op.CAST, Op.RESCALE, Op.CAST_TO_BLOCK_SCALED):
            raise TosaError("the result's element type must be given")
        if candidates := self.candidates(inputs):
            return candidates[0].output
        outputs = {signature.output for signature in self.signatures} - {DType.INT64}
        return outputs.pop() if len(outputs) == 1 else inputs[self.op is Op.SELECT].dtype


def scales_of(shape: Shape) -> Shape:
    """The shape of the scales for values of `shape`."""
    if not TensorType(shape, DType.INT8).has_whole_blocks:
        raise TosaError(f"the last axis of {list(shape)} must be a multiple of {BLOCK}")
    return (*shape[:-1], UNKNOWN if shape[-1] == UNKNOWN else shape[-1] // BLOCK)


def differ(first: int, second: int) -> bool:
    """Whether two sizes are known, and not the same."""
    return first != second and UNKNOWN not in (first, second)


def times(first: int, second: int) -> int:
    return UNKNOWN if UNKNOWN in (first, second) else first * second


def awaits_shapes(operator: Use) -> bool:
    """Whether the numbers of a shape operand are not known until the graph is resolved."""
    return any(value.dtype is DType.SHAPE and value.data is None for value in operator.inputs)


def length_of(operator: Use, position: int, length: int | None = None) -> int:
    """How many numbers a shape operand holds."""
    value = operator.inputs[position]
    if value.dtype is not DType.SHAPE:
        raise TosaError(f"operand {position} must be a shape")
    if length is not None and value.shape != (length,):
        raise TosaError(f"operand {position} must hold {length} numbers, not {value.shape[0]}")
    return value.shape[0]


def extents(operator: Use, position: int, length: int | None = None) -> Shape:
    """The numbers in a shape operand."""
    value = operator.inputs[position]
    if value.data is None or value.dtype is not DType.SHAPE:
        raise TosaError(f"operand {position} must be a constant shape")
    length_of(operator, position, length)
    return tuple(value.data.tolist())


def axis_of(operator: Use) -> int:
    axis, rank = operator.integer("axis"), len(operator.inputs[0].shape)
    if not 0 <= axis < rank:
        raise TosaError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis


def scales_at(*positions: int) -> Rule:
    """The rule that the operands at `positions` hold a scale for each block of the operand before them."""

    def rule(operator: Use) -> Iterable[str]:
        if operator.integer("block_size") != BLOCK:
            yield f"block_size must be {BLOCK}, not {operator.integer('block_size')}"
        for position in positions:
            values, scales = operator.inputs[position - 1 : position + 1]
            if not values.type.has_whole_blocks or not may_equal(scales.shape, scales_of(values.shape)):
                yield f"{list(scales.shape)} is not one scale for each {BLOCK} values of {list(values.shape)}"

    return rule


def zero_points(*positions: int) -> Rule:
    """The rule that only int8 has a zero point, for the operands at `positions`."""

    def rule(operator: Use) -> Iterable[str]:
        for position in positions:
            point = operator.inputs[position]
            if point.dtype is not DType.INT8 and point.data is not None and point.data[0] != 0:
                yield f"the zero point of {point.dtype} must be 0, not {point.data[0]}"

    return rule
