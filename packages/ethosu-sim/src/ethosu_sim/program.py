"""A command stream, translated into operations one straight run of commands at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ethosu_sim.batching import batched
from ethosu_sim.decoding import KERNELS, decode
from ethosu_sim.errors import DamagedPayloadError, SimulatorError, UnsettledError
from ethosu_sim.memory import check_bounds
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.stream.registers import Issue, Values, initial_values, issues
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.kernel import Kernel

_BRANCH_BYTES = 8


@dataclass(frozen=True)
class Wait:
    """A command that waits until at most so many DMAs, or kernels, are still running."""

    for_dmas: bool
    most: int


@dataclass
class Block:
    """The operations up to a STOP or a BRANCH, which is `last`."""

    last: Issue
    steps: list[tuple[Issue, Kernel | Dma | Wait]]
    ends: dict[int, int]
    """How far into each region they reach."""


@dataclass
class Program:
    """A command stream as blocks of operations.

    What an operation does depends on registers that were set before a branch, so blocks are translated on demand.
    """

    stream: CommandStream
    sizes: Mapping[int, int]
    _blocks: dict[tuple[int, Values], Block] = field(default_factory=dict)

    def first(self) -> Block:
        return self._block(0, initial_values(self.stream.npu))

    def after(self, block: Block, is_taken: bool) -> Block:
        """For one that ends in a branch."""
        branch = block.last
        return self._block(branch.parameter("target") if is_taken else branch.offset + _BRANCH_BYTES, branch.registers)

    def reachable(self) -> Iterator[Block]:
        """Each block once, with the registers of the first way that leads to it."""
        blocks, seen = [self.first()], set[int]()
        for block in blocks:
            yield block
            if block.last.name == "BRANCH" and block.last.offset not in seen:
                seen.add(block.last.offset)
                blocks += [
                    self.after(block, is_taken) for is_taken in (True, False)[: 1 + block.last.parameter("when")]
                ]

    def _block(self, offset: int, registers: Values) -> Block:
        if (offset, registers) not in self._blocks:
            self._blocks[offset, registers] = self._translate(offset, registers)
        return self._blocks[offset, registers]

    def _translate(self, offset: int, registers: Values) -> Block:
        if offset % 4:
            raise DamagedPayloadError(f"a branch leads into the middle of a word, at {offset:#x}")
        steps: list[tuple[Issue, Kernel | Dma | Wait]] = []
        ends: dict[int, int] = {}
        for issue, run in batched(issues(self.stream, offset, registers)):
            if issue.name in ("DMA_WAIT", "KERNEL_WAIT"):
                steps.append((issue, Wait(issue.name == "DMA_WAIT", issue.parameter())))
            elif issue.name in (*KERNELS, "DMA_START"):
                with located(str(issue)):
                    operation = run or decode(issue)
                    self._admit(operation, ends)
                steps.append((issue, operation))
        return Block(issue, steps, ends)

    def _admit(self, operation: Kernel | Dma, ends: dict[int, int]) -> None:
        """Nothing is allocated for an operation until its extents are known to fit the memory."""
        reads, writes = operation.reads, operation.writes
        if isinstance(operation, Kernel) and operation.table:
            reads.append(operation.table.span)
        for spans, writing in (reads, False), (writes, True):
            for span in spans:
                check_bounds(span, self.sizes, writing)
                ends[span.region] = max(ends.get(span.region, 0), span.high)
        if not all(span.is_one_to_one for span in writes):
            raise UnsettledError("it writes several results to one address")


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except SimulatorError as error:
        raise type(error)(f"{where}: {error}") from None
