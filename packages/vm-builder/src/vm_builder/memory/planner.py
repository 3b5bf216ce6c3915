"""Deciding how long each tensor lives, and where."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from vm_builder.bytecode import names
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.flow import FlowGraph
from vm_builder.bytecode.instructions import Call, Function, Ret, registers_read
from vm_builder.bytecode.operands import Operand
from vm_builder.errors import UsageError
from vm_builder.memory.packing import Request, pack, peak
from vm_builder.memory.storage import calls, declarations, shared_with


@dataclass(frozen=True)
class MemoryPlan:
    """`offsets` maps each instruction that declares an input, a tensor or a state to its place in the arena.

    `lower_bound` is the most bytes that are live at once. The states take the first `state_size` bytes.
    """

    offsets: Mapping[int, int]
    arena_size: int
    lower_bound: int
    state_size: int = 0


def plan_memory(
    executable: Executable, name: str = "forward", alignment: int = 16, *, input_room: int | None = None
) -> MemoryPlan:
    """Places the typed tensors of one function in one arena. Views and moves share their source's storage.

    With `input_room`, that many bytes after the states hold the inputs and no output.
    """
    if alignment < 1:
        raise UsageError(f"the alignment must be positive, not {alignment}")
    function = executable.function(name)
    firsts, lasts = _live_ranges(executable, function)
    kept = () if input_room is None else _returned(executable, function)
    offsets, requests = {}, {}
    state_bytes = input_bytes = 0
    for pc, (builtin, register, tensor_type) in declarations(executable, function).items():
        size = _aligned(tensor_type.nbytes, alignment)
        first, last = min(pc, firsts.get(register, pc)), max(pc, lasts.get(register, pc))
        if builtin == names.STATE:
            offsets[pc] = state_bytes
            state_bytes += size
        elif builtin == names.INPUT:
            if register in kept:
                raise UsageError(f"{function.locate(pc)}: this input may be returned as it is; return a clone")
            # The runtime copies all inputs in before the first instruction, the unused ones too.
            requests[pc] = Request(size, 0, last) if input_room is None else Request(size, 0, last, input_bytes, True)
            input_bytes += size
        else:
            requests[pc] = Request(size, first, last, _aligned(input_room or 0, alignment) if register in kept else 0)
    if input_room is not None and input_bytes > _aligned(input_room, alignment):
        raise UsageError(f"the inputs of {name!r} need {input_bytes} bytes, but their room has {input_room}")
    blocks = list(requests.values())
    placed = pack(blocks)
    offsets.update((pc, state_bytes + offset) for pc, offset in zip(requests, placed, strict=True))
    height = max((offset + block.size for offset, block in zip(placed, blocks, strict=True)), default=0)
    return MemoryPlan(offsets, state_bytes + height, state_bytes + peak(blocks), state_bytes)


def input_size(executable: Executable, function: Function, alignment: int) -> int:
    declared = declarations(executable, function).values()
    return sum(_aligned(each.type.nbytes, alignment) for each in declared if each.builtin == names.INPUT)


def _aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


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
    sources = _sources(executable, function)
    return _spread(firsts, sources, latest=False), _spread(lasts, sources, latest=True)


def _returned(executable: Executable, function: Function) -> Collection[Operand]:
    """The registers whose storage a result may share."""
    results: dict[Operand, int] = {each.result: 0 for each in function.code if isinstance(each, Ret)}
    return _spread(results, _sources(executable, function), latest=True).keys()


def _sources(executable: Executable, function: Function) -> dict[Operand, list[Operand]]:
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    for _, name, call in calls(executable, function):
        sources[call.dst] += shared_with(name, call)
    return sources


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
