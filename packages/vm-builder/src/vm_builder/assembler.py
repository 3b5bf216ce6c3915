"""Building an executable one instruction at a time."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import ClassVar, Self, cast

from vm_builder.bytecode.constants import ConstantPool, to_constant
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.instructions import Function, Goto, If, Instruction, Ret, VMFuncKind, make_call
from vm_builder.bytecode.operands import (
    FIRST_TEMPORARY,
    MAX_VALUE,
    VM_STATE,
    VOID,
    ConstantRef,
    FunctionRef,
    Immediate,
    Operand,
    Register,
    SpecialReg,
)
from vm_builder.bytecode.verifier import check_signature
from vm_builder.errors import InternalError, UsageError

# Reusing operands keeps the garbage collector's work down in long functions.
_immediate = lru_cache(maxsize=1024, typed=True)(Immediate.of)


class VMFuncScope:
    """The extent of one function's definition. `exit_callback` runs however the block is left."""

    stack: ClassVar[list["VMFuncScope"]] = []

    def __init__(self, exit_callback: Callable[[], object]) -> None:
        self.exit_callback = exit_callback

    def __enter__(self) -> Self:
        VMFuncScope.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        VMFuncScope.stack.remove(self)
        self.exit_callback()


class Label:
    """A jump target: jump to it before or after `place` says where it is."""


@dataclass
class _Body:
    header: Function
    code: list[Instruction] = field(default_factory=list)
    places: dict[Label, int] = field(default_factory=dict)
    jumps: list[tuple[int, Goto | If, Label]] = field(default_factory=list)

    def finish(self) -> Function:
        code = self.code.copy()
        for pc, jump, label in self.jumps:
            if label not in self.places:
                raise InternalError(f"{self.header.locate(pc)}: the label is not placed in this function")
            code[pc] = jump._replace(offset=self.places[label] - pc)
        return replace(self.header, code=tuple(code))


class Assembler:
    """The untyped half of `ExecBuilder`."""

    def __init__(self) -> None:
        self._pool = ConstantPool()
        self._indices: dict[str, int] = {}
        # A name that is only called has no kind yet: a later definition decides it.
        self._kinds: dict[str, VMFuncKind] = {}
        self._bodies: dict[str, _Body] = {}
        self._open: _Body | None = None
        self._temporaries = 0
        self._registers: dict[int, Register] = {}

    @property
    def position(self) -> int:
        """The index that the open function's next instruction will have."""
        return len(self._body().code)

    def r(self, idx: int) -> Register:
        register = self._registers.get(idx)
        if register is None:
            if not (0 <= operator.index(idx) < FIRST_TEMPORARY or idx in (VOID, VM_STATE)):
                raise InternalError(f"there is no register {idx}")
            register = self._registers[idx] = Register(idx)
        return register

    def imm(self, value: int) -> Immediate:
        return _immediate(value)

    def c(self, idx: int) -> ConstantRef:
        return ConstantRef.of(idx)

    def f(self, name: str) -> FunctionRef:
        if name not in self._indices:
            raise InternalError(f"function {name!r} is not declared; call declare_function first")
        return FunctionRef.of(self._indices[name])

    def void_arg(self) -> Register:
        """Reads as None, and discards what is written to it."""
        return VOID

    def vm_state(self) -> Register:
        """Reads as the running machine."""
        return VM_STATE

    def new_register(self) -> Register:
        """A register that differs from all others, those of `r` included."""
        self._temporaries += 1
        return Register(FIRST_TEMPORARY + self._temporaries - 1)

    def convert_constant(self, const: object, *, copy: bool = True) -> Operand:
        """The operand for a value. With `copy=False` an array is shared and never merged, so it must not change."""
        if isinstance(const, Operand):
            return const
        if isinstance(const, SpecialReg):
            return Register(const)
        if const is None:
            return VOID
        value = to_constant(const)
        if type(value) is int and abs(value) <= MAX_VALUE:
            return _immediate(value)
        return ConstantRef.of(self._pool.add(value, copy))

    def declare_function(self, func_name: str, kind: VMFuncKind = VMFuncKind.PACKED_FUNC) -> None:
        self._index(func_name)
        if self._kinds.setdefault(func_name, VMFuncKind(kind)) != kind:
            raise InternalError(f"function {func_name!r} is already declared as a {self._kinds[func_name].name}")

    def function(self, func_name: str, num_inputs: int = 0, param_names: Sequence[str] | None = None) -> VMFuncScope:
        """Opens a definition, for use in a `with` statement. The inputs are in the first registers."""
        self._check_closed(f"define {func_name!r}")
        if func_name in self._bodies:
            raise InternalError(f"function {func_name!r} is already defined")
        header = Function(func_name, VMFuncKind.VM_FUNC, num_inputs, tuple(param_names or ()))
        check_signature(header)
        self.declare_function(func_name, VMFuncKind.VM_FUNC)
        self._open = self._bodies[func_name] = _Body(header)
        return VMFuncScope(self._close)

    def emit_call(
        self, name: str, args: Iterable[object] | None = None, dst: Register | SpecialReg | None = None
    ) -> None:
        """Calls `name`. An argument that is not an operand goes through `convert_constant`."""
        body = self._open or self._body()
        if not isinstance(dst, Register):
            dst = VOID if dst is None else _register(dst, "a destination")
        operands = () if args is None else tuple(args)
        for operand in operands:
            if not isinstance(operand, Operand):
                operands = tuple(map(self.convert_constant, operands))
                break
        callee = self._indices[name] if name in self._indices else self._index(name)
        body.code.append(make_call((callee, cast("tuple[Operand, ...]", operands), dst)))

    def emit_value(self, name: str, args: Iterable[object] | None = None) -> Register:
        """Calls `name`, and returns the new register that gets its result."""
        result = self.new_register()
        self.emit_call(name, args, result)
        return result

    def emit_ret(self, result: Register | SpecialReg) -> None:
        self._body().code.append(Ret(_register(result, "a result")))

    def emit_goto(self, pc_offset: int | Label) -> None:
        """Jumps to a label, or by a number of instructions counted from this one."""
        self._emit_jump(Goto(0), pc_offset)

    def emit_if(self, cond: Register, false_offset: int | Label) -> None:
        """Jumps forward if `cond`, an int or a bool, is zero."""
        self._body()
        self._emit_jump(If(_register(cond, "a condition"), 0), false_offset)

    def place(self, label: Label) -> None:
        """Puts `label` at the next instruction."""
        body = self._body()
        if label in body.places:
            raise UsageError(f"the label is already placed, at instruction {body.places[label]}")
        body.places[label] = len(body.code)

    def get(self) -> Executable:
        """A verified snapshot, which later use of the builder does not change."""
        self._check_closed("get the executable")
        functions = [
            self._bodies[name].finish()
            if name in self._bodies
            else Function(name, self._kinds.get(name, VMFuncKind.PACKED_FUNC))
            for name in self._indices
        ]
        return Executable(functions, self._pool.values)

    def _emit_jump(self, jump: Goto | If, target: int | Label) -> None:
        body = self._body()
        if isinstance(target, Label):
            body.jumps.append((len(body.code), jump, target))
        else:
            jump = jump._replace(offset=operator.index(target))
        body.code.append(jump)

    def _index(self, name: str) -> int:
        if not isinstance(name, str):
            raise UsageError(f"a function's name is a string, not {name!r}")
        return self._indices.setdefault(name, len(self._indices))

    def _body(self) -> _Body:
        if self._open is None:
            raise UsageError("instructions can only be emitted inside `with builder.function(...)` of the same builder")
        return self._open

    def _check_closed(self, action: str) -> None:
        if self._open is not None:
            raise UsageError(f"cannot {action} inside the definition of {self._open.header.name!r}")

    def _close(self) -> None:
        self._open = None


def _register(operand: object, role: str) -> Register:
    if isinstance(operand, Register):
        return operand
    if isinstance(operand, SpecialReg):
        return Register(operand)
    raise UsageError(f"{role} must be a register, such as builder.r(0), not {operand!r}")
