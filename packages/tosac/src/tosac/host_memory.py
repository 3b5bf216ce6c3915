"""The RAM that a program needs on the CPU's side."""

from exir_schema import Int, KernelCall, Program, Tensor

_TOPK_ENTRY = 16  # a value and an int64 index


def kernel_scratch(program: Program) -> int:
    """The most that a kernel takes from the temporary allocator. Of the stock kernels, only topk takes any."""
    plan, most = program.method(), 0
    for chain in plan.chains:
        for call in (instruction.instr_args for instruction in chain.instructions):
            if isinstance(call, KernelCall) and plan.operators[call.op_index].name == "aten::topk":
                x, _, axis = (plan.values[index].val for index in call.args[:3])
                assert isinstance(x, Tensor) and isinstance(axis, Int)
                most = max(most, _TOPK_ENTRY * (x.sizes[axis.int_val] if x.sizes else 1))
    return most


def host_ram(program: Program) -> int:
    """The planned arenas, and the kernels' temporary memory."""
    return sum(program.method().non_const_buffer_sizes[1:]) + kernel_scratch(program)
