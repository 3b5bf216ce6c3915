"""How a kernel's work is cut up. This changes no result, unless the NPU is asked for what it cannot do."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Buffers:
    """How a U55 or U65 divides its RAM for one kernel, in banks of 1 KiB."""

    second_input_start: int | None
    """None unless IFM2 is read from memory."""
    inputs_end: int
    accumulators_start: int


@dataclass(frozen=True, slots=True)
class Blocks:
    """A kernel makes its output one block at a time: through the channels first, then the columns, then the rows."""

    shape: tuple[int, int, int]
    dependency: int
    """BLOCKDEP: how many jobs of the kernel before may be unfinished when this one starts."""
    buffers: Buffers | None = None
