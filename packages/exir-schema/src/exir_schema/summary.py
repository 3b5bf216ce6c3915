"""What a `.pte` or `.ptd` file holds and what its bytes are spent on, without reading its weights."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from exir_schema import ptd, pte_file
from exir_schema.disassembly import disassemble
from exir_schema.errors import ExirError, Finding
from exir_schema.file_verifier import verify_parsed
from exir_schema.files import Source, naming, view_of
from exir_schema.kernels import STOCK_KERNELS
from exir_schema.plan import BackendDelegate, DataLocation, ExecutionPlan, KernelCall
from exir_schema.program import Program
from exir_schema.values import Tensor, TensorShapeDynamism


@dataclass(frozen=True)
class ValueSummary:
    """An input or output. For a value that is not a tensor, `type` is its kind, such as `Int`."""

    index: int
    type: str
    shape: list[int] | None = None
    dim_order: list[int] | None = None
    dynamic: bool = False  # The shape is an upper bound.
    planned: bool = False  # It lies in an arena; otherwise the caller supplies a tensor's memory.


@dataclass(frozen=True)
class DelegateSummary:
    backend: str
    compile_specs: dict[str, bytes]
    payload: memoryview = field(repr=False)


@dataclass(frozen=True)
class MethodSummary:
    name: str
    inputs: list[ValueSummary]
    outputs: list[ValueSummary]
    arenas: list[int]  # Sizes in bytes, from arena 1.
    operators: dict[str, int]  # Each kernel that the runtime must have, and how many calls name it.
    delegates: list[DelegateSummary]
    external_keys: list[str]
    disassembly: list[str]


@dataclass(frozen=True)
class ProgramSummary:
    size: int
    spending: dict[str, int]  # Bytes by purpose; they add up to `size`.
    methods: list[MethodSummary]
    named_blobs: dict[str, int]
    findings: list[Finding]


@dataclass(frozen=True)
class ExternalDataSummary:
    size: int
    spending: dict[str, int]
    entries: dict[str, ptd.ExternalData]


def summarize_external_data(source: Source) -> ExternalDataSummary:
    data = view_of(source)
    with naming(source, ".ptd"):
        tables, tables_size = ptd.parse(data)
    used = {entry.segment_index for entry in tables.named_data}
    spending = {"tables": tables_size, "data": sum(tables.segments[index].size for index in used)}
    return ExternalDataSummary(len(data), _with_padding(spending, len(data)), tables.entries())


def summarize_program(source: Source) -> ProgramSummary:
    """Describes any `.pte` that can be read, valid or not."""
    with naming(source, ".pte"):
        file = pte_file.parse(view_of(source))
    program = file.program
    sizes = {index: segment.size for index, segment in enumerate(program.segments)}
    return ProgramSummary(
        size=file.size,
        spending=_with_padding(_spending(file), file.size),
        methods=[_method(program, plan) for plan in program.execution_plan],
        named_blobs={entry.key: sizes.get(entry.segment_index, 0) for entry in program.named_data},
        findings=verify_parsed(file, STOCK_KERNELS),
    )


def _with_padding(spending: dict[str, int], size: int) -> dict[str, int]:
    return {**spending, "padding": size - sum(spending.values())}


def _spending(file: pte_file.ProgramFile) -> dict[str, int]:
    program = file.program
    constants: Counter[int] = Counter()
    initial_values: Counter[tuple[int, int]] = Counter()
    for tensor in program.tensors():
        with suppress(ExirError):  # External, or a broken reference that the findings report.
            size, index = len(program.tensor_data(tensor) or b""), tensor.data_buffer_idx
            if tensor.allocation_info is None:
                constants[index] = max(constants[index], size)
            else:
                initial_values[tensor.mutable_data_group, index] = size
    payloads = {
        (delegate.processed.location, delegate.processed.index): len(_payload(program, delegate))
        for plan in program.execution_plan
        for delegate in plan.delegates
    }
    named = {entry.segment_index for entry in program.named_data}
    inline = sum(size for (location, _), size in payloads.items() if location == DataLocation.INLINE)
    if not program.constant_segment.offsets:
        inline += constants.total()
    return {
        "tables": file.tables_size - inline,
        "constants": constants.total(),
        "initial state": initial_values.total(),
        "delegate payloads": sum(payloads.values()),
        "named blobs": sum(
            segment.size
            for index, segment in enumerate(program.segments)
            if index in named and (DataLocation.SEGMENT, index) not in payloads
        ),
    }


def _payload(program: Program, delegate: BackendDelegate) -> memoryview:
    with suppress(ExirError):
        return program.delegate_data(delegate)
    return memoryview(b"")


def _method(program: Program, plan: ExecutionPlan) -> MethodSummary:
    counts = Counter(call.op_index for call in plan.calls() if isinstance(call, KernelCall))
    operators: Counter[str] = Counter()
    for index, operator in enumerate(plan.operators):
        operators[str(operator)] += counts[index]
    tensors = (value.val for value in plan.values if isinstance(value.val, Tensor))
    return MethodSummary(
        name=plan.name,
        inputs=[_value(plan, index) for index in plan.inputs],
        outputs=[_value(plan, index) for index in plan.outputs],
        arenas=plan.non_const_buffer_sizes[1:],
        operators=dict(sorted(operators.items())),
        delegates=[
            DelegateSummary(each.id, {spec.key: spec.value for spec in each.compile_specs}, _payload(program, each))
            for each in plan.delegates
        ],
        external_keys=sorted({key for tensor in tensors if (key := tensor.external_key)}),
        disassembly=disassemble(plan),
    )


def _value(plan: ExecutionPlan, index: int) -> ValueSummary:
    if not 0 <= index < len(plan.values):
        return ValueSummary(index, "missing")
    value = plan.values[index].val
    if not isinstance(value, Tensor):
        return ValueSummary(index, type(value).__name__)
    dynamic = value.shape_dynamism != TensorShapeDynamism.STATIC
    planned = value.allocation_info is not None
    return ValueSummary(index, value.scalar_type.dtype_name, value.sizes, value.dim_order, dynamic, planned)
