"""Checks a Program for what makes the ExecuTorch runtime refuse it, abort, or compute wrong numbers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias, get_args

from exir_schema.errors import ExirError, Finding
from exir_schema.kernels import STOCK_KERNELS, Kernels, is_functional, value_types
from exir_schema.plan import (
    DelegateCall,
    ExecutionPlan,
    FreeCall,
    InstructionArguments,
    JumpFalseCall,
    KernelCall,
    MoveCall,
)
from exir_schema.program import Program
from exir_schema.values import (
    AllocationDetails,
    Bool,
    Int,
    IntList,
    KernelTypes,
    Null,
    OptionalTensorList,
    ScalarType,
    Tensor,
    TensorList,
    TensorShapeDynamism,
)

Problems: TypeAlias = Iterator[tuple[str, str]]  # A rule's name and a message.

_HIGHEST_RANK = 16
_VALUE_TYPES = get_args(KernelTypes)
_VIEW = "executorch_prim::et_view"


def verify_program(program: Program, kernels: Kernels = STOCK_KERNELS) -> list[Finding]:
    """Every broken rule; none if the program is valid. Calls are checked against the signatures in `kernels`."""
    findings = _located("program", _check_program(program))
    for plan in program.execution_plan:
        findings += _MethodVerifier(program, plan, kernels).findings()
    return findings


def _located(where: str, problems: Problems) -> list[Finding]:
    return [Finding(rule, where, message) for rule, message in problems]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _check_index(what: str, index: int, count: int) -> Problems:
    if not 0 <= index < count:
        yield "index", f"{what} {index} does not exist; there are {count}"


def _check_program(program: Program) -> Problems:
    if program.version != 0:
        yield "version", f"the version is {program.version}, and the runtime loads only 0"
    for name in _repeated(plan.name for plan in program.execution_plan):
        yield "duplicate-name", f"several methods are named {name!r}"
    for key in _repeated(entry.key for entry in program.named_data):
        yield "duplicate-name", f"several blobs are named {key!r}"
    for entry in program.named_data:
        yield from _check_index("a named blob's segment", entry.segment_index, len(program.segments))
    for table in (program.constant_segment, *program.mutable_data_segments):
        if len(table.offsets) > 1:
            yield from _check_index("segment", table.segment_index, len(program.segments))
    if program.constant_buffer and program.constant_segment.offsets:
        yield "constant-buffer", "constants are both in constant_buffer and in constant_segment; use set_tensor_data"


class _MethodVerifier:
    def __init__(self, program: Program, plan: ExecutionPlan, kernels: Kernels) -> None:
        self.program, self.plan = program, plan
        self.values = [value.val for value in plan.values]
        self.signatures = [kernels.get(str(operator)) for operator in plan.operators]
        calls = list(plan.calls())
        # A move replaces a value, type and all, so the declared one says nothing.
        self.moved = {call.move_to for call in calls if isinstance(call, MoveCall)}
        views = {index for index, operator in enumerate(plan.operators) if operator.name == _VIEW}
        self.given_memory = {*plan.inputs, *plan.outputs, *self.moved}.union(
            *(call.args[-1:] for call in calls if isinstance(call, KernelCall) and call.op_index in views)
        )

    def findings(self) -> list[Finding]:
        name = self.plan.name[:80]
        findings = _located(name, self._check_method())
        for index, value in enumerate(self.values):
            findings += _located(f"{name}, value {index}", self._check_value(index, value))
        for number, chain in enumerate(self.plan.chains):
            where = f"{name}, chain {number}" if number else name
            findings += _located(where, self._check_values([*chain.inputs, *chain.outputs]))
            for index, instruction in enumerate(chain.instructions):
                problems = self._check_instruction(instruction.instr_args, len(chain.instructions))
                findings += _located(f"{where}, instruction {index}", problems)
        return findings

    def _check_method(self) -> Problems:
        plan = self.plan
        if not plan.chains:
            yield "no-chain", "a method needs a chain, even an empty one"
        if not plan.non_const_buffer_sizes or min(plan.non_const_buffer_sizes[1:], default=0) < 0:
            yield "arena-sizes", "non_const_buffer_sizes must be an unused entry and then each arena's size"
        yield from self._check_values([*plan.inputs, *plan.outputs])
        for device in plan.non_const_buffer_device or ():
            yield from _check_index("arena", device.buffer_idx, len(plan.non_const_buffer_sizes))
        for operator, signature in zip(plan.operators, self.signatures, strict=True):
            if signature is None and is_functional(operator):
                yield "functional-operator", f"the runtime has no kernel {operator}; name its out variant"
        for index, delegate in enumerate(plan.delegates):
            try:
                self.program.delegate_data(delegate)
            except ExirError as error:
                yield "data", f"delegate {index}: {error}"

    def _check_values(self, indices: list[int]) -> Problems:
        """Reports the first bad index only, so that findings stay few however long the list."""
        count = len(self.values)
        if indices and not 0 <= min(indices) <= max(indices) < count:
            yield from _check_index("value", next(index for index in indices if not 0 <= index < count), count)

    def _check_value(self, index: int, value: KernelTypes) -> Problems:
        match value:
            case Tensor():
                yield from self._check_tensor(value)
            case IntList(items):
                if not all(self._is(item, Int, len(self.values)) for item in items):
                    yield "list-item", "an IntList's items must be indices of Int values, not the numbers themselves"
            case TensorList(items):
                if not all(self._is(item, Tensor, index) for item in items):
                    yield "list-item", "a TensorList's items must be indices of tensors that come before it"
            case OptionalTensorList(items):
                if not all(item == -1 or self._is(item, (Tensor, Null), index) for item in items):
                    yield "list-item", "an OptionalTensorList's items must be -1 or tensors that come before it"
            case _ if not isinstance(value, _VALUE_TYPES):
                yield "unset-union", f"{type(value).__name__} is not a kind of value; None is written as Null()"

    def _is(self, index: int, kinds: type | tuple[type, ...], before: int) -> bool:
        return 0 <= index < before and isinstance(self.values[index], kinds)

    def _check_tensor(self, tensor: Tensor) -> Problems:
        rank = len(tensor.sizes)
        if rank > _HIGHEST_RANK or min(tensor.sizes, default=0) < 0:
            yield "sizes", f"a tensor has at most {_HIGHEST_RANK} sizes, none negative, not {tensor.sizes[:20]}"
            return
        if sorted(tensor.dim_order) != list(range(rank)):
            yield "dim-order", f"the dim order {tensor.dim_order[:20]} is not an order of {rank} dimensions"
        if tensor.storage_offset:
            yield "storage-offset", "the storage offset must be 0; move the tensor's memory offset instead"
        if tensor.shape_dynamism == TensorShapeDynamism.DYNAMIC_UNBOUND:
            yield "unbounded-shape", "the runtime needs an upper bound for every shape"
        if tensor.allocation_info is not None:
            yield from self._check_allocation(tensor.allocation_info, tensor.nbytes, tensor.scalar_type.itemsize)
        if tensor.external_key == "":
            yield "external-key", "an external tensor needs a fully_qualified_name, its key in the .ptd file"
        elif tensor.external_key is None and tensor.data_buffer_idx:
            try:
                self.program.tensor_data(tensor)
            except ExirError as error:
                yield "data", str(error)

    def _check_allocation(self, allocation: AllocationDetails, size: int, alignment: int) -> Problems:
        arena, offset, arenas = allocation.memory_id, allocation.memory_offset, self.plan.non_const_buffer_sizes
        if not 1 <= arena < len(arenas):
            yield "arena", f"arena {arena} does not exist; they count from 1, and there are {max(len(arenas) - 1, 0)}"
        elif not 0 <= offset <= arenas[arena] - size:
            yield "arena", f"bytes {offset} to {offset + size} do not fit in arena {arena}, of {arenas[arena]} bytes"
        if offset % alignment:
            yield "alignment", f"the offset {offset} is not a multiple of the element size, {alignment}"

    def _check_instruction(self, call: InstructionArguments, length: int) -> Problems:
        match call:
            case KernelCall(operator, args):
                broken = [*_check_index("operator", operator, len(self.signatures)), *self._check_values(args)]
                yield from broken or self._check_arguments(call)
            case DelegateCall(delegate, args, scratch):
                yield from _check_index("delegate", delegate, len(self.plan.delegates))
                yield from self._check_values(args)
                for buffer in scratch or ():
                    yield from self._check_allocation(buffer.allocation, buffer.size, 1)
            case MoveCall(source, target):
                yield from self._check_values([source, target])
            case JumpFalseCall(condition, destination):
                if not 0 <= destination <= length:
                    yield "jump", f"it jumps to {destination}, outside the chain's {length} instructions"
                yield from list(self._check_values([condition])) or self._check_condition(condition)
            case FreeCall(index):
                if not self._is(index, Tensor, len(self.values)):
                    yield "free", f"value {index} is not a tensor, so it cannot be freed"
            case _:
                yield "unset-union", f"{type(call).__name__} is not a kind of instruction"

    def _check_condition(self, index: int) -> Problems:
        value = self.values[index]
        is_boolean = isinstance(value, Bool) or (isinstance(value, Tensor) and value.scalar_type == ScalarType.BOOL)
        if not is_boolean and index not in self.moved:
            yield "jump", f"the condition, value {index}, is neither a Bool nor a bool tensor"

    def _check_arguments(self, call: KernelCall) -> Problems:
        operator, signature = self.plan.operators[call.op_index], self.signatures[call.op_index]
        if signature is None:
            return
        if len(call.args) != len(signature):
            expected = f"{len(signature)} arguments, the return value included ({', '.join(signature)})"
            yield "argument-count", f"{operator} takes {expected}, not {len(call.args)}"
            return
        for position, (index, argument) in enumerate(zip(call.args, signature, strict=True)):
            value = self.values[index]
            if index in self.moved:
                continue
            if not isinstance(value, value_types(argument)):
                found = f"value {index} is {type(value).__name__}"
                yield "argument-type", f"argument {position} of {operator} is {argument.rstrip('!')}, but {found}"
            elif isinstance(value, Tensor) and value.allocation_info is None:
                if value.has_data and argument.endswith("!"):
                    yield "writes-constant", f"{operator} writes to value {index}, which is a constant"
                # The caller may supply a named buffer's memory.
                elif not (value.has_data or index in self.given_memory or value.extra_tensor_info or 0 in value.sizes):
                    yield "no-memory", f"{operator} uses value {index}, which has neither data nor planned memory"
