"""Stores once what several Ethos-U payloads have in common: encoded weights, tables and other constants."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ethosu_backend.packing import DELEGATE, pack_blocks
from ethosu_sim import Relocation, SimulatorError, read_blocks
from tosa_opt import Payload, SharedConstants

_ALIGNMENT = 16
# A payload that holds its own weights is easier to take out of the file, so a small gain is left alone.
_LEAST_GAIN, _LEAST_SHARE = 32 * 1024, 1 / 20


def pool_weights(payloads: Sequence[Payload]) -> SharedConstants:
    """Moves the payloads' constants into named data. They stay as they are if too little would be gained."""
    found: dict[bytes, tuple[dict[str, memoryview], Relocation]] = {}
    for data in dict.fromkeys(payload.data for payload in payloads if payload.backend == DELEGATE):
        blocks = dict(read_blocks(data))
        with suppress(SimulatorError):  # such a payload keeps its own weights
            found[data] = blocks, Relocation(blocks["cmd_data"], blocks["weight_data"])
    places: dict[bytes, int] = {}
    pool = bytearray()

    def place(piece: memoryview) -> int:
        digest = hashlib.sha256(piece).digest()
        if digest not in places:
            places[digest] = len(pool)
            pool.extend(bytes(piece) + bytes(-len(piece) % _ALIGNMENT))
        return places[digest]

    starts = {
        data: {piece: place(blocks["weight_data"][piece.start : piece.stop]) for piece in relocation.pieces}
        for data, (blocks, relocation) in found.items()
    }
    apart = sum(len(blocks["weight_data"]) for blocks, _ in found.values())
    if apart - len(pool) < max(_LEAST_GAIN, apart * _LEAST_SHARE):
        return SharedConstants(list(payloads), {})
    key, moved = hashlib.sha256(pool).hexdigest(), dict[bytes, bytes]()
    for data, (blocks, relocation) in found.items():
        changed = {"cmd_data": relocation.moved(starts[data].__getitem__, pool), "weight_data": key.encode()}
        moved[data] = pack_blocks(
            {name: changed.get(name) or bytes(old) for name, old in blocks.items()}, ["weight_data"]
        )
    pooled = [replace(each, data=moved.get(each.data, each.data)) for each in payloads]
    return SharedConstants(pooled, {key: bytes(pool)})
