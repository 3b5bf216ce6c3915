"""The dispatch loop. Frames are explicit, so the depth of calls does not depend on Python's stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from vm_builder.bytecode import names
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.instructions import Call, Function, Goto, If, Ret, operands_of
from vm_builder.bytecode.operands import VM_STATE, VOID, FunctionRef, Operand
from vm_builder.errors import ExecutionError, UsageError

Kernel: TypeAlias = Callable[..., object]
Fetch: TypeAlias = Callable[[list[object]], Sequence[object]]
# What to do, whom to call, how to read the operands from a frame, and the slot to write or the place to jump to.
Step: TypeAlias = tuple[int, Kernel, Fetch, int]

HOST, ENTER, INVOKE, BRANCH, JUMP, RETURN = range(6)
SKIP_CALL = 1


@dataclass(frozen=True)
class Closure:
    """A function as a value. The captured values follow the arguments of a call."""

    name: str
    target: Kernel = field(repr=False)
    captured: tuple[object, ...] = ()

    def __call__(self, *args: object) -> object:
        return self.target(*args, *self.captured)


class Routine:
    """A bytecode function, ready to run. A frame holds its registers, a slot for discarded results, and constants."""

    def __init__(self, function: Function, interpreter: "Interpreter") -> None:
        self.function = function
        self.interpreter = interpreter
        self.steps: list[Step] = []
        self.blank: list[object] = [None] * (function.num_registers - function.num_inputs + 1)

    def __call__(self, *args: object) -> object:
        return self.interpreter.run(self, args)

    def new_frame(self, args: Sequence[object]) -> list[object]:
        if len(args) != self.function.num_inputs:
            raise UsageError(f"{self.function.name!r} takes {self.function.num_inputs} arguments, not {len(args)}")
        return [*args, *self.blank]


class _Caller(NamedTuple):
    routine: Routine
    frame: list[object]
    pc: int
    args: Sequence[object]


class Interpreter:
    def __init__(self, executable: Executable, packed: dict[str, Kernel], machine: object, max_depth: int) -> None:
        self.executable = executable
        self.machine = machine
        self.max_depth = max_depth
        self.hook: Kernel | None = None
        self.targets = [Routine(each, self) if each.code else packed[each.name] for each in executable.functions]
        self.routines = {target.function.name: target for target in self.targets if isinstance(target, Routine)}
        for function in executable.functions:
            if function.code:
                self._link(self.routines[function.name])

    def run(self, routine: Routine, args: Sequence[object]) -> object:
        callers: list[_Caller] = []
        frame, steps, pc = routine.new_frame(args), routine.steps, 0
        hook = self.hook
        unobserved = HOST if hook is None else None
        try:
            while True:
                action, target, fetch, slot = steps[pc]
                if action == unobserved:
                    frame[slot] = target(*fetch(frame))
                    pc += 1
                elif action == BRANCH:
                    (condition,) = fetch(frame)
                    if not isinstance(condition, int | np.integer | np.bool_):
                        raise ExecutionError(f"a condition is an int or a bool, not a {type(condition).__name__}")
                    pc = pc + 1 if condition else slot
                elif action == JUMP:
                    pc = slot
                else:
                    args = fetch(frame)
                    if action == RETURN:
                        result = args[0]
                        if not callers:
                            return result
                        routine, frame, pc, args = callers.pop()
                        steps = routine.steps
                    elif hook and _skips(hook(target, self._callee(routine, pc), True, None, *args)):
                        result = None
                    else:
                        callee, inputs = _unwrap(args) if action == INVOKE else (target, args)
                        if isinstance(callee, Routine) and callee.interpreter is self:
                            if len(callers) + 1 >= self.max_depth:
                                raise ExecutionError(f"calls nest deeper than max_depth, which is {self.max_depth}")
                            callers.append(_Caller(routine, frame, pc, args))
                            routine, frame, steps, pc = callee, callee.new_frame(inputs), callee.steps, 0
                            continue
                        result = callee(*inputs)
                    _, target, _, slot = steps[pc]
                    if hook:
                        hook(target, self._callee(routine, pc), False, result, *args)
                    frame[slot] = result
                    pc += 1
        except Exception as error:
            callee_name = self._callee(routine, pc)
            error.add_note(f"in {routine.function.locate(pc)}" + (f", calling {callee_name}" if callee_name else ""))
            raise

    def _callee(self, routine: Routine, pc: int) -> str:
        instruction = routine.function.code[pc]
        return self.executable.functions[instruction.callee].name if isinstance(instruction, Call) else ""

    def _link(self, routine: Routine) -> None:
        function = routine.function
        slots: dict[Operand, int] = {}

        def slot_of(operand: Operand) -> int:
            if operand not in slots:
                slots[operand] = function.num_inputs + len(routine.blank)
                routine.blank.append(self._value(operand))
            return slots[operand]

        for pc, instruction in enumerate(function.code):
            fetch = _fetcher([int(each) if each < VOID else slot_of(each) for each in operands_of(instruction)])
            match instruction:
                case Call(callee, _, dst):
                    entry = self.executable.functions[callee]
                    action = ENTER if entry.code else INVOKE if entry.name == names.INVOKE_CLOSURE else HOST
                    routine.steps.append((action, self.targets[callee], fetch, min(int(dst), function.num_registers)))
                case If(_, offset):
                    routine.steps.append((BRANCH, routine, fetch, pc + offset))
                case Goto(offset):
                    routine.steps.append((JUMP, routine, fetch, pc + offset))
                case Ret():
                    routine.steps.append((RETURN, routine, fetch, 0))

    def _value(self, operand: Operand) -> object:
        if isinstance(operand, FunctionRef):
            return Closure(self.executable.functions[operand.value].name, self.targets[operand.value])
        return self.machine if operand == VM_STATE else self.executable.constant(operand)


def _fetcher(slots: Sequence[int]) -> Fetch:
    if len(slots) > 1:
        return itemgetter(*slots)
    # With one index, itemgetter would return the item itself.
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _skips(answer: object) -> bool:
    return isinstance(answer, int) and answer == SKIP_CALL


def _unwrap(args: Sequence[object]) -> tuple[Kernel, Sequence[object]]:
    """The callee and the arguments behind `invoke_closure(vm, closure, *args)`."""
    closure = args[1] if len(args) > 1 else None
    if isinstance(closure, Closure):
        return closure.target, (*args[2:], *closure.captured)
    if not callable(closure):
        raise ExecutionError(f"a {type(closure).__name__} cannot be invoked as a closure")
    return closure, args[2:]
