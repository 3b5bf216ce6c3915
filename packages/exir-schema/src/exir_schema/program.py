"""The root of `program.fbs`, the tables that hold data, and the way from a tensor or delegate to its bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, TypeVar

from exir_schema.errors import ExirError
from exir_schema.plan import BackendDelegate, BackendDelegateDataReference, DataLocation, ExecutionPlan
from exir_schema.values import ExtraTensorInfo, Tensor, TensorDataLocation
from exir_schema.wire import U32, U64, Blob, Detached, HoldsBlob, Remark, byte_view, lasting_view

T = TypeVar("T")

FORWARD = "forward"
"""The method of a model that has only one."""


@dataclass(slots=True)
class Buffer(HoldsBlob):
    storage: Blob = field(repr=False)


@dataclass(slots=True)
class BackendDelegateInlineData(HoldsBlob):
    data: Blob = field(repr=False)


@dataclass(slots=True)
class DataSegment(HoldsBlob):
    """`offset` and `size` say where `data` lay in the file that was read; writing computes them anew."""

    offset: U64
    size: U64
    data: Annotated[Blob, Detached] = field(default=b"", repr=False)


@dataclass(slots=True)
class SubsegmentOffsets:
    """Where tensors start within one segment. Entry 0 of `offsets` is a placeholder."""

    segment_index: U32 = 0
    offsets: list[U64] = field(default_factory=list)


@dataclass(slots=True)
class NamedData:
    key: str
    segment_index: U32


@dataclass(slots=True)
class Program:
    """An ExecuTorch program, with its data.

    The schema lets data lie inline or in segments. The methods here find it in either place and never copy it;
    writing moves whatever is still referred to into aligned segments.
    """

    version: U32 = 0
    execution_plan: list[ExecutionPlan] = field(default_factory=list)
    constant_buffer: list[Buffer] = field(default_factory=list)
    backend_delegate_data: list[BackendDelegateInlineData] = field(default_factory=list)
    segments: list[DataSegment] = field(default_factory=list)
    constant_segment: SubsegmentOffsets = field(default_factory=SubsegmentOffsets)
    mutable_data_segments: list[SubsegmentOffsets] = field(default_factory=list)
    named_data: list[NamedData] = field(default_factory=list)
    newer_tables: Annotated[tuple[str, ...], Remark] = field(default=(), compare=False, repr=False)
    """The tables in which its file has fields of a newer schema. Writing is refused while there are any."""
    alignments: Annotated[tuple[int, int], Remark] = field(default=(1, 1), compare=False, repr=False)
    """Those of its file's segments and constants, which writing keeps."""

    def method(self, name: str = FORWARD) -> ExecutionPlan:
        for plan in self.execution_plan:
            if plan.name == name:
                return plan
        raise ExirError(f"the program has no method {name!r}; it has {[plan.name for plan in self.execution_plan]}")

    def tensors(self) -> Iterator[Tensor]:
        """The tensors of every method."""
        return (value.val for plan in self.execution_plan for value in plan.values if isinstance(value.val, Tensor))

    def tensor_data(self, tensor: Tensor) -> memoryview | None:
        """The bytes of a constant or of a state's initial value, in `dim_order`; None for any other tensor."""
        if tensor.external_key is not None:
            raise ExirError(f"the data of {tensor.external_key!r} is in a .ptd file; call embed_external_data first")
        index = tensor.data_buffer_idx
        if index == 0:
            return None
        if tensor.allocation_info is not None:
            table = _entry(self.mutable_data_segments, tensor.mutable_data_group, "mutable data segment")
            data = self._subsegment(table, index)
        elif self.constant_segment.offsets:
            data = self._subsegment(self.constant_segment, index)
        else:
            data = byte_view(_entry(self.constant_buffer, index, "constant buffer").storage)
        size = tensor.nbytes
        if not 0 <= size <= len(data):
            raise ExirError(f"the tensor needs {size} bytes, but its data has {len(data)}")
        return data[:size]

    def set_tensor_data(self, tensor: Tensor, data: Blob) -> None:
        """Makes `tensor` a constant or, if it has `allocation_info`, gives it an initial value.

        Read-only data is not copied. Other tensors that shared the old data keep it.
        """
        view = lasting_view(data)
        if len(view) != tensor.nbytes:
            raise ExirError(f"the tensor needs {tensor.nbytes} bytes, but the data has {len(view)}")
        extra = tensor.extra_tensor_info
        if extra is not None:
            extra = replace(extra, location=TensorDataLocation.SEGMENT)
        if tensor.allocation_info is None:
            self._inline_constants()
            tensor.data_buffer_idx = len(self.constant_buffer)
            self.constant_buffer.append(Buffer(view))
        else:
            extra = replace(extra or ExtraTensorInfo(), mutable_data_segments_idx=len(self.mutable_data_segments))
            tensor.data_buffer_idx = 1
            self.mutable_data_segments.append(SubsegmentOffsets(self._add_segment(view), [0, 0]))
        tensor.extra_tensor_info = extra

    def delegate_data(self, delegate: BackendDelegate) -> memoryview:
        reference = delegate.processed
        if reference.location == DataLocation.SEGMENT:
            return self._segment(reference.index)
        return byte_view(_entry(self.backend_delegate_data, reference.index, "inline delegate data").data)

    def add_delegate_data(self, data: Blob) -> BackendDelegateDataReference:
        """Keeps a back end's payload, and returns what `BackendDelegate.processed` needs to refer to it."""
        return BackendDelegateDataReference(DataLocation.SEGMENT, self._add_segment(lasting_view(data)))

    def named_blobs(self) -> dict[str, memoryview]:
        """The data that delegates look up by key."""
        return {entry.key: self._segment(entry.segment_index) for entry in self.named_data}

    def set_named_blob(self, key: str, data: Blob) -> None:
        self.named_data = [entry for entry in self.named_data if entry.key != key]
        self.named_data.append(NamedData(key, self._add_segment(lasting_view(data))))

    def _segment(self, index: int) -> memoryview:
        return byte_view(_entry(self.segments, index, "segment").data)

    def _subsegment(self, table: SubsegmentOffsets, index: int) -> memoryview:
        """From a tensor's offset up to the next one's, so that a tensor that is too large cannot read its neighbour."""
        start = _entry(table.offsets, index, "data offset")
        end = next((offset for offset in table.offsets[index + 1 : index + 2] if offset > start), None)
        return self._segment(table.segment_index)[start:end]

    def _add_segment(self, data: memoryview) -> int:
        self.segments.append(DataSegment(0, len(data), data))
        return len(self.segments) - 1

    def _inline_constants(self) -> None:
        """Turns the constant segment, which cannot grow without a copy, into buffers that are views of it."""
        table = self.constant_segment
        if len(table.offsets) > 1:
            sizes = [0] * len(table.offsets)
            for tensor in self.tensors():
                if tensor.allocation_info is None and 0 < tensor.data_buffer_idx < len(sizes):
                    sizes[tensor.data_buffer_idx] = max(sizes[tensor.data_buffer_idx], tensor.nbytes)
            self.constant_buffer = [Buffer(self._subsegment(table, index)[:size]) for index, size in enumerate(sizes)]
        elif not self.constant_buffer:
            self.constant_buffer = [Buffer(b"")]
        self.constant_segment = SubsegmentOffsets()


def _entry(entries: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(entries):
        raise ExirError(f"{what} {index} does not exist; there are {len(entries)}")
    return entries[index]
