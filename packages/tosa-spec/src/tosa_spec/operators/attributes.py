"""The attributes of operators, and the Python values that they accept."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from operator import index
from typing import SupportsFloat, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

from ..dtypes import BLOCK, DType
from ..enums import NanMode, ResizeMode, RoundingMode
from ..errors import TosaError
from ..tensors import Variable

PlainValue: TypeAlias = (
    bool | int | float | str | bytes | tuple[int, ...] | DType | NanMode | ResizeMode | RoundingMode | Variable
)
"""The value of any attribute but a graph."""
G = TypeVar("G")


class Kind(Enum):
    """The type of an attribute's value."""

    BOOL = auto()
    INT = auto()
    INTS = auto()
    ELEMENT = auto()  # a number of the first operand's type
    STRING = auto()
    BYTES = auto()
    GRAPH = auto()
    VARIABLE = auto()
    DTYPE = auto()
    NAN_MODE = auto()
    RESIZE_MODE = auto()
    ROUNDING_MODE = auto()


ENUMERATIONS: dict[Kind, type[DType | NanMode | ResizeMode | RoundingMode]] = {
    Kind.DTYPE: DType,
    Kind.NAN_MODE: NanMode,
    Kind.RESIZE_MODE: ResizeMode,
    Kind.ROUNDING_MODE: RoundingMode,
}
_CLASSES: dict[Kind, type] = {**ENUMERATIONS, Kind.STRING: str, Kind.BYTES: bytes, Kind.VARIABLE: Variable}


@dataclass(frozen=True)
class Attribute:
    """An attribute that an operator takes. A list of integers may have a fixed `length`.

    One that TOSA 1.1 added to an older operator `is_optional`: it is held only where it is not the default.
    """

    name: str
    kind: Kind
    default: PlainValue | None = None
    length: int | None = None
    is_optional: bool = False

    def accept(self, given: object, element: DType | None, graph: type[G]) -> PlainValue | G:
        """`given` in this attribute's one form; `element` is the type of the operator's first operand."""
        if self.kind is Kind.GRAPH and isinstance(given, graph):
            return given
        try:
            return self._convert(given, element)
        except (TypeError, ValueError, OverflowError, TosaError):
            wanted = f"one {element}" if self.kind is Kind.ELEMENT else self.kind.name.lower()
            count = f"{self.length} " if self.length else ""
            raise TosaError(f"attribute {self.name} takes {count}{wanted}, not {given!r:.80}") from None

    def _convert(self, given: object, element: DType | None) -> PlainValue:
        kind = self.kind
        if kind is Kind.INTS and isinstance(given, Iterable):
            items = tuple(map(_int32, given))
            if self.length in (None, len(items)):
                return items
        elif kind is Kind.INT:
            return _int32(given)
        elif kind is Kind.BOOL and isinstance(given, bool | np.bool_):
            return bool(given)
        elif kind is Kind.ELEMENT and element and isinstance(given, SupportsFloat):
            stored = element.array(np.asarray(given)).item()
            return float(stored) if element.is_float else int(stored)
        elif isinstance(given, _CLASSES.get(kind, ())):
            return cast("PlainValue", given)
        raise TypeError


def _int32(given: object) -> int:
    number = index(cast("SupportsIndex", given))
    if not -(2**31) <= number < 2**31:
        raise OverflowError
    return number


BLOCK_SIZE = Attribute("block_size", Kind.INT, BLOCK)
AXIS = Attribute("axis", Kind.INT)
NAN_MODE = Attribute("nan_mode", Kind.NAN_MODE, NanMode.PROPAGATE)
