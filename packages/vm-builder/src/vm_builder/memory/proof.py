"""Proving a memory plan without the planner's notion of liveness.

The proof runs the function forward over every path, keeping the registers whose bytes are intact. A new tensor
spoils each register that may refer to bytes it covers. The plan is right if no spoiled register is ever read.
"""

import heapq
from collections import defaultdict
from itertools import pairwise
from typing import TypeAlias

from vm_builder.bytecode import names
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.flow import FlowGraph
from vm_builder.bytecode.instructions import Call, registers_read
from vm_builder.bytecode.operands import Operand
from vm_builder.errors import PlanError
from vm_builder.memory.planner import MemoryPlan
from vm_builder.memory.storage import calls, declarations, shared_with

# A range of bytes, and the instruction that made a tensor there.
Extent: TypeAlias = tuple[int, int, int]
Intact: TypeAlias = dict[Operand, frozenset[Extent]]


def check_plan(executable: Executable, plan: MemoryPlan, name: str = "forward") -> None:
    """Raises PlanError unless no two live tensors of the function overlap, on any path."""
    _Proof(executable, plan, name).run()


class _Proof:
    def __init__(self, executable: Executable, plan: MemoryPlan, name: str) -> None:
        self.function = function = executable.function(name)
        self.extents = _extents(executable, plan, name)
        self.sources: dict[int, list[Operand]] = {}
        self.spoiled_by: dict[Operand, tuple[int, int]] = {}
        sharers = defaultdict(list)
        pending: list[Operand] = []
        for pc, callee, call in calls(executable, function):
            # A view is one object in the runtime, so making it again redirects whatever still holds the earlier one.
            if callee == names.RESHAPE:
                self.extents[pc] = (-pc - 1, -pc, pc)
            if pc in self.extents:
                pending.append(call.dst)
            self.sources[pc] = shared_with(callee, call)
            for source in self.sources[pc]:
                sharers[source].append(call.dst)
        # Only registers that can refer to planned bytes are followed.
        self.followed: set[Operand] = set()
        while pending:
            register = pending.pop()
            self.followed.add(register)
            pending += sharers.pop(register, ())

    def run(self) -> None:
        blocks = FlowGraph(self.function.code).blocks
        entries: dict[int, Intact] = {
            0: {each: frozenset() for each in self.followed if each < self.function.num_inputs}
        }
        pending = [0]
        while pending:
            start = heapq.heappop(pending)
            intact = entries[start].copy()
            for pc in blocks[start].pcs:
                self._step(pc, intact)
            for successor in blocks[start].successors:
                known = entries.get(successor)
                merged = intact if known is None else {key: known[key] | intact[key] for key in known if key in intact}
                if merged != known:
                    entries[successor] = merged
                    if successor not in pending:
                        heapq.heappush(pending, successor)

    def _step(self, pc: int, intact: Intact) -> None:
        instruction = self.function.code[pc]
        for register in registers_read(instruction):
            if register in self.followed and register not in intact:
                raise self._failure(pc, register)
        if not isinstance(instruction, Call) or instruction.dst not in self.followed:
            return
        held = frozenset[Extent]().union(*(intact.get(source, ()) for source in self.sources[pc]))
        if pc in self.extents:
            low, high, _ = extent = self.extents[pc]
            covered = [(key, made) for key, each in intact.items() for a, b, made in each if a < high and low < b]
            for register, made in covered:
                intact.pop(register, None)
                self.spoiled_by[register] = (made, pc)
            held |= {extent}
        intact[instruction.dst] = held

    def _failure(self, pc: int, register: Operand) -> PlanError:
        made, spoiled = self.spoiled_by[register]
        cause = f"the one made at instruction {spoiled} has overwritten it"
        if made == spoiled:
            cause = "a loop has made it anew in the same place; copy a carried value into a tensor made before the loop"
        return PlanError(f"{self.function.locate(pc)} reads the tensor made at instruction {made}, but {cause}")


def _extents(executable: Executable, plan: MemoryPlan, name: str) -> dict[int, Extent]:
    """Checks what holds on every path alike, and returns the extents that are left to follow."""
    function = executable.function(name)
    groups: dict[str, list[Extent]] = defaultdict(list)
    for pc, (builtin, _, tensor_type) in declarations(executable, function).items():
        low = plan.offsets.get(pc, -1)
        if not 0 <= low <= plan.arena_size - tensor_type.nbytes or low % tensor_type.dtype.itemsize:
            raise PlanError(f"{function.locate(pc)}: the tensor has no aligned place inside the arena")
        if tensor_type.nbytes:
            groups[builtin].append((low, low + tensor_type.nbytes, pc))
    states, inputs, others = groups[names.STATE], groups[names.INPUT], groups[names.ALLOC]
    # Inputs all arrive before the first instruction, and nothing may ever cover a state.
    clashes = [(a[2], b[2]) for a, b in pairwise(sorted(states + inputs)) if b[0] < a[1]]
    top = max((high for _, high, _ in states), default=0)
    clashes += [(a[2], b[2]) for b in others if b[0] < top for a in states if a[0] < b[1] and b[0] < a[1]]
    if clashes:
        raise PlanError("function {!r}: the tensors of instructions {} and {} overlap".format(name, *clashes[0]))
    return {extent[2]: extent for extent in inputs + others}
