"""`.ptd` files, which hold weights outside a program. The tables are those of ExecuTorch's `flat_tensor.fbs`."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from exir_schema.decoder import Decoder
from exir_schema.encoder import encode
from exir_schema.errors import ExirError, FormatError, check_is_whole
from exir_schema.files import Source, StrPath, naming, replace_file, view_of
from exir_schema.program import DataSegment, Program
from exir_schema.segments import (
    HEADER_START,
    SEGMENT_ALIGNMENT,
    Pool,
    align,
    alignment_to_keep,
    assemble,
    attach_data,
    check_identifier,
    check_length,
    lay_out,
    segment_alignment_of,
)
from exir_schema.values import ExtraTensorInfo, ScalarType, Tensor, TensorDataLocation
from exir_schema.wire import U8, U32, Blob, HoldsBlob, Remark, Sizes, byte_view

IDENTIFIER = b"FT01"

_MAGIC = b"FH01"
_HEADER = struct.Struct("<4sIQQQQ")  # Magic, length, start and size of the tables, segment base, size of the segments.
_PADDED_HEADER_LENGTH = 48


@dataclass(slots=True)
class TensorLayout:
    scalar_type: ScalarType
    sizes: Sizes
    dim_order: list[U8]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorLayout":
        return cls(tensor.scalar_type, list(tensor.sizes), list(tensor.dim_order))


@dataclass(slots=True)
class ExternalData(HoldsBlob):
    """One entry of a `.ptd` file. A delegate's opaque data has no layout."""

    data: Blob = field(repr=False)
    layout: TensorLayout | None = None
    newer_tables: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The tables in which its file has fields of a newer schema. Writing is refused while there are any."""
    alignment: int = field(default=1, compare=False, repr=False)
    """That of its file's segments, which writing keeps."""


@dataclass(slots=True)
class NamedData:
    key: str
    segment_index: U32
    tensor_layout: TensorLayout | None


@dataclass(slots=True)
class FlatTensor:
    version: U32
    segments: list[DataSegment]
    named_data: list[NamedData]
    newer_tables: Annotated[tuple[str, ...], Remark] = ()
    alignment: Annotated[int, Remark] = 1

    def entries(self) -> dict[str, ExternalData]:
        return {
            entry.key: ExternalData(
                self.segments[entry.segment_index].data, entry.tensor_layout, self.newer_tables, self.alignment
            )
            for entry in self.named_data
        }


def parse(data: memoryview) -> tuple[FlatTensor, int]:
    """The tables with their data attached, and their size with the header."""
    check_identifier(data, IDENTIFIER)
    check_length(data, HEADER_START + _HEADER.size)
    magic, length, start, size, base, segments_size = _HEADER.unpack_from(data, HEADER_START)
    if magic != _MAGIC or length < _HEADER.size or (segments_size and base < start + size):
        raise FormatError("its header is missing or damaged")
    check_length(data, max(start + size, base + segments_size if segments_size else 0))
    tables = (decoder := Decoder(data[: start + size])).root(FlatTensor)
    tables.newer_tables = tuple(sorted(decoder.newer_tables))
    tables.alignment = segment_alignment_of(tables.segments, base)
    if tables.version != 0:
        raise FormatError(f"its version is {tables.version}, and only 0 is known")
    attach_data(tables.segments, data, base)
    keys = set()
    for entry in tables.named_data:
        if entry.key in keys:
            raise FormatError(f"the key {entry.key!r} is used twice")
        keys.add(entry.key)
        if entry.segment_index >= len(tables.segments):
            raise FormatError(f"{entry.key!r} is in segment {entry.segment_index}, which does not exist")
        if problem := _misfit(entry.key, entry.tensor_layout, tables.segments[entry.segment_index].size):
            raise FormatError(problem)
    return tables, start + size


def _misfit(key: str, layout: TensorLayout | None, size: int) -> str | None:
    if layout is None:
        return None
    if sorted(layout.dim_order) != list(range(len(layout.sizes))) or min(layout.sizes, default=0) < 0:
        return f"{key!r} has sizes {layout.sizes} and dim order {layout.dim_order[:256]}"
    needed = math.prod(layout.sizes) * layout.scalar_type.itemsize
    return f"{key!r} needs {needed} bytes, but its data has {size}" if needed > size else None


def read_external_data(source: Source) -> dict[str, ExternalData]:
    """Reads a `.ptd` from bytes or a path. The data are views of the bytes or of the mapped file."""
    with naming(source, ".ptd"):
        tables, _ = parse(view_of(source))
    return tables.entries()


def write_external_data(
    entries: Mapping[str, ExternalData], path: StrPath, *, segment_alignment: int | None = None
) -> None:
    """Streams the entries to `path`, which is replaced only once the whole file is on disk."""
    check_is_whole(_newer_tables(entries))
    segment_alignment = alignment_to_keep(
        segment_alignment, SEGMENT_ALIGNMENT, *(e.alignment for e in entries.values())
    )
    pool = Pool()
    named = []
    for key, entry in entries.items():
        data = byte_view(entry.data)
        if problem := _misfit(key, entry.layout, len(data)):
            raise ExirError(problem)
        named.append(NamedData(key, pool.add(data), entry.layout))
    segments, body = lay_out(pool.blobs, segment_alignment)
    flatbuffer = encode(FlatTensor(0, segments, named), IDENTIFIER)
    base = align(_PADDED_HEADER_LENGTH + len(flatbuffer), segment_alignment)
    header = _HEADER.pack(_MAGIC, _HEADER.size, _PADDED_HEADER_LENGTH, len(flatbuffer), base, len(body))
    replace_file(path, assemble(flatbuffer, header.ljust(_PADDED_HEADER_LENGTH, b"\0"), body, base).pieces)


def _newer_tables(entries: Mapping[str, ExternalData]) -> tuple[str, ...]:
    return tuple(sorted({table for entry in entries.values() for table in entry.newer_tables}))


def embed_external_data(program: Program, entries: Mapping[str, ExternalData]) -> None:
    """Gives each external tensor its entry as ordinary data. A delegate's entry becomes a named blob.

    On an error the program is unchanged.
    """
    tensors = [(key, tensor) for tensor in program.tensors() if (key := tensor.external_key) is not None]
    for key, tensor in tensors:
        if key not in entries:
            raise ExirError(f"the external data has no entry {key!r}; does it belong to another program?")
        layout = TensorLayout.of(tensor)
        if entries[key].layout not in (None, layout):
            raise ExirError(f"the program expects {key!r} to be {layout}, but it is {entries[key].layout}")
        if problem := _misfit(key, layout, len(byte_view(entries[key].data))):
            raise ExirError(problem)
    for key, tensor in tensors:
        program.set_tensor_data(tensor, byte_view(entries[key].data)[: tensor.nbytes])
    program.newer_tables += _newer_tables(entries)
    used = {key for key, _ in tensors}
    for key, entry in entries.items():
        if key not in used and entry.layout is None:
            program.set_named_blob(key, entry.data)


def extract_external_data(program: Program) -> dict[str, ExternalData]:
    """Makes the program's constants external, and returns the entries for their `.ptd` file."""
    taken = {tensor.external_key for tensor in program.tensors()}
    constants = [
        (tensor, data)
        for tensor in program.tensors()
        if tensor.allocation_info is None
        and tensor.external_key is None
        and (data := program.tensor_data(tensor)) is not None
    ]
    entries: dict[str, ExternalData] = {}
    for number, (tensor, data) in enumerate(constants):
        extra = tensor.extra_tensor_info or ExtraTensorInfo()
        key = extra.fully_qualified_name or f"constant{number}"
        while key in taken:
            key += f".{number}"
        taken.add(key)
        entries[key] = ExternalData(data, TensorLayout.of(tensor))
        tensor.data_buffer_idx = 0
        tensor.extra_tensor_info = replace(extra, fully_qualified_name=key, location=TensorDataLocation.EXTERNAL)
    return entries
