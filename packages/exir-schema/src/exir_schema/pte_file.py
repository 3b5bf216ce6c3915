"""The container of a `.pte` file: its identifier, extended header, tables and segments."""

import math
import struct
from dataclasses import dataclass

from exir_schema.decoder import Decoder
from exir_schema.encoder import encode
from exir_schema.errors import FormatError
from exir_schema.program import Program
from exir_schema.segments import (
    HEADER_START,
    Rope,
    align,
    assemble,
    attach_data,
    check_identifier,
    check_length,
    segment_alignment_of,
)

IDENTIFIER = b"ET12"

_MOST_ALIGNMENT_BITS = 16
_MAGIC = b"eh00"
_HEADER = struct.Struct("<4sIQQQ")  # Magic, length, size of the tables, segment base, size of the segments.
_OLDEST_HEADER_LENGTH = 24  # Without the size of the segments.


@dataclass(frozen=True)
class ProgramFile:
    """A program, and the facts about its file that the Program does not hold."""

    program: Program
    size: int
    tables_size: int
    segment_base: int  # 0 without a header.
    omitted: set[tuple[type, str]]
    inline_positions: list[int]


def parse(data: memoryview) -> ProgramFile:
    check_identifier(data, IDENTIFIER)
    tables_size, base = len(data), 0
    if data[HEADER_START : HEADER_START + 4] == _MAGIC:
        check_length(data, HEADER_START + _HEADER.size)
        _, length, tables_size, base, segments_size = _HEADER.unpack_from(data, HEADER_START)
        if length < _OLDEST_HEADER_LENGTH or 0 < base < tables_size:
            raise FormatError("its extended header is damaged")
        check_length(data, max(tables_size, base + segments_size if length >= _HEADER.size else 0))
    decoder = Decoder(data[:tables_size])
    program = decoder.root(Program)
    if base == 0 and any(segment.size for segment in program.segments):
        raise FormatError("it has segments but no extended header that says where they start")
    attach_data(program.segments, data, base)
    program.newer_tables = tuple(sorted(decoder.newer_tables))
    program.alignments = segment_alignment_of(program.segments, base), _tensor_alignment_of(program)
    return ProgramFile(program, len(data), tables_size, base, decoder.omitted, decoder.blob_positions)


def _tensor_alignment_of(program: Program) -> int:
    """The least that explains the padding between the constants. Their sizes alone may be multiples of much more."""
    offsets, sizes = program.constant_segment.offsets, dict[int, int]()
    for tensor in program.tensors():
        if tensor.allocation_info is None and tensor.data_buffer_idx:
            sizes[tensor.data_buffer_idx] = max(sizes.get(tensor.data_buffer_idx, 0), tensor.nbytes)
    gaps = (offsets[index + 1] - offsets[index] - size for index, size in sizes.items() if index + 1 < len(offsets))
    return math.gcd(1 << min(max([0, *gaps]).bit_length(), _MOST_ALIGNMENT_BITS), *offsets)


def render(tables: Program, body: Rope, alignment: int) -> Rope:
    """The file for tables whose segments have been laid out in `body`."""
    flatbuffer = encode(tables, IDENTIFIER)
    tables_size = len(flatbuffer) + _HEADER.size
    base = align(tables_size, alignment)
    return assemble(flatbuffer, _HEADER.pack(_MAGIC, _HEADER.size, tables_size, base, len(body)), body, base)
