"""What the instructions of an ExecuTorch program read and write, as far as the program itself tells."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import exir_schema as et
from vm_builder.bytecode import names
from vm_builder.errors import FormatError, VMError


@contextmanager
def verified(program: et.Program) -> Iterator[None]:
    """Checks the program, and reports whatever else is wrong with it, inside the block, as a FormatError."""
    try:
        # Kernels are the caller's here, so the stock runtime's signatures and limits on shapes do not apply.
        findings = [each for each in et.verify_program(program, {}) if each.rule not in _RUNTIME_LIMITS]
        if findings:
            raise et.VerificationError(findings)
        yield
    except (et.ExirError, VMError) as error:
        raise FormatError(str(error)) from error


_RUNTIME_LIMITS = ("functional-operator", "unbounded-shape")


class KernelEffect(NamedTuple):
    """`args` are what the kernel takes; `results` are the values that it sets, lists flattened."""

    name: str
    args: list[int]
    results: list[int]


def failure_of(plan: et.ExecutionPlan, call: et.InstructionArguments) -> str | None:
    """The reason that `emit_fail` was given, if this is the instruction that it became."""
    if isinstance(call, et.KernelCall) and call.args and str(plan.operators[call.op_index]) == names.ITEM:
        tensor = plan.values[call.args[0]].val
        if isinstance(tensor, et.Tensor) and not tensor.nbytes and tensor.extra_tensor_info:
            return tensor.extra_tensor_info.fully_qualified_name
    return None


class Effects:
    def __init__(self, plan: et.ExecutionPlan) -> None:
        self.values = [value.val for value in plan.values]
        self._names = list(map(str, plan.operators))

    def of_kernel(self, call: et.KernelCall) -> KernelEffect:
        name = self._names[call.op_index]
        if name == names.COPY_INDEX:
            return KernelEffect(name, call.args, call.args[:1])
        return KernelEffect(name, call.args[:-1], self.flatten(call.args[-1:]))

    def flatten(self, indices: Iterable[int]) -> list[int]:
        """Replaces each list of tensors by its items."""
        flat = []
        for index in indices:
            value = self.values[index]
            flat += value.items if isinstance(value, et.TensorList | et.OptionalTensorList) else [index]
        return [index for index in flat if index >= 0]
