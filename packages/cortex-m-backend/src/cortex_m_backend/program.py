"""The payload: a C file, its constants, and what firmware must know to call it."""

import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import prod

import numpy as np

from tosa_opt import BackendError, Bytes

MAGIC, VERSION = b"CMCP", 1
ALIGNMENT = 16
_HEADER = struct.Struct("<4s5I8x")
_NOT_DESCRIBED = ("constants", "scratch_size", "tosa")


@dataclass(frozen=True)
class Port:
    """An input or an output, which lies in the scratch in row-major order. `dtype` is NumPy's name."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class CProgram:
    """One graph as C. `source` defines only `int entry(const void *constants, void *scratch)`."""

    core: str
    flags: tuple[str, ...]
    entry: str
    source: str
    constants: bytes
    scratch_size: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[str, ...]
    has_floats: bool
    needs_libm: bool
    origins: tuple[str, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The user's own functions, by the name of a file for each."""
    tosa: bytes = b""
    """The graph, with which a host can get the results without running C from a file."""

    def to_bytes(self) -> bytes:
        described = {key: value for key, value in asdict(self).items() if key not in _NOT_DESCRIBED}
        description = zlib.compress(json.dumps(described).encode(), 9)
        header = _HEADER.pack(MAGIC, VERSION, len(self.constants), self.scratch_size, len(description), len(self.tosa))
        return header + self.constants + description + self.tosa

    @staticmethod
    def read(data: Bytes) -> "CProgram":
        """Raises `BackendError` for anything but a whole payload of this version."""
        if len(data) < _HEADER.size or bytes(data[: len(MAGIC)]) != MAGIC:
            raise BackendError("This is not a payload for a Cortex-M.")
        _, version, constants_size, scratch_size, description_size, tosa_size = _HEADER.unpack_from(data)
        if version != VERSION:
            raise BackendError(f"The Cortex-M payload has version {version}, and only {VERSION} can be read.")
        end = _HEADER.size + constants_size
        if len(tosa := bytes(data[end + description_size :][:tosa_size])) != tosa_size:
            raise BackendError("The Cortex-M payload is damaged: it is cut short.")
        try:
            fields = json.loads(zlib.decompress(data[end : end + description_size]))
            for key in "inputs", "outputs":
                fields[key] = [Port(port["offset"], tuple(port["shape"]), port["dtype"]) for port in fields[key]]
            fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
            return CProgram(constants=bytes(data[_HEADER.size : end]), scratch_size=scratch_size, tosa=tosa, **fields)
        except (zlib.error, ValueError, KeyError, TypeError) as error:
            raise BackendError(f"The Cortex-M payload is damaged: {error}") from error
