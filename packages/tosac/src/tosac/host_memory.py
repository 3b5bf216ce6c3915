"""The RAM that a program needs on the CPU's side."""

from itertools import zip_longest

from exir_schema import Int, KernelCall, Program, Tensor

_TOPK_ENTRY = 16  # a value and an int64 index
_LOOKUP_ENTRY = 28  # what loading takes for each argument of a kernel, on a 32-bit CPU


def kernel_scratch(program: Program) -> int:
    """The most that a kernel takes from the temporary allocator. Of the stock kernels, only topk takes any."""
    most = 0
    for plan in program.execution_plan:
        for call in plan.calls():
            if isinstance(call, KernelCall) and plan.operators[call.op_index].name == "aten::topk":
                x, _, axis = (plan.values[index].val for index in call.args[:3])
                assert isinstance(x, Tensor) and isinstance(axis, Int)
                most = max(most, _TOPK_ENTRY * (x.sizes[axis.int_val] if x.sizes else 1))
    return most


def temporary_memory(program: Program, scratch: int) -> int:
    """The temporary allocator's size, where delegates need `scratch`. The runtime empties it after every call."""
    calls = (call for plan in program.execution_plan for call in plan.calls() if isinstance(call, KernelCall))
    return max(scratch, kernel_scratch(program), *(_LOOKUP_ENTRY * len(call.args) for call in calls))


def planned_arenas(program: Program) -> list[int]:
    """The size of each arena, which all methods share."""
    sizes = (plan.non_const_buffer_sizes[1:] for plan in program.execution_plan)
    return list(map(max, zip_longest(*sizes, fillvalue=0)))


def host_ram(program: Program) -> int:
    """The planned arenas, and the kernels' temporary memory."""
    return sum(planned_arenas(program)) + kernel_scratch(program)
