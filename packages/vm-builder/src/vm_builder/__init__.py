"""Build, verify, plan and run bytecode, for ExecuTorch's runtime or TVM's."""

from vm_builder.assembler import Label, VMFuncScope
from vm_builder.builder import DelegateRef, ExecBuilder, OptionalTensors
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.instructions import VMFuncKind
from vm_builder.bytecode.operands import Operand, Register, SpecialReg
from vm_builder.errors import (
    ExecutionError,
    FormatError,
    InternalError,
    LoweringError,
    MissingFunctionError,
    PlanError,
    UsageError,
    VMError,
)
from vm_builder.executorch.arenas import SharedStates
from vm_builder.executorch.effects import failure_of
from vm_builder.executorch.loading import from_program
from vm_builder.executorch.lowering import to_program
from vm_builder.executorch.occupancy import PlannedTensor, planned_tensors
from vm_builder.machine.interpreter import Closure
from vm_builder.machine.tensor_builtins import Delegate
from vm_builder.machine.timing import CallRecord, Profile, Timing
from vm_builder.machine.virtual_machine import VirtualMachine
from vm_builder.memory.placement import Block, Group, place_groups
from vm_builder.memory.planner import MemoryPlan, plan_memory
from vm_builder.memory.proof import check_plan
from vm_builder.tensor_type import TensorType

__all__ = [
    "Block",
    "CallRecord",
    "Closure",
    "Delegate",
    "DelegateRef",
    "ExecBuilder",
    "Executable",
    "ExecutionError",
    "FormatError",
    "Group",
    "InternalError",
    "Label",
    "LoweringError",
    "MemoryPlan",
    "MissingFunctionError",
    "Operand",
    "OptionalTensors",
    "PlanError",
    "PlannedTensor",
    "Profile",
    "Register",
    "SharedStates",
    "SpecialReg",
    "TensorType",
    "Timing",
    "UsageError",
    "VMError",
    "VMFuncKind",
    "VMFuncScope",
    "VirtualMachine",
    "check_plan",
    "failure_of",
    "from_program",
    "place_groups",
    "plan_memory",
    "planned_tensors",
    "to_program",
]
