"""What `.pte` and `.ptd` files share: a flatbuffer with a header spliced in at byte 8, and then aligned segments."""

import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from exir_schema.errors import ExirError, FormatError
from exir_schema.program import DataSegment
from exir_schema.wire import Blob

HEADER_START = 8
TENSOR_ALIGNMENT = 16
SEGMENT_ALIGNMENT = 128

_LARGEST_FOUND = 2**16
_SAMPLE_BYTES = 256


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def check_alignment(alignment: int) -> None:
    if not TENSOR_ALIGNMENT <= alignment <= 2**24 or alignment.bit_count() != 1:
        raise ExirError(f"an alignment must be a power of two from {TENSOR_ALIGNMENT} to 2**24, not {alignment}")


def alignment_to_keep(given: int | None, default: int, *found: int) -> int:
    alignment = max([default, *found]) if given is None else given
    check_alignment(alignment)
    return alignment


def segment_alignment_of(segments: Sequence[DataSegment], base: int) -> int:
    """The largest that the file keeps. If that is by chance, it costs a little padding for each segment."""
    starts = [base + each.offset for each in segments if each.size]
    return math.gcd(*starts, _LARGEST_FOUND) if starts else 1


@dataclass
class Rope:
    """Bytes to be written in order, held as views so that they are never copied."""

    pieces: list[Blob] = field(default_factory=list)
    size: int = 0

    def append(self, data: "Blob | Rope", alignment: int = 1) -> int:
        """Pads to the alignment, adds the data, and returns its offset."""
        start = align(self.size, alignment)
        if start > self.size:
            self.pieces.append(bytes(start - self.size))
        self.pieces += data.pieces if isinstance(data, Rope) else [data]
        self.size = start + len(data)
        return start

    def __len__(self) -> int:
        return self.size


class Pool:
    """Numbers distinct blobs in order of arrival. A blob is hashed in full only if another has its size and ends."""

    def __init__(self) -> None:
        self.blobs: list[memoryview] = []
        self._by_sample: dict[tuple[int, bytes], int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._hashed: set[int] = set()

    def add(self, blob: memoryview) -> int:
        index = len(self.blobs)
        sample = _digest(blob[:_SAMPLE_BYTES]) + _digest(blob[-_SAMPLE_BYTES:])
        first = self._by_sample.setdefault((len(blob), sample), index)
        if first != index:
            if first not in self._hashed:
                self._hashed.add(first)
                self._by_digest[_digest(self.blobs[first])] = first
            index = self._by_digest.setdefault(_digest(blob), index)
        if index == len(self.blobs):
            self.blobs.append(blob)
        return index


def _digest(blob: memoryview) -> bytes:
    return hashlib.sha256(blob).digest()


def lay_out(contents: Sequence[Blob | Rope], alignment: int) -> tuple[list[DataSegment], Rope]:
    """The segment table for the contents, and their bytes from the segment base on."""
    body = Rope()
    return [DataSegment(body.append(content, alignment), len(content)) for content in contents], body


def assemble(flatbuffer: bytearray, header: bytes, body: Rope, base: int) -> Rope:
    """The whole file. The header's length must be a multiple of 8, to keep the tables aligned."""
    view = memoryview(flatbuffer)
    (root,) = struct.unpack_from("<I", view)
    file = Rope()
    for piece in (struct.pack("<I", root + len(header)), view[4:HEADER_START], header, view[HEADER_START:]):
        file.append(piece)
    file.append(bytes(base - file.size))
    file.append(body)
    return file


def check_identifier(data: memoryview, identifier: bytes) -> None:
    if len(data) < HEADER_START:
        raise FormatError(f"it has only {len(data)} bytes")
    if data[4:HEADER_START] != identifier:
        raise FormatError(f"its identifier is {bytes(data[4:HEADER_START])!r}, not {identifier!r}")


def check_length(data: memoryview, expected: int) -> None:
    if expected > len(data):
        raise FormatError(f"it is cut short: it has {len(data)} bytes of {expected}")


def attach_data(segments: Sequence[DataSegment], data: memoryview, base: int) -> None:
    """Points each segment at its bytes in the file."""
    for segment in segments:
        if segment.size:
            start = base + segment.offset
            check_length(data, start + segment.size)
            segment.data = data[start : start + segment.size]
