"""The values of a method. Names and field order are those of ExecuTorch's `program.fbs`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self, TypeAlias

from exir_schema.wire import I8, I32, I64, U8, U32, U64, Sizes


class ScalarType(IntEnum):
    """An element type. `dtype_name` is PyTorch's name for it, which is NumPy's too where NumPy has the type."""

    dtype_name: str
    itemsize: int

    def __new__(cls, code: int, dtype_name: str = "", itemsize: int = 0) -> Self:
        member = int.__new__(cls, code)
        member._value_, member.dtype_name, member.itemsize = code, dtype_name, itemsize
        return member

    BYTE = 0, "uint8", 1
    CHAR = 1, "int8", 1
    SHORT = 2, "int16", 2
    INT = 3, "int32", 4
    LONG = 4, "int64", 8
    HALF = 5, "float16", 2
    FLOAT = 6, "float32", 4
    DOUBLE = 7, "float64", 8
    # The schema only reserves the complex types' numbers, but the exporter writes them.
    COMPLEXHALF = 8, "complex32", 4
    COMPLEXFLOAT = 9, "complex64", 8
    COMPLEXDOUBLE = 10, "complex128", 16
    BOOL = 11, "bool", 1
    QINT8 = 12, "qint8", 1
    QUINT8 = 13, "quint8", 1
    QINT32 = 14, "qint32", 4
    BFLOAT16 = 15, "bfloat16", 2
    QUINT4X2 = 16, "quint4x2", 1
    QUINT2X4 = 17, "quint2x4", 1
    BITS16 = 22, "bits16", 2
    FLOAT8E5M2 = 23, "float8_e5m2", 1
    FLOAT8E4M3FN = 24, "float8_e4m3fn", 1
    FLOAT8E5M2FNUZ = 25, "float8_e5m2fnuz", 1
    FLOAT8E4M3FNUZ = 26, "float8_e4m3fnuz", 1
    UINT16 = 27, "uint16", 2
    UINT32 = 28, "uint32", 4
    UINT64 = 29, "uint64", 8

    @classmethod
    def from_dtype_name(cls, name: str) -> Self:
        for member in cls:
            if member.dtype_name == name:
                return member
        raise ValueError(f"ExecuTorch has no element type {name!r}")


class TensorShapeDynamism(IntEnum):
    STATIC = 0
    DYNAMIC_BOUND = 1
    DYNAMIC_UNBOUND = 2


class TensorDataLocation(IntEnum):
    SEGMENT = 0
    EXTERNAL = 1


class DeviceType(IntEnum):
    CPU = 0
    CUDA = 1


@dataclass(slots=True)
class AllocationDetails:
    """A place in a planned arena. Arenas are numbered from 1."""

    memory_id: U32
    memory_offset_low: U32 = 0
    memory_offset_high: U32 = 0

    @classmethod
    def at(cls, memory_id: int, memory_offset: int) -> Self:
        return cls(memory_id, memory_offset & 0xFFFFFFFF, memory_offset >> 32)

    @property
    def memory_offset(self) -> int:
        return self.memory_offset_high << 32 | self.memory_offset_low


@dataclass(slots=True)
class ExtraTensorInfo:
    mutable_data_segments_idx: U64 = 0
    fully_qualified_name: str | None = None
    location: TensorDataLocation = TensorDataLocation.SEGMENT
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


@dataclass(slots=True, kw_only=True)
class Tensor:
    """A tensor's type and place. `Program.tensor_data` and `Program.set_tensor_data` reach its bytes."""

    scalar_type: ScalarType
    storage_offset: I32 = 0
    sizes: Sizes
    dim_order: list[U8]
    requires_grad: bool = False
    data_buffer_idx: U32 = 0
    allocation_info: AllocationDetails | None = None
    layout: I8 = 0
    shape_dynamism: TensorShapeDynamism = TensorShapeDynamism.STATIC
    extra_tensor_info: ExtraTensorInfo | None = None

    @classmethod
    def contiguous(
        cls, scalar_type: ScalarType, sizes: Sequence[int], allocation_info: AllocationDetails | None = None
    ) -> Self:
        """A static tensor in row-major order."""
        order = list(range(len(sizes)))
        return cls(scalar_type=scalar_type, sizes=list(sizes), dim_order=order, allocation_info=allocation_info)

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes) * self.scalar_type.itemsize

    @property
    def name(self) -> str:
        """Its fully qualified name. Most tensors have none, which gives an empty string."""
        return (self.extra_tensor_info and self.extra_tensor_info.fully_qualified_name) or ""

    @property
    def external_key(self) -> str | None:
        """The key of the tensor's data in a `.ptd` file, or None if the data is not external."""
        extra = self.extra_tensor_info
        if extra is None or extra.location != TensorDataLocation.EXTERNAL:
            return None
        return extra.fully_qualified_name or ""

    @property
    def mutable_data_group(self) -> int:
        """Which of the program's `mutable_data_segments` holds the initial value, if there is one."""
        return self.extra_tensor_info.mutable_data_segments_idx if self.extra_tensor_info else 0

    @property
    def has_data(self) -> bool:
        """Whether this is a constant, or state with an initial value."""
        return self.data_buffer_idx > 0 or self.external_key is not None


@dataclass(slots=True)
class Null:
    pass


@dataclass(slots=True)
class Int:
    int_val: I64


@dataclass(slots=True)
class Bool:
    bool_val: bool


@dataclass(slots=True)
class Double:
    double_val: float


@dataclass(slots=True)
class String:
    string_val: str


@dataclass(slots=True)
class IntList:
    """The items are indices of Int values, not the numbers themselves."""

    items: list[I64] = field(default_factory=list)


@dataclass(slots=True)
class DoubleList:
    items: list[float] = field(default_factory=list)


@dataclass(slots=True)
class BoolList:
    items: list[bool] = field(default_factory=list)


@dataclass(slots=True)
class TensorList:
    """The items are indices of Tensor values that come before the list."""

    items: list[I32] = field(default_factory=list)


@dataclass(slots=True)
class OptionalTensorList:
    """As TensorList, with -1 for None."""

    items: list[I32] = field(default_factory=list)


# A member's position is its tag in the file.
KernelTypes: TypeAlias = (
    Null | Int | Bool | Double | Tensor | String | IntList | DoubleList | BoolList | TensorList | OptionalTensorList
)


@dataclass(slots=True)
class EValue:
    val: KernelTypes
