"""From FlatBuffers bytes to dataclasses.

The `flatbuffers` library's readers trust their input, so this walks the bytes itself and checks every offset.
"""

import struct
import warnings
from typing import TypeVar

from flatbuffers import packer

from exir_schema.errors import FormatError
from exir_schema.fields import Bytes, Field, OneOf, Scalar, Scalars, Table, Tables, Text, definition_of

T = TypeVar("T")

_UOFFSET: struct.Struct = packer.uoffset
_SOFFSET: struct.Struct = packer.soffset
_VOFFSET: struct.Struct = packer.voffset

# Offsets may share a target, so a small file can describe a huge tree. Decoding has a budget in proportion to the
# file: an element or character costs one unit. The encoder's sharing stays within it.
_UNITS_PER_BYTE = 16
_UNITS_PER_TABLE = 8


class Decoder:
    """Decodes one flatbuffer, and remembers what the dataclasses cannot show but the runtime cares about."""

    def __init__(self, data: memoryview) -> None:
        self.omitted: set[tuple[type, str]] = set()
        self.newer_tables: set[str] = set()
        self.blob_positions: list[int] = []
        self._data = data
        self._budget = _UNITS_PER_BYTE * len(data)
        self._vtables: dict[tuple[int, type], tuple[int, ...]] = {}

    def root(self, cls: type[T]) -> T:
        try:
            root = self._table(cls, self._follow(0))
        except (struct.error, IndexError):
            raise FormatError("an offset points outside the file's tables") from None
        except ValueError as error:  # An unknown enum number, or text that is not UTF-8.
            raise FormatError(str(error)) from None
        if self.newer_tables:
            names = ", ".join(sorted(self.newer_tables))
            warnings.warn(f"the file has fields of a newer schema in {names}, which are not read", stacklevel=2)
        return root

    def _follow(self, position: int) -> int:
        offset: int = _UOFFSET.unpack_from(self._data, position)[0]
        if offset == 0 or (position + offset) % 4:
            raise FormatError(f"the offset at byte {position} is null or misaligned")
        return position + offset

    def _spend(self, units: int) -> None:
        self._budget -= units
        if self._budget < 0:
            raise FormatError("its tables describe far more data than the file holds")

    def _vtable(self, cls: type, position: int) -> tuple[int, ...]:
        """Each slot's offset in the table, or 0 where the field is absent."""
        if position < 0:
            raise IndexError(position)
        size = _VOFFSET.unpack_from(self._data, position)[0]
        if size < 4 or size % 2 or position % 2:
            raise FormatError(f"the field list of a {cls.__name__} is damaged")
        count = size // 2 - 2
        self._spend(count)
        offsets = struct.unpack_from(f"<{count}H", self._data, position + 4)
        slots = definition_of(cls).slots
        if any(offsets[slots:]):
            self.newer_tables.add(cls.__name__)
        self._vtables[position, cls] = offsets[:slots] + (0,) * (slots - count)
        return self._vtables[position, cls]

    def _table(self, cls: type[T], position: int) -> T:
        self._spend(_UNITS_PER_TABLE)
        data = self._data
        vtable = position - _SOFFSET.unpack_from(data, position)[0]
        offsets = self._vtables.get((vtable, cls)) or self._vtable(cls, vtable)
        values: dict[str, object] = {}
        for slot, field in definition_of(cls).stored:
            kind, offset = field.kind, offsets[slot]
            if isinstance(kind, Scalar):
                if offset and (position + offset) % kind.packer.size:
                    raise FormatError(f"{cls.__name__}.{field.name} is misaligned")
                number = kind.packer.unpack_from(data, position + offset)[0] if offset else 0
                values[field.name] = kind.python_type(number)
            elif isinstance(kind, OneOf):
                tag = data[position + offset] if offset else 0
                if not 1 <= tag <= len(kind.members) or not offsets[slot + 1]:
                    remedy = "is unset (None is written as a Null table)" if tag == 0 else f"has a bad tag, {tag}"
                    raise FormatError(f"{cls.__name__}.{field.name} {remedy}")
                values[field.name] = self._table(kind.members[tag - 1], self._follow(position + offsets[slot + 1]))
            elif offset:
                values[field.name] = self._child(kind, self._follow(position + offset))
            else:
                values[field.name] = self._absent(cls, field)
        return cls(**values)

    def _absent(self, cls: type, field: Field) -> object:
        self.omitted.add((cls, field.name))
        match field.kind:
            case _ if field.optional:
                return None
            case Text():
                return ""
            case Bytes():
                return b""
            case Table(child) if field.has_default:
                return child()
            case Table():
                raise FormatError(f"{cls.__name__}.{field.name} is missing")
        return []

    def _child(self, kind: Text | Bytes | Scalars | Table | Tables, position: int) -> object:
        if isinstance(kind, Table):
            return self._table(kind.cls, position)
        data, start = self._data, position + 4
        count: int = _UOFFSET.unpack_from(data, position)[0]
        if start + count > len(data):
            raise IndexError(count)
        if isinstance(kind, Bytes) and kind.large:
            if count:
                self.blob_positions.append(start)
            return data[start : start + count]
        self._spend(count)
        if isinstance(kind, Scalars):
            if count > kind.limit:
                raise FormatError(f"a tensor has {count} dimensions")
            return list(struct.unpack_from(f"<{count}{kind.element.packer.format[1]}", data, start))
        if isinstance(kind, Tables):
            return [self._table(kind.cls, self._follow(item)) for item in range(start, start + 4 * count, 4)]
        if isinstance(kind, Bytes):
            return bytes(data[start : start + count])
        if data[start + count]:
            raise FormatError(f"the string at byte {position} has no terminator")
        return str(data[start : start + count], "utf-8")
