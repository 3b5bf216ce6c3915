"""From dataclasses to FlatBuffers bytes. Equal small tables and short vectors are stored once, to save flash."""

import struct
from collections.abc import Sequence

import flatbuffers

from exir_schema.errors import ExirError
from exir_schema.fields import Bytes, OneOf, Scalar, Scalars, Table, Tables, Text, definition_of

# Sharing longer vectors could make a file that exceeds the decoder's budget.
_LONGEST_SHARED_VECTOR = 8


def encode(root: object, identifier: bytes) -> bytearray:
    encoder = _Encoder()
    encoder.builder.Finish(encoder.table(type(root), root), identifier)
    output: bytearray = encoder.builder.Output()
    return output


class _Encoder:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self._tables: dict[tuple[tuple[int, bytes | int], ...], int] = {}
        self._vectors: dict[tuple[int, bytes], int] = {}

    def table(self, cls: type, table: object) -> int:
        if not isinstance(table, cls):
            raise TypeError(f"expected {cls.__name__}, not {type(table).__name__}")
        definition = definition_of(cls)
        entries: list[tuple[int, bytes | int]] = []  # A slot, and its scalar's bytes or its child's offset.
        for slot, field in definition.stored:
            kind, value = field.kind, getattr(table, field.name)
            try:
                if isinstance(kind, Scalar):
                    packed = kind.packer.pack(value)
                    if any(packed):  # Every default is zero. Comparing bytes keeps -0.0.
                        entries.append((slot, packed))
                elif isinstance(kind, OneOf):
                    if type(value) not in kind.members:
                        raise TypeError(f"{type(value).__name__} is not one of its types")
                    entries.append((slot, bytes([kind.members.index(type(value)) + 1])))
                    entries.append((slot + 1, self.table(type(value), value)))
                elif value is not None or not field.optional:
                    entries.append((slot, self._child(kind, value)))
            except (struct.error, TypeError, ValueError) as error:
                raise ExirError(f"cannot write {cls.__name__}.{field.name}: {error}") from None
        key = tuple(entries)
        if key not in self._tables:
            self._tables[key] = self._new_table(definition.slots, entries)
        return self._tables[key]

    def _new_table(self, slots: int, entries: list[tuple[int, bytes | int]]) -> int:
        builder = self.builder
        builder.StartObject(slots)
        # Widest first, so that no padding falls between fields.
        for slot, entry in sorted(entries, key=lambda item: -4 if isinstance(item[1], int) else -len(item[1])):
            if isinstance(entry, int):
                builder.PrependUOffsetTRelative(entry)
            else:
                builder.Prep(len(entry), 0)
                self._place(entry)
            builder.Slot(slot)
        return int(builder.EndObject())

    def _child(self, kind: Text | Bytes | Scalars | Table | Tables, value: object) -> int:
        if isinstance(kind, Table):
            return self.table(kind.cls, value)
        if isinstance(kind, Scalars) and isinstance(value, list | tuple):
            return self._scalars(kind, value)
        if isinstance(kind, Tables) and isinstance(value, list | tuple):
            offsets = [self.table(kind.cls, item) for item in value]
            self.builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                self.builder.PrependUOffsetTRelative(offset)
            return int(self.builder.EndVector())
        if isinstance(kind, Text) and isinstance(value, str):
            return int(self.builder.CreateString(value))
        if isinstance(kind, Bytes) and isinstance(value, bytes | bytearray):
            return self._vector(bytes(value), width=1)
        raise TypeError(f"a {type(value).__name__} does not fit")

    def _scalars(self, kind: Scalars, numbers: Sequence[object]) -> int:
        packer = kind.element.packer
        packed = struct.pack(f"<{len(numbers)}{packer.format[1]}", *numbers)
        if len(numbers) > _LONGEST_SHARED_VECTOR:
            return self._vector(packed, packer.size)
        key = packer.size, packed
        if key not in self._vectors:
            self._vectors[key] = self._vector(packed, packer.size)
        return self._vectors[key]

    def _vector(self, packed: bytes, width: int) -> int:
        self.builder.StartVector(width, len(packed) // width, width)
        self._place(packed)
        return int(self.builder.EndVector())

    def _place(self, packed: bytes) -> None:
        """Prepends bytes for which there is room, in one step: the builder's own methods take one number at a time."""
        builder = self.builder
        builder.head -= len(packed)
        builder.Bytes[builder.head : builder.head + len(packed)] = packed
