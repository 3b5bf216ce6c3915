"""From any ExecuTorch program to an executable that keeps the program's own memory plan."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

import exir_schema as et
from vm_builder.assembler import Label
from vm_builder.builder import ExecBuilder
from vm_builder.bytecode import names
from vm_builder.bytecode.constants import DType, Shape
from vm_builder.bytecode.executable import Executable
from vm_builder.bytecode.operands import VM_STATE, Operand, Register
from vm_builder.executorch.effects import Effects, failure_of, verified
from vm_builder.machine.tensor_builtins import place

BYTES = np.dtype(np.uint8)


def from_program(program: et.Program, *, share_arenas: bool = False) -> Executable:
    """One function for each method, which returns a tuple. Constants and payloads are shared, not copied.

    With `share_arenas`, all methods use the same arenas, as if every method had been loaded before the first call.
    """
    builder = ExecBuilder()
    with verified(program):
        for plan in program.execution_plan:
            with builder.function(plan.name, len(plan.inputs)):
                _Loader(builder, program, plan).emit_method(share_arenas)
    return builder.get()


class _Loader:
    """A value that an instruction may replace has a register. Every register is set before the first instruction."""

    def __init__(self, builder: ExecBuilder, program: et.Program, plan: et.ExecutionPlan) -> None:
        self.builder, self.program, self.plan = builder, program, plan
        self.effects = Effects(plan)
        self.values = self.effects.values
        self.shapes_vary = any(map(self._is_dynamic, range(len(self.values))))
        self.arenas: dict[int, Register] = {}
        self.homes: dict[int, Operand] = {}
        self.registers: dict[int, Register] = {}
        self.delegates = [self._delegate(index, delegate) for index, delegate in enumerate(plan.delegates)]

    def emit_method(self, share_arenas: bool) -> None:
        self._emit_arenas(share_arenas)
        for index, value in enumerate(self.values):
            if isinstance(value, et.Tensor):
                self.homes[index] = self._tensor(value)
        replaced = {index for call in self.plan.calls() for index in self._replaced_by(call)}
        for index in sorted(replaced):
            self.registers[index] = self.builder.emit_value(names.COPY, [self._read(index)])
        for position, index in enumerate(self.plan.inputs):
            self._emit_input(self.builder.r(position), index)
        for chain in self.plan.chains:
            labels = [Label() for _ in range(len(chain.instructions) + 1)]
            for pc, instruction in enumerate(chain.instructions):
                self.builder.place(labels[pc])
                self._emit_instruction(instruction.instr_args, pc, labels)
            self.builder.place(labels[-1])
        self.builder.emit_return(list(map(self._read, self.plan.outputs)))

    def _shared(self, data: memoryview) -> Operand:
        return self.builder.convert_constant(np.frombuffer(data, BYTES), copy=False)

    def _delegate(self, index: int, delegate: et.BackendDelegate) -> list[object]:
        specs = [part for spec in delegate.compile_specs for part in (spec.key, np.frombuffer(spec.value, BYTES))]
        return [VM_STATE, index, delegate.id, self._shared(self.program.delegate_data(delegate)), *specs]

    def _emit_arenas(self, are_shared: bool) -> None:
        plans, owner = (self.program.execution_plan, "") if are_shared else ([self.plan], self.plan.name)
        initial: dict[int, list[tuple[int, Operand]]] = defaultdict(list)
        for value in (each.val for plan in plans for each in plan.values):
            if isinstance(value, et.Tensor) and (at := value.allocation_info):
                data = self.program.tensor_data(value)
                initial[at.memory_id] += [] if data is None else [(at.memory_offset, self._shared(data))]
        for arena, contents in initial.items():
            size = max(size for plan in plans for size in plan.non_const_buffer_sizes[arena : arena + 1])
            head = [VM_STATE, f"{owner}:{arena}", size]
            offsets, blobs = tuple(offset for offset, _ in contents), [blob for _, blob in contents]
            self.arenas[arena] = self.builder.emit_value(names.ARENA, [*head, offsets, *blobs])

    def _tensor(self, tensor: et.Tensor) -> Operand:
        layout: tuple[Shape, DType, Shape] = (tuple(tensor.sizes), _dtype(tensor.scalar_type), tuple(tensor.dim_order))
        if at := tensor.allocation_info:
            return self.builder.emit_value(names.PLACE, [self.arenas[at.memory_id], at.memory_offset, *layout])
        data = self.program.tensor_data(tensor)
        if data is not None:
            return self.builder.convert_constant(place(np.frombuffer(data, BYTES), 0, *layout), copy=False)
        storage = self.builder.emit_value(names.ALLOC, [(tensor.nbytes,), BYTES])
        return self.builder.emit_value(names.PLACE, [storage, 0, *layout])

    def _read(self, index: int) -> Operand:
        if index in self.registers:
            return self.registers[index]
        match self.values[index]:
            case et.Tensor():
                return self.homes[index]
            case et.Int(value) | et.Bool(value) | et.Double(value) | et.String(value):
                return self.builder.convert_constant(value)
            case et.DoubleList(numbers) | et.BoolList(numbers):
                return self.builder.emit_value(names.MAKE_TUPLE, numbers)
            case et.IntList(items) | et.TensorList(items) | et.OptionalTensorList(items):
                return self.builder.emit_value(names.MAKE_TUPLE, [None if i < 0 else self._read(i) for i in items])
        return self.builder.void_arg()

    def _emit_input(self, parameter: Register, index: int) -> None:
        value = self.values[index]
        if isinstance(value, et.Tensor):
            args = [parameter, self.homes[index], tuple(value.dim_order), self._is_dynamic(index)]
            self.builder.emit_call(names.SET_INPUT, args, self.registers.setdefault(index, self.builder.new_register()))
        else:
            self.builder.emit_call(names.EXPECT, [parameter, self._read(index)])

    def _is_dynamic(self, index: int) -> bool:
        value = self.values[index]
        return isinstance(value, et.Tensor) and value.shape_dynamism != et.TensorShapeDynamism.STATIC

    def _replaced_by(self, call: et.InstructionArguments) -> list[int]:
        if isinstance(call, et.MoveCall):
            return [call.move_to]
        if isinstance(call, et.DelegateCall):
            return list(filter(self._is_dynamic, call.args))
        if not isinstance(call, et.KernelCall):
            return []
        name, _, results = self.effects.of_kernel(call)
        return [each for each in results if name == names.VIEW or self._is_dynamic(each) or each not in self.homes]

    def _emit_instruction(self, call: et.InstructionArguments, pc: int, labels: Sequence[Label]) -> None:
        builder = self.builder
        match call:
            case et.KernelCall() if reason := failure_of(self.plan, call):
                builder.emit_fail(reason)
            case et.KernelCall():
                self._emit_kernel(call)
            case et.DelegateCall(index, args):
                delegate = builder.emit_value(names.LOAD_DELEGATE, self.delegates[index])
                returned = builder.emit_value(names.CALL_DELEGATE, [delegate, *map(self._read, args)])
                self._emit_results(returned, args if self.shapes_vary else ())
            case et.MoveCall(source, target):
                builder.emit_call(names.COPY, [self._read(source)], self.registers[target])
            case et.JumpFalseCall(condition, target):
                if condition not in self.registers and self.values[condition] == et.Bool(False) and target != pc:
                    builder.emit_goto(labels[target])
                    return
                holds = builder.emit_value(names.ALL, [self._read(condition)])
                # An if jumps only forward and a FreeCall emits nothing, so the jump itself is left to a goto.
                builder.emit_if(holds, 2)
                builder.emit_goto(labels[pc + 1])
                builder.emit_goto(labels[target])

    def _emit_kernel(self, call: et.KernelCall) -> None:
        name, args, results = self.effects.of_kernel(call)
        operands = list(map(self._read, args))
        if name == names.COPY_INDEX and results and self._is_dynamic(results[0]):
            # This operator grows its target, one row at a time.
            operands[0] = self.homes[results[0]]
        elif name == names.COPY_INDEX:
            results = []
        if len(results) == 1 and (name == names.VIEW or results[0] not in self.homes):
            self.builder.emit_call(name, operands, self.registers[results[0]])
        elif self.shapes_vary or not set(results).issubset(self.effects.flatten(args)):
            self._emit_results(self.builder.emit_value(name, operands), results)
        else:
            self.builder.emit_call(name, operands)

    def _emit_results(self, returned: Register, results: Sequence[int]) -> None:
        """Stores what a call returned, which it could not write in place without knowing the shapes."""
        for from_end, index in enumerate(reversed(results), 1):
            tensor = self.values[index]
            if isinstance(tensor, et.Tensor):
                value = self.builder.emit_value(names.PICK, [returned, from_end, self._read(index)])
                if self._is_dynamic(index):
                    args = [value, self.homes[index], tuple(tensor.dim_order)]
                    self.builder.emit_call(names.FIT, args, self.registers[index])
                else:
                    self.builder.emit_call(names.OVERWRITE, [value, self._read(index)])


def _dtype(scalar_type: et.ScalarType) -> DType:
    """NumPy has no quantized, packed or half-complex types; their elements appear as integers of the same width."""
    try:
        return np.dtype(scalar_type.dtype_name)
    except TypeError:
        return np.dtype(f"{'i' if scalar_type.dtype_name.startswith('qint') else 'u'}{scalar_type.itemsize}")
