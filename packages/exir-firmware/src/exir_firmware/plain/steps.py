"""A method as steps of C, each with the buffers that it reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.kernels import Kernel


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
    kernels: Sequence[Kernel] = ()
    """Those that follow its `code`."""


@dataclass
class Body:
    """The steps of one method, and the buffers of its ports."""

    steps: list[Step]
    starts: list[int]
    """For each instruction, and for the end, the number of its first step."""
    inputs: list[Buffer]
    outputs: list[Buffer]
    """Without those that are constants."""
