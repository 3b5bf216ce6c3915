"""All that one run changes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from ethosu_sim.arrays import Array
from ethosu_sim.memory import Memory, Span

T = TypeVar("T")


@dataclass
class _Decoded:
    value: object


class DecodedStreams:
    """Weights and scales by their format and bytes. Runs share them, since decoding takes longer than computing.

    Each is kept only while it is the latest of some operation, so weights that differ in each run do not pile up.
    """

    def __init__(self) -> None:
        self._by_bytes = WeakValueDictionary[Hashable, _Decoded]()
        self._latest: dict[Hashable, _Decoded] = {}

    def get(
        self, reader: Hashable, form: Hashable, streams: tuple[bytes, ...], decoder: Callable[[Sequence[bytes]], T]
    ) -> T:
        if (known := self._by_bytes.get((form, streams))) is None:
            known = self._by_bytes[form, streams] = _Decoded(decoder(streams))
        self._latest[reader] = known
        return cast(T, known.value)


@dataclass
class State:
    """The memory, buffers and flags of the NPU during one run."""

    memory: Memory
    decoded: DecodedStreams
    chain: dict[int, Array] = field(default_factory=dict)
    """The U85's buffers between chained operations. Hardware passes one block at a time through them."""
    accumulators: Array | None = None
    condition: bool | None = None
    """Whether the last kernel's result was not zero, if that was a single value. Branches test it."""

    def decode(
        self, reader: Hashable, form: Hashable, spans: Sequence[Span], decoder: Callable[[Sequence[bytes]], T]
    ) -> T:
        """What the streams in `spans` now hold. `reader` is the part of an operation that asks."""
        return self.decoded.get(reader, form, tuple(self.memory[span].tobytes() for span in spans), decoder)
