"""Checks what only a `.pte` file can get wrong. `write_program` makes none of these mistakes."""

from collections.abc import Iterator

from exir_schema import pte_file
from exir_schema.errors import Finding, FormatError
from exir_schema.files import Source, view_of
from exir_schema.kernels import STOCK_KERNELS, Kernels
from exir_schema.plan import BackendDelegate, Chain, DelegateCall, ExecutionPlan, KernelCall, Operator
from exir_schema.program import Program
from exir_schema.segments import TENSOR_ALIGNMENT
from exir_schema.values import BoolList, DoubleList, IntList, OptionalTensorList, String, Tensor, TensorList
from exir_schema.verifier import verify_program

# FlatBuffers lets any of these be absent, but the runtime needs each, even when empty.
_REQUIRED: dict[type, tuple[str, ...]] = {
    Program: ("execution_plan",),
    ExecutionPlan: ("name", "values", "inputs", "outputs", "chains", "delegates", "non_const_buffer_sizes"),
    Chain: ("instructions",),
    KernelCall: ("args",),
    DelegateCall: ("args",),
    Operator: ("name",),
    BackendDelegate: ("id",),
    Tensor: ("sizes", "dim_order"),
    String: ("string_val",),
    **dict.fromkeys((IntList, DoubleList, BoolList, TensorList, OptionalTensorList), ("items",)),
}


def verify_file(source: Source, kernels: Kernels = STOCK_KERNELS) -> list[Finding]:
    """The findings of `verify_program`, and those on how the `.pte` stores it. An unreadable file is one finding."""
    try:
        return verify_parsed(pte_file.parse(view_of(source)), kernels)
    except FormatError as error:
        return [Finding("format", "file", str(error))]


def verify_parsed(file: pte_file.ProgramFile, kernels: Kernels) -> list[Finding]:
    findings = [Finding(rule, "file", message) for rule, message in _check_storage(file)]
    return findings + verify_program(file.program, kernels)


def _check_storage(file: pte_file.ProgramFile) -> Iterator[tuple[str, str]]:
    program = file.program
    for table in program.newer_tables:
        yield "newer-schema", f"{table} has fields of a newer schema, which cannot be checked or written again"
    for cls, names in _REQUIRED.items():
        for name in names:
            if (cls, name) in file.omitted:
                yield "omitted-field", f"{cls.__name__}.{name} is absent, and the runtime needs it even when empty"
    if not program.constant_segment.offsets:
        yield "constant-buffer", "the runtime needs constant_segment.offsets, at least [0]; read and write the file"

    misaligned = f"is not at a multiple of {TENSOR_ALIGNMENT} bytes"
    end = 0
    for index, segment in enumerate(program.segments):
        if segment.size == 0:
            continue
        if segment.offset < end:
            yield "segment", f"segment {index} starts before the one ahead of it ends"
        end = segment.offset + segment.size
        if (file.segment_base + segment.offset) % TENSOR_ALIGNMENT:
            yield "alignment", f"segment {index} {misaligned}"
    for index, offset in enumerate(program.constant_segment.offsets):
        if index and offset % TENSOR_ALIGNMENT:
            yield "alignment", f"constant {index} {misaligned}"
    for position in file.inline_positions:
        if position % TENSOR_ALIGNMENT:
            yield "alignment", f"the inline data at byte {position} {misaligned}"
