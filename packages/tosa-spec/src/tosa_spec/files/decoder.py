"""Decodes FlatBuffers bytes into records, driven by the schema's tables.

The `flatbuffers` library trusts every offset and length, so this checks each against the file instead.
"""

from __future__ import annotations

from struct import Struct, error, unpack_from
from typing import cast

import numpy as np

from ..dtypes import Array
from ..errors import TosaError
from .schema import DRAFT_NAME, IDENTIFIER, Field, Numbers, Record, Scalar, Table, Union, Vector

_OFFSET, _VTABLE_OFFSET, _VTABLE_SIZE = Struct("<I"), Struct("<i"), Struct("<H")
_WORK_PER_BYTE = 8


def decode(data: bytes, root: Table, is_whole: bool = True) -> Fields:
    """A field that the tables lack is refused, unless they are not the whole schema."""
    if data[4:8] != IDENTIFIER:
        raise TosaError("this is not a .tosa file: bytes 4 to 7 are not 'TOSA'")
    decoder = _Decoder(data, is_whole)
    try:
        return Fields(decoder.table(root, decoder.follow(0)))
    except (error, UnicodeDecodeError) as cause:
        raise TosaError(f"the file is cut short or damaged: {cause}") from None


class Fields:
    """A decoded table, whose absent fields read as empty."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def number(self, name: str) -> int:
        return cast("int", self._record.get(name, 0))

    def text(self, name: str) -> str:
        return cast("str", self._record.get(name, ""))

    def texts(self, name: str) -> list[str]:
        return cast("list[str]", self._record.get(name, []))

    def array(self, name: str) -> Array:
        return cast("Array", self._record[name]) if name in self._record else np.empty(0, np.uint8)

    def table(self, name: str) -> Fields:
        return Fields(cast("Record", self._record.get(name, {})))

    def tables(self, name: str) -> list[Fields]:
        return [Fields(record) for record in cast("list[Record]", self._record.get(name, []))]


class _Decoder:
    def __init__(self, data: bytes, is_whole: bool) -> None:
        self._data, self._is_whole = data, is_whole
        self._strings: dict[int, str] = {}
        # Offsets may share their targets, so a small file can describe a vast tree.
        self._work_left = _WORK_PER_BYTE * len(data)

    def follow(self, position: int) -> int:
        return position + int(_OFFSET.unpack_from(self._data, position)[0])

    def table(self, table: Table, position: int) -> Record:
        data = self._data
        vtable = position - _VTABLE_OFFSET.unpack_from(data, position)[0]
        if vtable < 0:
            raise error("a table's layout lies before the start")
        count = max(0, _VTABLE_SIZE.unpack_from(data, vtable)[0] // 2 - 2)
        if count > len(table):
            self._check_spare_slots(table, vtable + 4 + 2 * len(table), count - len(table))
            count = len(table)
        offsets = unpack_from(f"<{count}H", data, vtable + 4) + (0,) * (len(table) - count)
        record: dict[str, Field] = {}
        for (name, kind), offset in zip(table.items(), offsets, strict=True):
            if isinstance(kind, Scalar):
                record[name] = kind.format.unpack_from(data, position + offset)[0] if offset else kind.default
            elif offset:
                chosen = kind.tables.get(cast("int", record[kind.tag])) if isinstance(kind, Union) else kind
                if chosen is not None:  # The reader says what is wrong with the tag.
                    record[name] = self._object(chosen, self.follow(position + offset))
        return record

    def _check_spare_slots(self, table: Table, start: int, count: int) -> None:
        """A later draft may add a field that changes what the others mean."""
        self._work_left -= count
        if self._is_whole and any(unpack_from(f"<{count}H", self._data, start)):
            known = f"after {', '.join(table)}" if table else "among attributes where there should be none"
            raise TosaError(f"the file has an unknown field {known}: it is damaged, or newer than {DRAFT_NAME}")

    def _object(self, kind: Numbers | Vector | type[str] | Table, position: int) -> Field:
        if isinstance(kind, type):
            if position not in self._strings:
                start, length = self._span(position, 1, cost=1)
                self._strings[position] = self._data[start : start + length].decode()
            return self._strings[position]
        if isinstance(kind, Numbers):
            start, length = self._span(position, np.dtype(kind.dtype).itemsize, cost=1)
            return np.frombuffer(self._data, kind.dtype, length, start)
        if isinstance(kind, Vector):
            start, length = self._span(position, 4, cost=4 * _WORK_PER_BYTE)
            items = [self._object(kind.item, self.follow(start + 4 * index)) for index in range(length)]
            return cast("list[Record]", items)
        return self.table(kind, position)

    def _span(self, position: int, item_size: int, cost: int) -> tuple[int, int]:
        length: int = _OFFSET.unpack_from(self._data, position)[0]
        if position + 4 + length * item_size > len(self._data):
            raise error(f"a list of {length} items at byte {position} runs past the end")
        self._work_left -= length * cost
        if self._work_left < 0:
            raise error("it describes far more than it holds")
        return position + 4, length
