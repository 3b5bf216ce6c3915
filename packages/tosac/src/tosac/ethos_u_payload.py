"""The payload of an Ethos-U delegate: a run of named blocks, as ExecuTorch's runtime reads it."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tosac.errors import TosacError

_HEADER = struct.Struct("<16sI12x")
_COUNT = struct.Struct("<I")
_PORT = struct.Struct("<9I")
_ALIGNMENT = 16


@dataclass(frozen=True)
class NpuPort:
    """Where the NPU expects an input or leaves an output."""

    shape: tuple[int, ...]  # always six extents
    element_size: int
    offset: int
    region: int


def pack_blocks(blocks: Mapping[str, bytes]) -> bytes:
    return b"".join(
        part
        for name, data in blocks.items()
        for part in (_HEADER.pack(name.encode(), len(data)), data, bytes(-len(data) % _ALIGNMENT))
    )


def read_blocks(payload: bytes | memoryview) -> list[tuple[str, memoryview]]:
    blocks = []
    rest = memoryview(payload)
    while len(rest) >= _HEADER.size:
        name, size = _HEADER.unpack_from(rest)
        if size > len(rest) - _HEADER.size:
            break
        blocks.append((name.rstrip(b"\0").decode(errors="replace"), rest[_HEADER.size : _HEADER.size + size]))
        rest = rest[_HEADER.size + size + -size % _ALIGNMENT :]
    if rest:
        raise TosacError("The Ethos-U payload ends in the middle of a block. Compile the model again.")
    return blocks


def pack_ports(ports: Sequence[NpuPort]) -> bytes:
    # A tensor to which Vela gave no address has an unsigned -1, which the mask brings down to 32 bits.
    rows = (_PORT.pack(*port.shape, port.element_size, port.offset & 0xFFFFFFFF, port.region) for port in ports)
    return _COUNT.pack(len(ports)) + b"".join(rows)


def read_ports(block: bytes | memoryview) -> list[NpuPort]:
    """The entries of an `inputs` or `outputs` block."""
    if len(block) != _COUNT.size + int.from_bytes(block[: _COUNT.size], "little") * _PORT.size:
        raise TosacError("The Ethos-U payload has a damaged list of inputs or outputs. Compile the model again.")
    return [NpuPort(row[:6], *row[6:]) for row in _PORT.iter_unpack(block[_COUNT.size :])]
