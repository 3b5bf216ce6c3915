"""Turning a function's registers into entries of a method's table of values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import exir_schema as et
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.instructions import Call, Function
from vm_builder.bytecode.names import FREE
from vm_builder.bytecode.operands import VM_STATE, VOID, FunctionRef, Operand, Register
from vm_builder.errors import LoweringError
from vm_builder.executorch.values import Slot, ValueTable, describe
from vm_builder.memory.storage import calls


@dataclass(frozen=True)
class Items:
    """A tuple. It becomes a list when a kernel takes it, and the outputs when it is returned."""

    slots: Sequence[Slot]
    optional: bool = False


# A call to load a delegate stands for that delegate.
Binding: TypeAlias = Slot | Items | Call


class Registers:
    """A register that is written once just names its value. Any other has an entry of its own, set by moves."""

    def __init__(
        self, executable: Executable, function: Function, table: ValueTable, emit: Callable[[et.MoveCall], None]
    ) -> None:
        self._executable = executable
        self._table = table
        self._emit = emit
        self._writes = Counter(call.dst for _, name, call in calls(executable, function) if name != FREE)
        self._inputs = function.num_inputs
        self.bindings: dict[Operand, Binding] = {}
        self.moved: set[int] = set()

    def binding(self, operand: Operand) -> Binding:
        if operand not in self.bindings:
            if isinstance(operand, FunctionRef) or operand == VM_STATE:
                raise LoweringError("functions and the machine cannot be expressed as values")
            if operand < VOID:
                raise LoweringError(f"parameter {operand} has no type; use the inputs that ExecBuilder.method yields")
            self.bindings[operand] = self._table.add_constant(self._executable.constant(operand))
        return self.bindings[operand]

    def slot(self, operand: Operand) -> Slot:
        binding = self.binding(operand)
        if isinstance(binding, Call):
            raise LoweringError("a delegate cannot be expressed as a value")
        return self._table.add_list(binding.slots, binding.optional) if isinstance(binding, Items) else binding

    def bind(self, register: Register, binding: Binding) -> None:
        """Writes a value that the current instruction has made, or a fixed one."""
        if register == VOID:
            return
        if self._writes[register] == 1 and register >= self._inputs:
            self.bindings[register] = binding
        elif isinstance(binding, Slot):
            self.move(binding, self.variable(register, self._table[binding]))
        else:
            raise LoweringError(f"a tuple or a delegate cannot be expressed in {register}, which is written twice")

    def copy(self, register: Register, source: Operand) -> None:
        binding = self.binding(source)
        if isinstance(binding, Slot) and not binding.fixed and register != VOID:
            self.move(binding, self.variable(register, self._table[binding]))
        else:
            self.bind(register, binding)

    def variable(self, register: Register, like: et.KernelTypes) -> Slot:
        """The register's own entry."""
        if register < self._inputs:
            raise LoweringError(f"writing to parameter {register} cannot be expressed")
        if register not in self.bindings:
            self.bindings[register] = self._table.add_variable(like)
        return self.matching(self.slot(register), like, str(register))

    def matching(self, slot: Slot, value: et.KernelTypes, holder: str) -> Slot:
        old, new = describe(self._table[slot]), describe(value)
        if old != new:
            raise LoweringError(f"{holder} is {old} in one place and {new} in another, which cannot be expressed")
        return slot

    def snapshot(self, operand: Operand) -> Slot:
        """The operand's present value, for a list, whose items the runtime looks up only when it is used."""
        if isinstance(self.binding(operand), Items):
            raise LoweringError("a nested tuple cannot be expressed")
        slot = self.slot(operand)
        return slot if slot.fixed else self.move(slot, self._table.add_variable(self._table[slot]))

    def move(self, source: Slot, target: Slot) -> Slot:
        if isinstance(self._table[source], et.IntList):
            raise LoweringError("a shape that is chosen while the method runs cannot be expressed")
        if source != target:
            self.moved.add(source.position)
            self._emit(et.MoveCall(source.position, target.position))
        return target
