"""Basic blocks and register liveness, at a cost that follows the length of the live ranges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from vm_builder.bytecode.instructions import Call, Goto, If, Instruction, Ret, operands_of
from vm_builder.bytecode.operands import VOID, Operand


@dataclass(slots=True)
class Block:
    """`successors` and `predecessors` name blocks by their first instruction."""

    pcs: range
    successors: tuple[int, ...]
    predecessors: list[int] = field(default_factory=list)
    written: set[Operand] = field(default_factory=set)


class FlowGraph:
    """The reachable part of a function whose jumps stay inside it."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        # Every block comes after one of its predecessors, so on this order a write precedes each valid read.
        self.blocks = _reachable_blocks(code)
        # For each register, the blocks that read it before writing it, each with its first such read.
        self.exposed: dict[Operand, dict[int, int]] = defaultdict(dict)
        for start, block in self.blocks.items():
            written = block.written
            for pc in block.pcs:
                instruction = code[pc]
                for operand in operands_of(instruction):
                    if operand < VOID and operand not in written:
                        self.exposed[operand].setdefault(start, pc)
                if isinstance(instruction, Call):
                    written.add(instruction.dst)

    def live_in(self, register: Operand) -> dict[int, int]:
        """The blocks at whose start the register's value is still needed, each with a read that needs it."""
        live = dict(self.exposed.get(register, ()))
        pending = list(live)
        while pending:
            start = pending.pop()
            for before in self.blocks[start].predecessors:
                if before not in live and register not in self.blocks[before].written:
                    live[before] = live[start]
                    pending.append(before)
        return live


def _reachable_blocks(code: Sequence[Instruction]) -> dict[int, Block]:
    starts = {0, len(code)}
    for pc, instruction in enumerate(code):
        if not isinstance(instruction, Call):
            starts.add(pc + 1)
            starts.update(_successors(instruction, pc))
    stops = dict(pairwise(sorted(starts)))
    blocks: dict[int, Block] = {}
    pending = [0]
    while pending:
        start = pending.pop()
        if start in stops and start not in blocks:
            last = stops[start] - 1
            blocks[start] = Block(range(start, last + 1), _successors(code[last], last))
            pending.extend(reversed(blocks[start].successors))
    for start, block in blocks.items():
        for successor in block.successors:
            if successor in blocks:
                blocks[successor].predecessors.append(start)
    return blocks


def _successors(instruction: Instruction, pc: int) -> tuple[int, ...]:
    if isinstance(instruction, Goto):
        return (pc + instruction.offset,)
    if isinstance(instruction, If):
        return (pc + 1, pc + instruction.offset)
    return () if isinstance(instruction, Ret) else (pc + 1,)
