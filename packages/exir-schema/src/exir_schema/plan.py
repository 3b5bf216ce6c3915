"""A method and its instructions. Names and field order are those of ExecuTorch's `program.fbs`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

from exir_schema.values import AllocationDetails, DeviceType, EValue
from exir_schema.wire import I8, I32, I64, U32, U64


@dataclass(slots=True)
class Operator:
    name: str
    overload: str = ""

    def __str__(self) -> str:
        """The name in the runtime's kernel registry, such as `aten::add.out`."""
        return f"{self.name}.{self.overload}" if self.overload else self.name


@dataclass(slots=True)
class KernelCall:
    """`args` holds every argument of the out variant, defaults included, and then the return value again."""

    op_index: I32
    args: list[I32]


@dataclass(slots=True)
class DelegateScratch:
    allocation: AllocationDetails
    size: U64


@dataclass(slots=True)
class DelegateCall:
    """`args` holds the inputs and then the outputs."""

    delegate_index: I32
    args: list[I32]
    scratch: list[DelegateScratch] | None = None


@dataclass(slots=True)
class MoveCall:
    move_from: I32
    move_to: I32


@dataclass(slots=True)
class JumpFalseCall:
    """The destination is absolute within the chain, and may equal its length."""

    cond_value_index: I32
    destination_instruction: I32


@dataclass(slots=True)
class FreeCall:
    value_index: I32


# A member's position is its tag in the file.
InstructionArguments: TypeAlias = KernelCall | DelegateCall | MoveCall | JumpFalseCall | FreeCall


@dataclass(slots=True)
class Instruction:
    instr_args: InstructionArguments


@dataclass(slots=True)
class Frame:
    filename: str
    lineno: I32
    name: str
    context: str


@dataclass(slots=True)
class FrameList:
    items: list[Frame]


@dataclass(slots=True)
class Chain:
    inputs: list[I32] = field(default_factory=list)
    outputs: list[I32] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    stacktrace: list[FrameList] | None = None


class DataLocation(IntEnum):
    INLINE = 0
    SEGMENT = 1


@dataclass(slots=True)
class BackendDelegateDataReference:
    location: DataLocation
    index: U32


@dataclass(slots=True)
class CompileSpec:
    key: str
    value: bytes


@dataclass(slots=True)
class BackendDelegate:
    id: str
    processed: BackendDelegateDataReference
    compile_specs: list[CompileSpec] = field(default_factory=list)


@dataclass(slots=True)
class ContainerMetadata:
    """PyTorch's JSON pytree specifications of the inputs and the outputs."""

    encoded_inp_str: str
    encoded_out_str: str


@dataclass(slots=True)
class NonConstBufferDevice:
    buffer_idx: I32
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


@dataclass(slots=True)
class ExecutionPlan:
    """One method. `non_const_buffer_sizes[i]` is the size of arena `i`; entry 0 is unused."""

    name: str
    container_meta_type: ContainerMetadata | None = None
    values: list[EValue] = field(default_factory=list)
    inputs: list[I32] = field(default_factory=list)
    outputs: list[I32] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    delegates: list[BackendDelegate] = field(default_factory=list)
    non_const_buffer_sizes: list[I64] = field(default_factory=lambda: [0])
    non_const_buffer_device: list[NonConstBufferDevice] | None = None

    def calls(self) -> Iterator[InstructionArguments]:
        """What each instruction of each chain does, in order."""
        return (instruction.instr_args for chain in self.chains for instruction in chain.instructions)
