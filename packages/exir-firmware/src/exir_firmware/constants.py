"""Read-only data as one C array."""

import hashlib
import zlib

from exir_firmware.c_text import byte_lines
from exir_firmware.cache_lines import CACHE_LINE


class Constants:
    """A C array of pieces of data. Each is stored once, and starts a cache line."""

    def __init__(self, array: str) -> None:
        self.array, self.data = array, bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, piece: bytes | bytearray | memoryview) -> str:
        """Stores the piece, and gives its address in C."""
        key = hashlib.sha256(piece).digest()
        if key not in self._offsets:
            self._offsets[key] = len(self.data)
            self.data += piece
            self.data += bytes(-len(self.data) % CACHE_LINE)
        return f"({self.array} + {self._offsets[key]})"

    @property
    def size(self) -> int:
        """The array's length. It is never 0, since C has no empty array."""
        return max(len(self.data), CACHE_LINE)

    @property
    def checksum(self) -> int:
        return zlib.adler32(self.data or bytes(CACHE_LINE))

    @property
    def initializer(self) -> str:
        return "\n".join(byte_lines(memoryview(self.data or b"\0")))
