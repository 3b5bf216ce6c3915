"""The rules that every executable obeys, whether it was built or loaded.

Names are unique. Every index and jump is in range, a call to a VM function has that function's arity, and no path
runs off the end of a function or reads a register that it has not written.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from vm_builder.bytecode import names
from vm_builder.bytecode.flow import FlowGraph
from vm_builder.bytecode.instructions import (
    Call,
    Function,
    Goto,
    If,
    Instruction,
    Ret,
    VMFuncKind,
    operands_of,
    registers_read,
)
from vm_builder.bytecode.operands import VM_STATE, VOID, ConstantRef, FunctionRef, Operand, Register
from vm_builder.errors import InternalError

MAX_INPUTS = 1 << 20


def verify(functions: Sequence[Function], num_constants: int) -> tuple[Function, ...]:
    """Checks the table, then returns it with each function's own registers numbered in order of first write."""
    for name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise InternalError(f"{count} functions are named {name!r}")
    frees = {index for index, function in enumerate(functions) if function.name == names.FREE}
    verified = []
    for function in functions:
        if function.kind == VMFuncKind.VM_FUNC:
            check_signature(function)
            if not function.code:
                raise InternalError(f"function {function.name!r} is declared but has no instructions")
            for pc, instruction in enumerate(function.code):
                if problem := _problem(instruction, pc, len(function.code), functions, num_constants):
                    raise InternalError(f"{function.locate(pc)}: {problem}")
            flow = FlowGraph(function.code)
            _check_paths(function, flow)
            if frees:
                _check_frees(function, flow, frees)
            function = _renumber(function)
        verified.append(function)
    return tuple(verified)


def check_signature(function: Function) -> None:
    if not 0 <= function.num_inputs <= MAX_INPUTS:
        raise InternalError(f"function {function.name!r} has {function.num_inputs} inputs; use 0 to {MAX_INPUTS}")
    if function.param_names and not len(set(function.param_names)) == len(function.param_names) == function.num_inputs:
        raise InternalError(
            f"function {function.name!r} needs {function.num_inputs} different parameter names, "
            f"not {list(function.param_names)}"
        )


def _problem(instruction: Instruction, pc: int, length: int, functions: Sequence[Function], constants: int) -> str:
    for operand in operands_of(instruction):
        if operand <= VM_STATE:
            continue
        if isinstance(operand, Register):
            return f"there is no register {operand.value}"
        if isinstance(operand, ConstantRef) and not 0 <= operand.value < constants:
            return f"there is no constant {operand.value}; the pool holds {constants}"
        if isinstance(operand, FunctionRef) and not 0 <= operand.value < len(functions):
            return f"there is no function {operand.value}"
    if isinstance(instruction, Call):
        if not 0 <= instruction.callee < len(functions):
            return f"there is no function {instruction.callee}"
        if instruction.dst > VOID:
            return f"{instruction.dst} cannot be written"
        callee = functions[instruction.callee]
        if callee.kind and len(instruction.args) != callee.num_inputs:
            return f"{callee.name!r} takes {callee.num_inputs} arguments, not {len(instruction.args)}"
    elif not isinstance(instruction, Ret):
        if isinstance(instruction, If) and instruction.cond >= VOID:
            return f"{instruction.cond} cannot be a condition"
        if isinstance(instruction, If) and instruction.offset <= 1:
            return f"an if must jump forward by 2 or more, not by {instruction.offset}; loop with a goto"
        if instruction.offset == 0:
            return "goto 0 never ends"
        if not 0 <= pc + instruction.offset < length:
            return f"the jump to {pc + instruction.offset} leaves the function, which has {length} instructions"
    return ""


def _check_paths(function: Function, flow: FlowGraph) -> None:
    # A block that no jump passes over lies on every path to the code below it. That settles most registers at once.
    settled: dict[Operand, int] = {}
    farthest = 0
    for start, block in sorted(flow.blocks.items()):
        if len(function.code) in block.successors:
            raise InternalError(f"{function.locate(block.pcs[-1])}: the function ends without a ret")
        if farthest <= start:
            settled.update(dict.fromkeys(block.written.difference(settled), start))
        farthest = max((farthest, *block.successors))
    for register, reads in flow.exposed.items():
        if register >= function.num_inputs and settled.get(register, farthest) >= min(reads):
            pc = flow.live_in(register).get(0)
            if pc is not None:
                raise InternalError(f"{function.locate(pc)}: {register} is read, but some path has not written it")


def _check_frees(function: Function, flow: FlowGraph, frees: set[int]) -> None:
    live_in = cache(flow.live_in)
    for block in flow.blocks.values():
        freed: set[Operand] = set()
        late: list[tuple[int, Operand]] = []
        for pc in block.pcs:
            instruction = function.code[pc]
            late += [(pc, register) for register in registers_read(instruction) if register in freed]
            if isinstance(instruction, Call):
                (freed.add if instruction.callee in frees else freed.discard)(instruction.dst)
        late += [(live_in(each)[to], each) for each in freed for to in block.successors if to in live_in(each)]
        if late:
            pc, register = min(late)
            raise InternalError(f"{function.locate(pc)}: {register} is read after it was freed")


def _renumber(function: Function) -> Function:
    inputs = function.num_inputs
    written = dict.fromkeys(each.dst for each in function.code if isinstance(each, Call) and inputs <= each.dst < VOID)
    numbers: dict[Operand, Register] = {old: Register(new) for new, old in enumerate(written, inputs)}
    code: list[Instruction] = []
    try:
        for each in function.code:
            if not isinstance(each, Goto):
                args = [numbers[arg] if inputs <= arg < VOID else arg for arg in operands_of(each)]
                if isinstance(each, Call):
                    each = Call(each.callee, tuple(args), numbers.get(each.dst, each.dst))
                else:
                    each = If(Register(args[0]), each.offset) if isinstance(each, If) else Ret(Register(args[0]))
            code.append(each)
    except KeyError as error:
        # Only unreachable code gets this far with such a read.
        raise InternalError(f"{function.locate(len(code))}: {error} is read but never written") from None
    return replace(function, code=tuple(code), num_registers=inputs + len(numbers))
