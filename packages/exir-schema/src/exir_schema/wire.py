"""Annotations that say how a dataclass field is stored in a FlatBuffers table."""

from dataclasses import dataclass, fields
from typing import Annotated, TypeAlias


@dataclass(frozen=True)
class Packed:
    """A scalar's `struct` format character."""

    code: str


@dataclass(frozen=True)
class AtMost:
    """The longest vector that a reader accepts."""

    length: int


class Detached:
    """Marks bytes that belong to a table but lie outside the flatbuffer."""


class Remark:
    """Marks what reading found out about a file. It is no field of the schema."""


I8: TypeAlias = Annotated[int, Packed("b")]
U8: TypeAlias = Annotated[int, Packed("B")]
I32: TypeAlias = Annotated[int, Packed("i")]
U32: TypeAlias = Annotated[int, Packed("I")]
I64: TypeAlias = Annotated[int, Packed("q")]
U64: TypeAlias = Annotated[int, Packed("Q")]

# A dim order names each dimension in one byte, so no tensor has more.
Sizes: TypeAlias = Annotated[list[I32], AtMost(256)]

Blob: TypeAlias = bytes | memoryview


def byte_view(data: Blob) -> memoryview:
    """The data as flat bytes in row-major order, copied only when it is not contiguous."""
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def lasting_view(data: Blob) -> memoryview:
    """Like `byte_view`, but a buffer that can still be written to is copied, since its owner may use it again."""
    view = byte_view(data)
    return view if view.readonly else memoryview(view.tobytes())


@dataclass(slots=True)
class HoldsBlob:
    """Lets `copy.deepcopy` and `pickle`, which refuse memoryviews, take a table that points into a mapped file."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        values = (getattr(self, field.name) for field in fields(self))
        return type(self), tuple(bytes(value) if isinstance(value, memoryview) else value for value in values)
