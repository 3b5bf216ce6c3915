"""All that one run changes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from ethosu_sim.arrays import Array
from ethosu_sim.memory import Memory, Span

T = TypeVar("T")


@dataclass
class State:
    """The memory, buffers and flags of the NPU during one run."""

    memory: Memory
    decoded: dict[Hashable, object]
    """Weights and scales by their format and bytes. Runs share it, since decoding takes longer than computing."""
    chain: dict[int, Array] = field(default_factory=dict)
    """The U85's buffers between chained operations. Hardware passes one block at a time through them."""
    accumulators: Array | None = None
    condition: bool | None = None
    """Whether the last kernel's result was not zero, if that was a single value. Branches test it."""

    def decode(self, form: Hashable, spans: Sequence[Span], decoder: Callable[[Sequence[bytes]], T]) -> T:
        streams = tuple(self.memory[span].tobytes() for span in spans)
        if (known := self.decoded.get((form, streams))) is None:
            known = self.decoded[form, streams] = decoder(streams)
        return cast(T, known)
