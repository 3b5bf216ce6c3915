"""The rules that every executable obeys, whether it was built or loaded.

Names are unique. Every index and jump is in range, a call to a VM function has that function's arity, and no path
runs off the end of a function or reads a register that it has not written.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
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
    make_call,
    registers_read,
)
from vm_builder.bytecode.operands import VM_STATE, VOID, ConstantRef, FunctionRef, Operand, Register
from vm_builder.collector import collector_paused
from vm_builder.errors import InternalError

MAX_INPUTS = 1 << 20


@collector_paused()
def verify(functions: Sequence[Function], num_constants: int) -> tuple[Function, ...]:
    """Checks the table, then returns it with each function's own registers numbered in order of first write."""
    for name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise InternalError(f"{count} functions are named {name!r}")
    frees = {index for index, function in enumerate(functions) if function.name == names.FREE}
    packed = {index for index, function in enumerate(functions) if function.kind == VMFuncKind.PACKED_FUNC}
    verified = []
    for function in functions:
        if function.kind == VMFuncKind.VM_FUNC:
            check_signature(function)
            if not function.code:
                raise InternalError(f"function {function.name!r} is declared but has no instructions")
            _check_instructions(function, functions, packed, num_constants)
            flow = FlowGraph(function.code)
            _check_paths(function, flow)
            if frees:
                _check_frees(function, flow, frees)
            function = _renumber(function, flow)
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


def _check_instructions(
    function: Function, functions: Sequence[Function], packed: set[int], num_constants: int
) -> None:
    code = function.code
    # Each distinct operand is checked once, and a call needs a closer look only if it is not to a packed function.
    operands = {operand for each in code if isinstance(each, Call) for operand in each.args if operand > VM_STATE}
    problems = {each: found for each in operands if (found := _operand_problem(each, len(functions), num_constants))}
    for pc, each in enumerate(code):
        if not isinstance(each, Call):
            problem = None if isinstance(each, Ret) else _jump_problem(each, pc, len(code))
        elif problems or each.dst > VOID or each.callee not in packed:
            problem = next(filter(None, map(problems.get, each.args)), None) or _call_problem(each, functions)
        else:
            continue
        if problem:
            raise InternalError(f"{function.locate(pc)}: {problem}")


def _operand_problem(operand: Operand, num_functions: int, num_constants: int) -> str | None:
    if isinstance(operand, Register):
        return f"there is no register {operand.value}"
    if isinstance(operand, ConstantRef) and not 0 <= operand.value < num_constants:
        return f"there is no constant {operand.value}; the pool holds {num_constants}"
    if isinstance(operand, FunctionRef) and not 0 <= operand.value < num_functions:
        return f"there is no function {operand.value}"
    return None


def _call_problem(call: Call, functions: Sequence[Function]) -> str | None:
    if not 0 <= call.callee < len(functions):
        return f"there is no function {call.callee}"
    if call.dst > VOID:
        return f"{call.dst} cannot be written"
    callee = functions[call.callee]
    if callee.kind == VMFuncKind.VM_FUNC and len(call.args) != callee.num_inputs:
        return f"{callee.name!r} takes {callee.num_inputs} arguments, not {len(call.args)}"
    return None


def _jump_problem(jump: Goto | If, pc: int, length: int) -> str | None:
    if isinstance(jump, If) and jump.cond >= VOID:
        return f"{jump.cond} cannot be a condition"
    if isinstance(jump, If) and jump.offset <= 1:
        return f"an if must jump forward by 2 or more, not by {jump.offset}; loop with a goto"
    if jump.offset == 0:
        return "goto 0 never ends"
    if not 0 <= pc + jump.offset < length:
        return f"the jump to {pc + jump.offset} leaves the function, which has {length} instructions"
    return None


def _check_paths(function: Function, flow: FlowGraph) -> None:
    # A block that no jump passes over lies on every path to the code below it. That settles most registers at once.
    settled: dict[Operand, int] = {}
    farthest = 0
    for start, block in sorted(flow.blocks.items()):
        if len(function.code) in block.successors:
            raise InternalError(f"{function.locate(block.pcs[-1])}: the function ends without a ret")
        if farthest <= start and block.successors:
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


def _renumber(function: Function, flow: FlowGraph) -> Function:
    inputs, code = function.num_inputs, function.code
    written = dict.fromkeys([each.dst for each in code if isinstance(each, Call) and inputs <= each.dst < VOID])
    if sum(len(block.pcs) for block in flow.blocks.values()) < len(code):
        # Flow analysis has not seen the unreachable instructions, but their registers need numbers too.
        for pc, instruction in enumerate(code):
            for register in registers_read(instruction):
                if register >= inputs and register not in written:
                    raise InternalError(f"{function.locate(pc)}: {register} is read but never written")
    numbers = range(inputs, inputs + len(written))
    if list(written) != list(numbers):
        code = tuple(_renamed(code, dict(zip(written, map(Register, numbers), strict=True))))
    return replace(function, code=code, num_registers=numbers.stop)


def _renamed(code: Sequence[Instruction], registers: dict[Operand, Register]) -> Iterator[Instruction]:
    rename = registers.get
    for each in code:
        if isinstance(each, Call):
            callee, args, dst = each
            yield make_call((callee, tuple(map(rename, args, args)), rename(dst, dst)))
        elif isinstance(each, If):
            yield If(rename(each.cond, each.cond), each.offset)
        else:
            yield Ret(rename(each.result, each.result)) if isinstance(each, Ret) else each
