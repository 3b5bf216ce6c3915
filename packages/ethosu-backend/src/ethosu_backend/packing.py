"""Writes the payload of an Ethos-U delegate: a run of named blocks. ethosu-sim reads it, as the runtime does."""

import struct
from collections.abc import Collection, Mapping, Sequence

from ethosu_sim import Port

DELEGATE = "EthosUBackend"
"""The name under which ExecuTorch's runtime knows the delegate."""

_HEADER = struct.Struct("<16sIB11x")
_COUNT = struct.Struct("<I")
_PORT = struct.Struct("<9I")
_ALIGNMENT = 16


def pack_blocks(blocks: Mapping[str, bytes], keys: Collection[str] = ()) -> bytes:
    """Joins the blocks into a payload. The data of those in `keys` is a key of the program's named data."""
    return b"".join(
        part
        for name, data in blocks.items()
        for part in (_HEADER.pack(name.encode(), len(data), name in keys), data, bytes(-len(data) % _ALIGNMENT))
    )


def pack_ports(ports: Sequence[Port]) -> bytes:
    # A tensor to which Vela gave no address has an unsigned -1, which the mask brings down to 32 bits.
    rows = (_PORT.pack(*port.shape, port.element_size, port.offset & 0xFFFFFFFF, port.region) for port in ports)
    return _COUNT.pack(len(ports)) + b"".join(rows)
