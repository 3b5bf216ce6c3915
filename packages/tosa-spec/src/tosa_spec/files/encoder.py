"""Encodes records as FlatBuffers bytes, driven by the schema's tables.

A file is written from its end, so that an object's parts are there before it. A place is a distance from that end.
"""

import struct
from collections.abc import Sequence
from typing import cast

from ..dtypes import Array
from ..errors import TosaError
from .schema import IDENTIFIER, ROOT, Field, Numbers, Record, Scalar, Table, Union, Vector

_MOST_BYTES = (1 << 31) - 1
_OFFSET = struct.Struct("<i")
_SHORT = 32


def encode(root: Record) -> bytes:
    encoder = _Encoder()
    return encoder.finish(encoder.table(ROOT, root))


class _Encoder:
    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []
        self._size, self._alignment = 0, 4
        self._shared: dict[object, int] = {}
        self._vtables: dict[tuple[int, ...], int] = {}

    def finish(self, root: int) -> bytes:
        self._put(IDENTIFIER, self._alignment, before=_OFFSET.size)
        self._put(_OFFSET.pack(self._size + _OFFSET.size - root), 4)
        return b"".join(reversed(self._pieces))

    def table(self, table: Table, record: Record) -> int:
        fields: list[tuple[int, Scalar | None, int]] = []
        for slot, (name, kind) in enumerate(table.items()):
            if (field := record.get(name)) is None:
                continue
            if not isinstance(kind, Scalar):
                kind = kind.tables[cast("int", record[kind.tag])] if isinstance(kind, Union) else kind
                fields.append((slot, None, self._object(kind, field)))
            elif field != kind.default:
                fields.append((slot, kind, cast("int", field)))
        end, places = self._size, [0] * (fields[-1][0] + 1 if fields else 0)
        for slot, scalar, number in fields:
            if scalar is None:
                self._put(_OFFSET.pack(self._size + -self._size % 4 + 4 - number), 4)
            else:
                self._put(scalar.format.pack(number), scalar.format.size)
            places[slot] = self._size
        start = self._size + -self._size % 4 + 4
        layout = tuple([place and start - place for place in places])
        if known := self._vtables.get(layout):
            return self._put(_OFFSET.pack(known - start), 4)
        vtable = struct.pack(f"<{len(layout) + 2}H", 2 * len(layout) + 4, start - end, *layout)
        self._put(_OFFSET.pack(len(vtable)), 4)
        self._vtables[layout] = self._put(vtable, 2)
        return start

    def _object(self, kind: "Numbers | Vector | type[str] | Table", field: Field) -> int:
        if isinstance(kind, type):
            if field not in self._shared:
                text = cast("str", field).encode()
                self._shared[field] = self._vector(text + b"\0", len(text), 4)
            return self._shared[field]
        if isinstance(kind, Numbers):
            return self._numbers(kind, cast("Array", field))
        if isinstance(kind, Vector):
            items = [self._object(kind.item, item) for item in cast("Sequence[str | Record]", field)]
            first = self._size + -self._size % 4 + 4 * len(items)
            offsets = [first - 4 * index - item for index, item in enumerate(items)]
            return self._vector(struct.pack(f"<{len(items)}I", *offsets), len(items), 4)
        if field:
            return self.table(kind, cast("Record", field))
        if None not in self._shared:
            self._shared[None] = self.table({}, {})
        return self._shared[None]

    def _numbers(self, kind: Numbers, array: Array) -> int:
        # Shapes and windows repeat often; weights do not, and are too large to hash again.
        if array.nbytes > _SHORT:
            return self._vector(array.ravel().data.cast("B"), array.size, kind.alignment)
        if (key := (kind.dtype, array.tobytes())) not in self._shared:
            self._shared[key] = self._vector(key[1], array.size, kind.alignment)
        return self._shared[key]

    def _vector(self, data: bytes | memoryview, count: int, alignment: int) -> int:
        self._put(data, alignment)
        return self._put(_OFFSET.pack(count), 4)

    def _put(self, data: bytes | memoryview, alignment: int, before: int = 0) -> int:
        """Returns the data's place. What is aligned is the start of the `before` bytes that will precede it."""
        size = self._size + len(data)
        if gap := -(size + before) % alignment:
            self._pieces.append(bytes(gap))
        if alignment > self._alignment:
            self._alignment = alignment
        self._pieces.append(data)
        self._size = size + gap
        if self._size > _MOST_BYTES:
            raise TosaError("the graph does not fit the 2 GiB of a .tosa file")
        return self._size
