"""Executables as text: a listing, a summary, and a script that rebuilds them."""

from collections.abc import Sequence

import numpy as np

from vm_builder.bytecode.constants import VOID_DTYPE, Constant
from vm_builder.bytecode.instructions import Call, Function, Goto, If, Instruction, Ret, VMFuncKind
from vm_builder.bytecode.operands import VM_STATE, VOID, ConstantRef, FunctionRef, Operand, Register


def as_text(functions: Sequence[Function]) -> str:
    lines = []
    for function in functions:
        lines.append(f"@{function.name}:" if function.code else f"@{function.name} packed_func;")
        lines += [f"  {_instruction_text(instruction, functions)}" for instruction in function.code]
        lines.append("")
    return "\n".join(lines)


def _instruction_text(instruction: Instruction, functions: Sequence[Function]) -> str:
    match instruction:
        case Call(callee, args, dst):
            shown = (f"f[{functions[arg.value].name}]" if isinstance(arg, FunctionRef) else repr(arg) for arg in args)
            return f"call {functions[callee].name} in: {', '.join(shown)} dst: {dst}"
        case Ret(result):
            return f"ret {result}"
        case Goto(offset):
            return f"goto {offset}"
        case If(cond, offset):
            return f"If {cond}, {offset}"


def stats(functions: Sequence[Function], constants: Sequence[Constant]) -> str:
    tensor_bytes = sum(constant.nbytes for constant in constants if isinstance(constant, np.ndarray))
    return (
        "Executable statistics:\n"
        f"  Constant pool (# {len(constants)}): [{', '.join(map(_summary, constants))}]\n"
        f"  Globals (#{len(functions)}): [{', '.join(function.name for function in functions)}]\n"
        f"  Instructions: {sum(len(function.code) for function in functions)}\n"
        f"  Tensor bytes: {tensor_bytes}\n"
    )


def _summary(constant: Constant) -> str:
    if isinstance(constant, np.ndarray):
        return f"{constant.dtype}{list(constant.shape)}"
    return repr(constant) if isinstance(constant, str) else str(constant)


def as_python(functions: Sequence[Function], constants: Sequence[Constant]) -> str:
    lines = ["import numpy as np", "from vm_builder import ExecBuilder, VMFuncKind", "", "ib = ExecBuilder()"]
    lines += [f"ib.declare_function({function.name!r}, VMFuncKind.{function.kind.name})" for function in functions]
    lines += [f"c{index} = ib.convert_constant({_literal(constant)})" for index, constant in enumerate(constants)]
    for function in functions:
        if function.kind == VMFuncKind.VM_FUNC:
            lines.append(f"with ib.function({function.name!r}, {function.num_inputs}, {list(function.param_names)}):")
            lines += [f"    ib.{_instruction_source(instruction, functions)}" for instruction in function.code]
    return "\n".join([*lines, "executable = ib.get()", ""])


def _literal(constant: Constant) -> str:
    if isinstance(constant, np.ndarray):
        data = f"bytes.fromhex({constant.tobytes().hex()!r})"
        return f"np.frombuffer({data}, {constant.dtype.name!r}).reshape({constant.shape})"
    if isinstance(constant, np.dtype):
        return f"np.dtype({'V' if constant == VOID_DTYPE else constant.name!r})"
    return f"float('{constant}')" if isinstance(constant, float) else repr(constant)


def _instruction_source(instruction: Instruction, functions: Sequence[Function]) -> str:
    def source(operand: Operand) -> str:
        if isinstance(operand, Register):
            return {VOID: "ib.void_arg()", VM_STATE: "ib.vm_state()"}.get(operand, f"ib.r({operand.value})")
        if isinstance(operand, FunctionRef):
            return f"ib.f({functions[operand.value].name!r})"
        return f"c{operand.value}" if isinstance(operand, ConstantRef) else f"ib.imm({operand.value})"

    match instruction:
        case Call(callee, args, dst):
            return f"emit_call({functions[callee].name!r}, [{', '.join(map(source, args))}], {source(dst)})"
        case Ret(result):
            return f"emit_ret({source(result)})"
        case Goto(offset):
            return f"emit_goto({offset})"
        case If(cond, offset):
            return f"emit_if({source(cond)}, {offset})"
