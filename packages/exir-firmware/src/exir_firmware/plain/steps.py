"""A method as steps of C, each with the buffers that it reads and writes."""

from dataclasses import dataclass, field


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
        """In C, its address."""
        return f"{'SCRATCH' if self.is_scratch else 'PORT' if self.port else 'TENSOR'}{self.number}"


@dataclass(frozen=True)
class Step:
    """Statements of C. They overwrite the `writes` whole; a buffer that they write in part is among the `reads`."""

    code: list[str]
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    jump: int | None = None
    """The instruction at which it may go on, instead of the next step."""
    scratch: Buffer | None = None
    """That of a delegate call, which may overwrite all of it, the inputs included."""
    is_copy: bool = False
    """Whether it copies one buffer to another, which may overlap it."""


@dataclass
class Body:
    """The steps of one method, and the buffers of its ports."""

    steps: list[Step]
    starts: list[int]
    """For each instruction, and for the end, the number of its first step."""
    inputs: list[Buffer]
    outputs: list[Buffer]
    """Without those that are constants."""
