"""A program as strict JSON. Names follow `flatc`; bytes are base64, and `inf`, `-inf` and `nan` are strings."""

import base64
import json
import math
import struct
from dataclasses import replace
from enum import IntEnum
from typing import TypeAlias, TypeVar

from exir_schema.errors import ExirError, FormatError
from exir_schema.fields import Bytes, Kind, OneOf, Scalar, Scalars, Table, Tables, Text, definition_of
from exir_schema.program import Program

_NEWER = "newer_tables"
T = TypeVar("T")
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"


def program_to_json(program: Program, *, indent: int | None = None) -> str:
    """The whole program, its data included. One that lacks fields of its file says so, and stays unfit to write."""
    remarks = {_NEWER: list(program.newer_tables)} if program.newer_tables else {}
    return json.dumps({**_dump_table(program), **remarks}, indent=indent, allow_nan=False)


def program_from_json(text: str | bytes) -> Program:
    """The inverse of `program_to_json`. A field that has a default may be left out."""
    try:
        document = json.loads(text.encode() if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the text is not JSON: {error}") from None
    newer = document.pop(_NEWER, []) if isinstance(document, dict) else []
    if not isinstance(newer, list) or not all(isinstance(name, str) for name in newer):
        raise FormatError(f"program.{_NEWER} must be a list of names")
    return replace(_load_table(Program, document, "program"), newer_tables=tuple(newer))


def _dump_table(table: object) -> dict[str, Json]:
    document: dict[str, Json] = {}
    cls: type = type(table)
    for field in definition_of(cls).fields:
        value = getattr(table, field.name)
        if isinstance(field.kind, OneOf):
            if type(value) not in field.kind.members:
                raise ExirError(f"{cls.__name__}.{field.name} cannot be {type(value).__name__}")
            document[f"{field.name}_type"] = type(value).__name__
        if value is not None:
            document[field.name] = _dump(value)
    return document


def _dump(value: object) -> Json:
    match value:
        case IntEnum():
            return value.name
        case float() if not math.isfinite(value):
            return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else str(value)
        case bool() | int() | float() | str():
            return value
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(bytes(value)).decode()
        case list() | tuple():
            return [_dump(item) for item in value]
    return _dump_table(value)


def _load_table(cls: type[T], document: Json, where: str) -> T:
    if not isinstance(document, dict):
        raise FormatError(f"{where} must be an object")
    rest = dict(document)
    values: dict[str, object] = {}
    for field in definition_of(cls).fields:
        kind, place = field.kind, f"{where}.{field.name}"
        if isinstance(kind, OneOf):
            tag = rest.pop(f"{field.name}_type", None)
            named = [member for member in kind.members if member.__name__ == tag]
            if not named:
                raise FormatError(f"{place}_type must be one of {', '.join(m.__name__ for m in kind.members)}")
            kind = Table(named[0])
        if (item := rest.pop(field.name, None)) is not None:
            values[field.name] = _load(kind, item, place)
        elif not field.has_default:
            raise FormatError(f"{place} is missing")
    if rest:
        raise FormatError(f"{where} has no field {next(iter(rest))!r}")
    return cls(**values)


def _load(kind: Kind, item: Json, where: str) -> object:
    try:
        match kind, item:
            case Table(cls), _:
                return _load_table(cls, item, where)
            case Tables(cls), list(items):
                return [_load_table(cls, entry, f"{where}[{index}]") for index, entry in enumerate(items)]
            case Scalars(element, limit), list(items) if len(items) <= limit:
                return [_load_scalar(element, entry) for entry in items]
            case Scalar() as scalar, _:
                return _load_scalar(scalar, item)
            case Text(), str(text):
                return text
            case Bytes(), str(text):
                return base64.b64decode(text, validate=True)
    except (ValueError, KeyError, OverflowError, struct.error):
        pass
    raise FormatError(f"{where} cannot be {json.dumps(item)[:60]}")


def _load_scalar(kind: Scalar, item: Json) -> object:
    wanted = kind.python_type
    if isinstance(wanted, type) and issubclass(wanted, IntEnum) and isinstance(item, str):
        return wanted[item]
    if wanted is float and isinstance(item, int | float | str) and not isinstance(item, bool):
        return float(item)
    if type(item) is not wanted:
        raise ValueError(item)
    kind.packer.pack(item)  # Checks the range.
    return item
