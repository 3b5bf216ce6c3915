"""The one field table, derived from the dataclasses' annotations, that drives the binary and JSON forms."""

import dataclasses
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, TypeAlias, get_args, get_origin, get_type_hints

from exir_schema.wire import AtMost, Blob, Detached, Packed, Remark


@dataclass(frozen=True, slots=True)
class Scalar:
    packer: struct.Struct
    python_type: Callable[[int], object]


@dataclass(frozen=True, slots=True)
class Text:
    pass


@dataclass(frozen=True, slots=True)
class Bytes:
    large: bool  # Large data is read as a view, and written in segments.


@dataclass(frozen=True, slots=True)
class Scalars:
    element: Scalar
    limit: int = 2**31


@dataclass(frozen=True, slots=True)
class Table:
    cls: type


@dataclass(frozen=True, slots=True)
class Tables:
    cls: type


@dataclass(frozen=True, slots=True)
class OneOf:
    """A union: its tag takes one slot and its table the next."""

    members: tuple[type, ...]


Kind: TypeAlias = Scalar | Text | Bytes | Scalars | Table | Tables | OneOf


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    kind: Kind
    slot: int | None  # None for data outside the flatbuffer.
    optional: bool
    has_default: bool


@dataclass(frozen=True, slots=True)
class Definition:
    fields: tuple[Field, ...]
    stored: tuple[tuple[int, Field], ...]
    slots: int


def _define(cls: type) -> Definition:
    hints = get_type_hints(cls, include_extras=True)
    fields = []
    slot = 0
    for declared in dataclasses.fields(cls):
        hint = hints[declared.name]
        if Remark in get_args(hint):
            continue
        optional = isinstance(hint, UnionType) and NoneType in get_args(hint)
        kind = _kind_of(get_args(hint)[0] if optional else hint)
        detached = Detached in get_args(hint)
        has_default = (declared.default, declared.default_factory) != (dataclasses.MISSING, dataclasses.MISSING)
        fields.append(Field(declared.name, kind, None if detached else slot, optional, has_default))
        slot += 0 if detached else 2 if isinstance(kind, OneOf) else 1
    stored = tuple((field.slot, field) for field in fields if field.slot is not None)
    return Definition(tuple(fields), stored, slot)


definition_of: Callable[[type], Definition] = cache(_define)


def _scalar(code: str, python_type: Callable[[int], object]) -> Scalar:
    return Scalar(struct.Struct("<" + code), python_type)


_PLAIN: dict[object, Kind] = {
    bool: _scalar("?", bool),
    float: _scalar("d", float),
    str: Text(),
    bytes: Bytes(large=False),
    Blob: Bytes(large=True),
}


def _kind_of(hint: object) -> Kind:
    arguments = get_args(hint)
    if hint in _PLAIN:
        return _PLAIN[hint]
    if get_origin(hint) is Annotated:
        inner, note = arguments
        if isinstance(note, Packed):
            return _scalar(note.code, int)
        kind = _kind_of(inner)
        return Scalars(kind.element, note.length) if isinstance(note, AtMost) and isinstance(kind, Scalars) else kind
    if get_origin(hint) is list:
        element = _kind_of(arguments[0])
        return Scalars(element) if isinstance(element, Scalar) else Tables(arguments[0])
    if not isinstance(hint, type):
        return OneOf(arguments)
    return _scalar("b", hint) if issubclass(hint, IntEnum) else Table(hint)
