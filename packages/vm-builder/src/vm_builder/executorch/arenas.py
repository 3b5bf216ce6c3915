"""From each function's memory plan to places in the arenas of a program, whose methods may share their states."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import exir_schema as et
from vm_builder.bytecode import names
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.instructions import Function
from vm_builder.errors import LoweringError
from vm_builder.memory.planner import MemoryPlan
from vm_builder.memory.storage import calls, declarations
from vm_builder.tensor_type import TensorType


@dataclass(frozen=True)
class SharedStates:
    """States of one name have one place in every method: in an `arena` 2 of their own, or at the start of arena 1.

    The runtime writes an initial value whenever it loads a method that carries it. So only the `preloaded` states have
    theirs in the file, in the first method that declares them. The others are undefined until a method writes them.
    """

    arena: int = 2
    preloaded: Collection[str] = ()


class StateLayout:
    """Where the states of some functions lie."""

    def __init__(
        self, executable: Executable, functions: Sequence[Function], shared: SharedStates, alignment: int
    ) -> None:
        if shared.arena not in (1, 2):
            raise LoweringError(f"states lie in arena 1 or 2, not {shared.arena}")
        self.arena, self.size = shared.arena, 0
        self.offsets: dict[str, int] = {}
        self.loaded_by: dict[str, str] = {}
        types: dict[str, TensorType] = {}
        for function in functions:
            declared = declarations(executable, function)
            for pc, name in states_of(executable, function).items():
                wanted = declared[pc].type
                if types.setdefault(name, wanted) != wanted:
                    raise LoweringError(f"state {name!r} is declared as both {types[name]} and {wanted}")
                if name not in self.offsets:
                    self.offsets[name] = self.size
                    self.size += -(-wanted.nbytes // alignment) * alignment
                    self.loaded_by |= {name: function.name} if name in shared.preloaded else {}


class Places:
    """For one function. Without a layout, its plan is its only arena."""

    def __init__(
        self, executable: Executable, function: Function, memory: MemoryPlan, layout: StateLayout | None
    ) -> None:
        self._memory, self._layout, self._function = memory, layout, function.name
        self._states = states_of(executable, function)
        self._shift = 0 if layout is None else (layout.size if layout.arena == 1 else 0) - memory.state_size

    def of(self, pc: int) -> et.AllocationDetails:
        if self._layout is not None and pc in self._states:
            return et.AllocationDetails.at(self._layout.arena, self._layout.offsets[self._states[pc]])
        return et.AllocationDetails.at(1, self._memory.offsets[pc] + self._shift)

    def is_preloaded(self, state: str) -> bool:
        return self._layout is None or self._layout.loaded_by.get(state) == self._function

    @property
    def are_shared(self) -> bool:
        return self._layout is not None

    @property
    def arena_sizes(self) -> list[int]:
        layout, own = self._layout, [self._memory.arena_size + self._shift] if self._memory.offsets else []
        return [*own, layout.size] if layout is not None and layout.arena == 2 and self._states else own


def states_of(executable: Executable, function: Function) -> dict[int, str]:
    """The names of the states, by the instructions that declare them."""
    declaring = ((pc, call) for pc, name, call in calls(executable, function) if name == names.STATE)
    return {pc: str(executable.constant(call.args[-2])) for pc, call in declaring}
