"""Whether a program gives the same bits on every CPU, which it may not if it calls the C library's mathematics."""

from exir_firmware.c_delegates import c_delegates
from exir_schema import ExecutionPlan, KernelCall, Program, Tensor

# These only move or choose floats, or round them as IEEE 754 prescribes, so that every CPU gives the same bits.
_EXACT = """
    _to_copy abs amax amin as_strided_copy cat ceil clamp constant_pad_nd copy_ cummin dequantize_per_tensor
    diagonal_copy et_view expand_copy flip floor full gather index index_put index_put_ index_select masked_scatter
    max max_pool2d_with_indices maximum min minimum mul neg permute_copy round scatter sign slice_copy slice_scatter
    sym_size topk trunc unfold_copy upsample_nearest2d view_as_real_copy where
"""
_CHOOSING = ("amax", "amin", "maximum", "minimum")


def is_exact(program: Program) -> bool:
    return all(map(_has_exact_kernels, program.execution_plan)) and not any(c.has_floats for c in c_delegates(program))


def chooses_among_zeros(program: Program) -> bool:
    """Whether a result may be either 0 or -0. Which of two equal numbers is the greater depends on the CPU."""
    return any(op.name.split("::")[1] in _CHOOSING for plan in program.execution_plan for op in plan.operators)


def _has_exact_kernels(plan: ExecutionPlan) -> bool:
    for call in plan.calls():
        if isinstance(call, KernelCall) and plan.operators[call.op_index].name.split("::")[1] not in _EXACT.split():
            # Each kernel's last result stands just before its return value.
            result = plan.values[call.args[-2]].val
            if isinstance(result, Tensor) and result.scalar_type.dtype_name.startswith(("float", "complex")):
                return False
    return True
