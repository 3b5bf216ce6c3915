"""Where and when the tensors of an ExecuTorch program occupy its arenas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import exir_schema as et
from vm_builder.bytecode import names
from vm_builder.executorch.effects import Effects, verified

Kind: TypeAlias = Literal["input", "output", "state", "temporary"]


@dataclass
class PlannedTensor:
    """`value` indexes the method's values. `first` and `last` are instructions, both included."""

    value: int
    arena: int
    offset: int
    size: int
    first: int
    last: int
    kind: Kind


def planned_tensors(program: et.Program, method: str = "forward") -> list[PlannedTensor]:
    """The tensors that the method uses in its arenas, in order of first use, with views folded into their sources.

    A program does not record views, nor which arguments a delegate writes. A tensor that is first seen as an
    argument, in the very place of an intact one, is taken for a view of it, unless it is a delegate's last argument.
    """
    with verified(program):
        plan = program.method(method)
    return _Occupancy(plan).tensors()


class _Occupancy:
    def __init__(self, plan: et.ExecutionPlan) -> None:
        self.plan = plan
        self.effects = Effects(plan)
        self.end = max(sum(len(chain.instructions) for chain in plan.chains) - 1, 0)
        self.found: list[PlannedTensor] = []
        self.holders: dict[int, list[PlannedTensor]] = {}
        self.intact: dict[tuple[int, int, int], PlannedTensor] = {}

    def tensors(self) -> list[PlannedTensor]:
        for index, value in enumerate(self.effects.values):
            if isinstance(value, et.Tensor) and (value.has_data or self._is_named_state(index, value)):
                self._touch([index], 0, "state", makes=True)
        self._touch(self.plan.inputs, 0, "input", makes=True)
        for tensor in self.found:
            tensor.last = -1
        loops: dict[int, int] = {}
        start = 0
        for chain in self.plan.chains:
            for pc, instruction in enumerate(chain.instructions, start):
                call = instruction.instr_args
                self._visit(call, pc)
                if isinstance(call, et.JumpFalseCall) and start + call.destination_instruction <= pc:
                    loops[start + call.destination_instruction] = pc
            start += len(chain.instructions)
        for tensor in self._touch(self.plan.outputs, self.end, "state"):
            tensor.kind = "output" if tensor.kind == "temporary" else tensor.kind
        spans = sorted(loops.items())
        for tensor in self.found:
            if tensor.kind == "state":
                tensor.first, tensor.last = 0, self.end
            # What enters a loop from outside is needed again in every round.
            for top, bottom in spans:
                if (tensor.first < top or tensor.kind == "input") and top <= tensor.last < bottom:
                    tensor.last = bottom
        return [tensor for tensor in self.found if tensor.last >= 0]

    def _is_named_state(self, index: int, tensor: et.Tensor) -> bool:
        extra = tensor.extra_tensor_info
        return bool(extra and extra.fully_qualified_name) and index not in self.plan.inputs

    def _visit(self, call: et.InstructionArguments, pc: int) -> None:
        match call:
            case et.KernelCall():
                name, args, results = self.effects.of_kernel(call)
                if name == names.VIEW:
                    self._share(args[:1], results, pc)
                    return
                # An out variant's results end its arguments, and a copy's begin them. The rest is read.
                reads = self.effects.flatten(args[1:] if name in (names.COPY_INTO, names.COPY_INDEX) else args)
                self._touch(reads[: -len(results)] if reads[-len(results) :] == results else reads, pc, "state")
                self._touch(results, pc, "temporary", makes=True)
            case et.DelegateCall(_, args):
                self._touch(args[:-1][:1], pc, "state")
                self._touch(args[1:-1], pc, "temporary")
                self._touch(args[-1:], pc, "temporary", makes=True)
            case et.MoveCall(source, target):
                self._share([source], [target], pc)
            case et.JumpFalseCall(condition, _):
                self._touch([condition], pc, "state")

    def _add(self, new: PlannedTensor) -> None:
        self.found.append(new)
        self.intact = {
            place: old
            for place, old in self.intact.items()
            if old.arena != new.arena or old.offset + old.size <= new.offset or new.offset + new.size <= old.offset
        }
        self.intact[new.arena, new.offset, new.size] = new

    def _share(self, sources: list[int], targets: list[int], pc: int) -> None:
        shared = self._touch(sources, pc, "state")
        for target in targets:
            self.holders[target] = list(
                {each.value: each for each in [*self.holders.get(target, ()), *shared]}.values()
            )

    def _touch(self, indices: Iterable[int], pc: int, kind: Kind, makes: bool = False) -> list[PlannedTensor]:
        """Keeps the storage of these values alive until `pc`. One that is new, and not a view, is of `kind`."""
        touched: list[PlannedTensor] = []
        for index in self.effects.flatten(indices):
            value = self.effects.values[index]
            if index not in self.holders and isinstance(value, et.Tensor) and (at := value.allocation_info):
                place = (at.memory_id, at.memory_offset, value.nbytes)
                if place not in self.intact or (makes and self.intact[place].kind != "state"):
                    self._add(PlannedTensor(index, *place, pc, pc, kind))
                self.holders[index] = [self.intact[place]]
            touched += self.holders.get(index, ())
        for tensor in touched:
            tensor.last = pc
        return touched
