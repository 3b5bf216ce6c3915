"""Encodes records as FlatBuffers bytes, driven by the schema's tables."""

from collections.abc import Sequence
from typing import cast

import flatbuffers
from flatbuffers import number_types

from ..dtypes import Array
from ..errors import TosaError
from .schema import IDENTIFIER, ROOT, Field, Numbers, Record, Scalar, Table, Union, Vector

_FLAGS = {
    "<B": number_types.Uint8Flags,
    "<i": number_types.Int32Flags,
    "<I": number_types.Uint32Flags,
    "<Q": number_types.Uint64Flags,
}


def encode(root: Record, expected_size: int) -> bytes:
    try:
        encoder = _Encoder(expected_size)
        encoder.builder.Finish(encoder.table(ROOT, root), IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError:
        raise TosaError("the graph does not fit the 2 GiB of a .tosa file") from None
    return bytes(memoryview(encoder.builder.Bytes)[encoder.builder.Head() :])


class _Encoder:
    def __init__(self, size: int) -> None:
        self.builder = flatbuffers.Builder(size)
        self._shared: dict[object, int] = {}

    def table(self, table: Table, record: Record) -> int:
        builder = self.builder
        fields = [(slot, kind, record[name]) for slot, (name, kind) in enumerate(table.items()) if name in record]
        offsets = {}
        for slot, kind, field in fields:
            if isinstance(kind, Union):
                offsets[slot] = self._object(kind.tables[cast("int", record[kind.tag])], field)
            elif not isinstance(kind, Scalar):
                offsets[slot] = self._object(kind, field)
        builder.StartObject(len(table))
        for slot, kind, field in fields:
            if isinstance(kind, Scalar):
                builder.PrependSlot(_FLAGS[kind.format.format], slot, field, kind.default)
            else:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        return int(builder.EndObject())

    def _object(self, kind: "Numbers | Vector | type[str] | Table", field: Field) -> int:
        builder = self.builder
        if isinstance(kind, type):
            return int(builder.CreateSharedString(field))
        if isinstance(kind, Numbers):
            return self._numbers(kind, cast("Array", field))
        if isinstance(kind, Vector):
            items = [self._object(kind.item, item) for item in cast("Sequence[str | Record]", field)]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return int(builder.EndVector())
        if field:
            return self.table(kind, cast("Record", field))
        if None not in self._shared:
            self._shared[None] = self.table({}, {})
        return self._shared[None]

    def _numbers(self, kind: Numbers, array: Array) -> int:
        # Shapes and windows repeat often; weights do not, and are too large to hash again.
        key = (kind.dtype, array.tobytes()) if array.nbytes <= 32 else object()
        if key not in self._shared:
            self.builder.Prep(kind.alignment, array.nbytes)
            self._shared[key] = self.builder.CreateNumpyVector(array)
        return self._shared[key]
