"""The U85's fast weight format: a fixed number of bits for each weight."""

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.errors import DamagedPayloadError
from ethosu_sim.weights.standard import unfold

_HEADER_BYTES = 32


def decode_fast(stream: bytes, count: int) -> Array:
    """The first `count` weights. The rest pads the stream."""
    header, body = int.from_bytes(stream[:_HEADER_BYTES], "little"), np.frombuffer(stream[_HEADER_BYTES:], np.uint8)
    bits = 8 if header & 1 else 2 if header & 2 else 4
    if len(body) * 8 < count * bits:
        raise DamagedPayloadError(f"a weight stream has {len(body) * 8 // bits} weights, but the kernel takes {count}")
    if bits == 8:
        offset = np.uint8(header >> 104 & 0xFF).view(np.int8)
        return body[:count].view(np.int8).astype(np.int16) - offset
    palette = unfold(np.array([header >> 112 + 9 * entry & 0x1FF for entry in range(16)]))
    by_byte: Array = palette[np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1]
    return by_byte.take(body, axis=0).ravel()[:count]
