"""Moves a program's data into segments: each distinct blob once, and none that nothing refers to."""

from dataclasses import replace

from exir_schema.plan import BackendDelegate, BackendDelegateDataReference, DataLocation, ExecutionPlan
from exir_schema.program import NamedData, Program, SubsegmentOffsets
from exir_schema.segments import TENSOR_ALIGNMENT, Pool, Rope, lay_out
from exir_schema.values import EValue, ExtraTensorInfo, Tensor


def pack(program: Program, segment_alignment: int, tensor_alignment: int) -> tuple[Program, Rope]:
    """The tables to write, and the segments' bytes. `program` is not changed."""
    packer = _Packer(program)
    plans = [packer.plan(plan) for plan in program.execution_plan]
    named = [NamedData(key, packer.blob_segment(blob)) for key, blob in program.named_blobs().items()]

    constants, constant_offsets = _concatenate(packer.constants, tensor_alignment)
    contents: list[Rope | memoryview] = [constants, *packer.blobs.blobs]
    mutable = []
    if packer.initial_values.blobs:
        initial_values, offsets = _concatenate(packer.initial_values, TENSOR_ALIGNMENT)
        mutable.append(SubsegmentOffsets(len(contents), offsets))
        contents.append(initial_values)
    segments, body = lay_out(contents, segment_alignment)
    return Program(
        program.version, plans, [], [], segments, SubsegmentOffsets(0, constant_offsets), mutable, named
    ), body


def _concatenate(pool: Pool, alignment: int) -> tuple[Rope, list[int]]:
    rope = Rope()
    return rope, [0, *(rope.append(blob, alignment) for blob in pool.blobs)]


class _Packer:
    """Renumbers references to data. Segment 0 holds the constants, and entry 0 of an offset list is a placeholder."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.constants = Pool()
        self.initial_values = Pool()
        self.blobs = Pool()
        self._indices: dict[tuple[int | None, int, int], int] = {}

    def blob_segment(self, blob: memoryview) -> int:
        return 1 + self.blobs.add(blob)

    def plan(self, plan: ExecutionPlan) -> ExecutionPlan:
        values = [self._value(value) for value in plan.values]
        return replace(plan, values=values, delegates=[self._delegate(delegate) for delegate in plan.delegates])

    def _delegate(self, delegate: BackendDelegate) -> BackendDelegate:
        segment = self.blob_segment(self._program.delegate_data(delegate))
        return replace(delegate, processed=BackendDelegateDataReference(DataLocation.SEGMENT, segment))

    def _value(self, value: EValue) -> EValue:
        tensor = value.val
        if not isinstance(tensor, Tensor) or tensor.external_key is not None:
            return value
        data = self._program.tensor_data(tensor)
        if data is None:
            return value
        pool = self.constants if tensor.allocation_info is None else self.initial_values
        place = tensor.mutable_data_group if tensor.allocation_info else None, tensor.data_buffer_idx, len(data)
        if place not in self._indices:  # Methods share weights, which need not be hashed to be seen as equal.
            self._indices[place] = 1 + pool.add(data)
        extra = tensor.extra_tensor_info and replace(tensor.extra_tensor_info, mutable_data_segments_idx=0)
        if extra == ExtraTensorInfo():
            extra = None
        return EValue(replace(tensor, data_buffer_idx=self._indices[place], extra_tensor_info=extra))
