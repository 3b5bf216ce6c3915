"""The payload of ExecuTorch's `EthosUBackend` delegate: a run of named blocks."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ethosu_sim.errors import DamagedPayloadError, SimulatorError

Bytes: TypeAlias = bytes | bytearray | memoryview

_HEADER = struct.Struct("<16sIB11x")  # name, length, and whether the data is a key of the program's named data
_PORT = struct.Struct("<9I")
_ALIGNMENT = 16
_BLOCKS = ("vela_bin_stream", "cmd_data", "weight_data", "scratch_size", "inputs", "outputs", "vela_end_stream")


@dataclass(frozen=True)
class Port:
    """Where the runtime puts an input, or finds an output. It has no sign, and always six extents."""

    shape: tuple[int, ...]
    element_size: int
    offset: int
    region: int

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.element_size


@dataclass(frozen=True)
class Payload:
    """A command stream with its weights, its scratch size and its ports.

    `commands` starts with the driver's header. The weights are region 0, and the scratch is region 1.
    """

    commands: Bytes
    weights: Bytes
    scratch_size: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @classmethod
    def read(cls, data: Bytes, named_data: Mapping[str, Bytes] | None = None) -> Payload:
        """Shares `data`. `named_data` is the program's, for a payload that keeps blocks there."""
        blocks = dict(read_blocks(data, named_data or {}))
        if missing := [name for name in _BLOCKS if name not in blocks]:
            raise DamagedPayloadError(f"the payload lacks the blocks {', '.join(missing)}")
        if unknown := [name for name in blocks if name not in _BLOCKS]:
            raise DamagedPayloadError(f"the payload has the unknown block {unknown[0]!r}")
        scratch_size = int.from_bytes(blocks["scratch_size"][:4], "little")
        ports = read_ports(blocks["inputs"]), read_ports(blocks["outputs"])
        return cls(blocks["cmd_data"], blocks["weight_data"], scratch_size, *ports)


def read_blocks(data: Bytes, named_data: Mapping[str, Bytes] | None = None) -> list[tuple[str, memoryview]]:
    """Each block's name and data, in order. Without `named_data`, a block that is kept there shows its key."""
    blocks = []
    rest = memoryview(data).cast("B")
    while len(rest) >= _HEADER.size:
        name, size, is_key = _HEADER.unpack_from(rest)
        if size > len(rest) - _HEADER.size:
            break
        block = rest[_HEADER.size : _HEADER.size + size]
        block = _named(block, named_data) if is_key and named_data is not None else block
        blocks.append((name.rstrip(b"\0").decode(errors="replace"), block))
        rest = rest[_HEADER.size + size + -size % _ALIGNMENT :]
    if rest:
        raise DamagedPayloadError("the payload ends in the middle of a block")
    return blocks


def _named(block: memoryview, named_data: Mapping[str, Bytes]) -> memoryview:
    key = bytes(block[:100]).decode(errors="replace")
    if key not in named_data:
        raise SimulatorError(f"the payload keeps a block in the named data {key!r}, which was not given")
    return memoryview(named_data[key])


def read_ports(block: Bytes) -> tuple[Port, ...]:
    """The entries of an `inputs` or `outputs` block."""
    if len(block) != 4 + int.from_bytes(block[:4], "little") * _PORT.size:
        raise DamagedPayloadError("the payload has a damaged list of inputs or outputs")
    ports = tuple(Port(row[:6], *row[6:]) for row in _PORT.iter_unpack(block[4:]))
    if any(port.element_size not in (1, 2, 4, 8) or not port.size for port in ports):
        raise DamagedPayloadError("the payload has an input or output of an impossible size")
    return ports
