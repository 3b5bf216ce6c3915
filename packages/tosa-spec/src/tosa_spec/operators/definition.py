"""What there is to say about an operator: operands, attributes, types, result shape and rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..dtypes import DType, Shape
from ..enums import Op
from ..errors import TosaError
from ..limits import MAX_RANK
from ..tensors import TensorType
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

    @cached_property
    def _by_inputs(self) -> dict[tuple[DType, ...], list[Signature]]:
        table: dict[tuple[DType, ...], list[Signature]] = {}
        for signature in self.signatures:
            table.setdefault(signature.inputs, []).append(signature)
        return table

    def candidates(self, inputs: Sequence[Tensor]) -> Sequence[Signature]:
        """The signatures that take these operands, the usual one first."""
        dtypes = [value.dtype for value in inputs]
        repeats = self.operands and self.operands[-1].repeated
        return self._by_inputs.get(tuple(dict.fromkeys(dtypes) if repeats else dtypes), ())

    def pair(self, inputs: Sequence[T]) -> list[tuple[Operand, T]]:
        """Each value with the operand that it fills."""
        operands = list(self.operands)
        if operands and operands[-1].repeated:
            operands += [operands.pop()] * (len(inputs) - len(operands))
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
            elif attribute.default is not None:
                attrs[name] = attribute.default
            elif name == "acc_type":
                attrs[name] = (self.candidates(inputs) or self.signatures)[0].accumulator or DType.INT32
            else:
                raise TosaError(f"attribute {name} is missing")
        if not given.keys() <= attrs.keys():
            unknown = ", ".join(sorted(given.keys() - attrs.keys()))
            raise TosaError(f"has no attribute {unknown}; its attributes are: {', '.join(attrs) or 'none'}")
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
        return [TensorType(self.shape(operator), out or self._result_dtype(operator.inputs))] * (self.results or 0)

    def _result_dtype(self, inputs: Sequence[Tensor]) -> DType:
        if self.op in (Op.CAST, Op.RESCALE):
            raise TosaError("the result's element type must be given")
        if candidates := self.candidates(inputs):
            return candidates[0].output
        outputs = {signature.output for signature in self.signatures}
        return outputs.pop() if len(outputs) == 1 else inputs[self.op is Op.SELECT].dtype


def extents(operator: Use, position: int, length: int | None = None) -> Shape:
    """The numbers in a shape operand."""
    value = operator.inputs[position]
    if value.data is None or value.dtype is not DType.SHAPE:
        raise TosaError(f"operand {position} must be a constant shape")
    if length is not None and value.shape != (length,):
        raise TosaError(f"operand {position} must hold {length} numbers, not {value.shape[0]}")
    return tuple(value.data.tolist())


def axis_of(operator: Use) -> int:
    axis, rank = operator.integer("axis"), len(operator.inputs[0].shape)
    if not 0 <= axis < rank:
        raise TosaError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis


def zero_points(*positions: int) -> Rule:
    """The rule that only int8 has a zero point, for the operands at `positions`."""

    def rule(operator: Use) -> Iterable[str]:
        for position in positions:
            point = operator.inputs[position]
            if point.dtype is not DType.INT8 and point.data is not None and point.data[0] != 0:
                yield f"the zero point of {point.dtype} must be 0, not {point.data[0]}"

    return rule
