"""Deciding how long each tensor lives, and where."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from vm_builder.bytecode import names
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.flow import FlowGraph
from vm_builder.bytecode.instructions import Call, Function, registers_read
from vm_builder.bytecode.operands import Operand
from vm_builder.errors import UsageError
from vm_builder.memory.packing import Request, pack, peak
from vm_builder.memory.storage import calls, declarations, shared_with


@dataclass(frozen=True)
class MemoryPlan:
    """`offsets` maps each instruction that declares an input, a tensor or a state to its place in the arena.

    `lower_bound` is the most bytes that are live at once.
    """

    offsets: Mapping[int, int]
    arena_size: int
    lower_bound: int


def plan_memory(executable: Executable, name: str = "forward", alignment: int = 16) -> MemoryPlan:
    """Places the typed tensors of one function in one arena. Views and moves share their source's storage."""
    if alignment < 1:
        raise UsageError(f"the alignment must be positive, not {alignment}")
    function = executable.function(name)
    firsts, lasts = _live_ranges(executable, function)
    offsets, requests = {}, {}
    state_bytes = 0
    for pc, (builtin, register, tensor_type) in declarations(executable, function).items():
        size = -(-tensor_type.nbytes // alignment) * alignment
        first, last = min(pc, firsts.get(register, pc)), max(pc, lasts.get(register, pc))
        if builtin == names.STATE:
            offsets[pc] = state_bytes
            state_bytes += size
        elif builtin == names.INPUT:
            # The runtime copies all inputs in before the first instruction, the unused ones too.
            requests[pc] = Request(size, 0, last)
        else:
            requests[pc] = Request(size, first, last)
    blocks = list(requests.values())
    placed = pack(blocks)
    offsets.update((pc, state_bytes + offset) for pc, offset in zip(requests, placed, strict=True))
    height = max((offset + block.size for offset, block in zip(placed, blocks, strict=True)), default=0)
    return MemoryPlan(offsets, state_bytes + height, state_bytes + peak(blocks))


def _live_ranges(executable: Executable, function: Function) -> tuple[dict[Operand, int], dict[Operand, int]]:
    """The first and last instruction at which anything that a register ever holds may be needed."""
    firsts: dict[Operand, int] = {}
    lasts: dict[Operand, int] = {}
    for pc, instruction in enumerate(function.code):
        written = [instruction.dst] if isinstance(instruction, Call) else []
        for register in (*registers_read(instruction), *written):
            firsts.setdefault(register, pc)
            lasts[register] = pc
    flow = FlowGraph(function.code)
    for register in flow.exposed:
        for start in flow.live_in(register):
            firsts[register] = min(firsts[register], start)
            for before in flow.blocks[start].predecessors:
                lasts[register] = max(lasts[register], flow.blocks[before].pcs[-1])
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    for _, name, call in calls(executable, function):
        sources[call.dst] += shared_with(name, call)
    return _spread(firsts, sources, latest=False), _spread(lasts, sources, latest=True)


def _spread(bounds: dict[Operand, int], sources: Mapping[Operand, list[Operand]], latest: bool) -> dict[Operand, int]:
    """Gives each register the most extreme bound among those that share its storage, visiting each once."""
    spread: dict[Operand, int] = {}
    for origin in sorted(bounds, key=bounds.__getitem__, reverse=latest):
        pending = [origin]
        while pending:
            register = pending.pop()
            if register not in spread:
                spread[register] = bounds[origin]
                pending += sources.get(register, ())
    return spread
