"""The unit of plain firmware's RAM."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes of RAM. Buffers are numbered in the order in which the program first uses them."""

    number: int
    size: int
    is_scratch: bool = False
    port: "tuple[Buffer, int] | None" = None
    """For a delegate's input or output: its scratch, and the offset at which the NPU expects it."""

    @property
    def name(self) -> str:
        """The C name of its address."""
        return f"{'SCRATCH' if self.is_scratch else 'PORT' if self.port else 'TENSOR'}{self.number}"
