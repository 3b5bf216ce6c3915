"""The tables of `tosa.fbs` as data: each maps its field names, in slot order, to their types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import TypeAlias

from ..dtypes import Array
from ..enums import Op
from ..operators import DEFINITIONS
from ..operators.attributes import ENUMERATIONS, Kind

IDENTIFIER = b"TOSA"

DRAFT = (2026, 11)
"""The release of tosa-tools whose draft of TOSA 1.1 this is. The schema of 1.0 is a part of it."""
DRAFT_NAME = f"the draft of TOSA 1.1 in tosa-tools {DRAFT[0]}.{DRAFT[1]}"

SCALED_TYPES, UNSIGNED_CAST = 1 << 1, 1 << 2
"""The features that a file declares, so that a reader which would ignore their fields refuses it."""


@dataclass(frozen=True)
class Scalar:
    """A field that holds one number."""

    format: Struct
    default: int = 0


@dataclass(frozen=True)
class Numbers:
    """A vector of numbers, held as an array."""

    dtype: str
    alignment: int


@dataclass(frozen=True)
class Vector:
    """A vector of strings or of tables."""

    item: type[str] | Table


@dataclass(frozen=True)
class Union:
    """A table chosen by the number in the field `tag`."""

    tag: str
    tables: Mapping[int, Table]


Table: TypeAlias = "Mapping[str, Scalar | Numbers | Vector | Union | type[str] | Table]"
Field: TypeAlias = "int | str | Array | Record | Sequence[str] | Sequence[Record]"
Record: TypeAlias = "Mapping[str, Field]"

_BYTE, _INT, _UINT, _ULONG = (Scalar(Struct(code)) for code in ("<B", "<i", "<I", "<Q"))
_INTS, _BYTES = Numbers("<i4", 4), Numbers("u1", 8)
_VERSION_PART = Scalar(_INT.format, -1)

_ATTRIBUTE_FIELDS: dict[Kind, Scalar | Numbers | type[str]] = {
    **dict.fromkeys(ENUMERATIONS, _UINT),
    Kind.BOOL: _BYTE,
    Kind.INT: _INT,
    Kind.INTS: _INTS,
    Kind.ELEMENT: _BYTES,
    Kind.BYTES: _BYTES,
    Kind.STRING: str,
    Kind.GRAPH: str,
}
_ATTRIBUTES: dict[int, Table] = {
    op.value: {
        attribute.name: _ATTRIBUTE_FIELDS[attribute.kind]
        for attribute in (DEFINITIONS[op].attributes if op in DEFINITIONS else ())
        if attribute.kind is not Kind.VARIABLE  # a file names the variable among the operands
    }
    for op in Op
}
_TENSOR: Table = {
    "name": str,
    "shape": _INTS,
    "type": _UINT,
    "data": _BYTES,
    "variable": _BYTE,
    "is_unranked": _BYTE,
    "variable_name": str,
    "offset": _ULONG,
    "size": _ULONG,
    "scale_type": _UINT,
    "scale_data": _BYTES,
    "block_shape": _UINT,
    "scale_offset": _ULONG,
    "scale_size": _ULONG,
}
_OPERATOR: Table = {
    "op": _UINT,
    "attribute_type": _BYTE,
    "attribute": Union("attribute_type", _ATTRIBUTES),
    "inputs": Vector(str),
    "outputs": Vector(str),
    "location": {"text": str},
}
_BLOCK: Table = {
    "name": str,
    "operators": Vector(_OPERATOR),
    "tensors": Vector(_TENSOR),
    "inputs": Vector(str),
    "outputs": Vector(str),
    "shapes": Vector({"name": str, "rank": _UINT, "data": _BYTES}),
}
VERSION: Table = {
    "version": {
        "major": _VERSION_PART,
        "minor": _VERSION_PART,
        "patch": _VERSION_PART,
        "draft": Scalar(_BYTE.format, 1),
    }
}
_RELEASE: Table = {"major": _VERSION_PART, "minor": _VERSION_PART, "micro": _VERSION_PART, "modifier": str}
ROOT: Table = {
    **VERSION,
    "regions": Vector({"name": str, "blocks": Vector(_BLOCK)}),
    "software_version": _RELEASE,
    "compatibility": {"min_reader_version": _RELEASE, "features": _ULONG},
}
