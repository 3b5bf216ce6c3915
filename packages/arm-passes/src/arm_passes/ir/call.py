"""The base of the entries in `operators.py`. An entry names an operator's arguments, and states its facts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Annotated, ClassVar, Self, TypeAlias, cast, dataclass_transform

from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.ir.encoding import Role
from arm_passes.ir.nodes import Operator, nodes_in, target_of

Range: TypeAlias = tuple[int, int]
Data: TypeAlias = Annotated[Node, "data"]
"""An operand whose values make the result, as opposed to a weight, an index or a condition."""

ENTRIES: dict[object, type["Call"]] = {}


def union_of(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


class Copies(IntEnum):
    """How an operator's data reaches its result, and so how ranges, scales and masks pass through it."""

    NONE = 0
    SOME = 1
    """Each element of the result is an element of the data, or a number that the call names."""
    ALL = 2
    """Likewise, and every element of the data is in the result."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, eq=False)
class Call:
    """A typed view of a canonical call. A subclass is the entry of its `ops`, and has their arguments as fields."""

    target: Operator
    rest: tuple[Argument, ...] = field(default=(), kw_only=True)
    """The arguments after those that the entry names."""

    targets: ClassVar[set[Operator]] = set()
    """The operators of this entry and of its subclasses."""
    role: ClassVar[Role] = Role.COMPUTES
    copies: ClassVar[Copies] = Copies.NONE
    channel_axis: ClassVar[int | None] = None
    """The axis that the NPU needs innermost in the operand and the result, if it needs one."""
    is_pointwise: ClassVar[bool] = False
    """Whether it works on each element alone, so that it can be a step of a look-up table."""
    is_steep: ClassVar[bool] = False
    """Whether, as such a step, it can magnify a small error in its operand."""
    is_core: ClassVar[bool] = True
    """False if only a form makes such calls, and canonicalization decomposes those of a model."""
    _arguments: ClassVar[list[str]] = []
    _data: ClassVar[list[str]] = []

    def __init_subclass__(cls, ops: Sequence[Operator] = ()) -> None:
        _, *named = (each for each in fields(dataclass(frozen=True, eq=False)(cls)) if not each.kw_only)
        cls._arguments = [each.name for each in named]
        cls._data = [each.name for each in named if each.type in (Data, Sequence[Data])]
        cls.targets = set()
        assert ENTRIES.keys().isdisjoint(ops), f"an operator of {cls.__name__} has another entry"
        for base in cls.__mro__[:-1]:
            cast(type[Call], base).targets.update(ops)
        ENTRIES.update(dict.fromkeys(ops, cls))

    @classmethod
    def of(cls, node: Node) -> Self:
        """The node as its own entry, which must be this class or a subclass. Without an entry it is a plain `Call`."""
        return cls.bind(target_of(node), node.args)._with_meta(node)

    @classmethod
    def match(cls, node: Node) -> Self | None:
        return cls.of(node) if node.target in cls.targets else None

    @classmethod
    def bind(cls, target: Operator, args: Sequence[Argument]) -> Self:
        entry = ENTRIES.get(target, Call)
        assert issubclass(entry, cls), f"{target} is no {cls.__name__}"
        return entry(target, *args[: len(entry._arguments)], rest=tuple(args[len(entry._arguments) :]))

    @property
    def args(self) -> tuple[Argument, ...]:
        return *(getattr(self, name) for name in self._arguments), *self.rest

    @property
    def data(self) -> list[Node]:
        return nodes_in([getattr(self, name) for name in self._data])

    @property
    def copies_zero(self) -> bool:
        """Whether it copies its data, and makes only zeros of zeros. Any encoding of the data then holds the result."""
        return bool(self.copies)

    def integer_range(self, ranges: Sequence[Range]) -> Range | None:
        """Bounds on an integer result, given those of the data. None if nothing is proven."""
        return union_of(ranges) if self.copies else None

    def result_range(self, position: int, ranges: Sequence[Range]) -> Range | None:
        """Likewise for one of several results. `ranges` is empty if the data are floats."""
        return None

    def _with_meta(self, node: Node) -> Self:
        return self
