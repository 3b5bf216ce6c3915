"""A method as text. It shows broken programs too, since those are the ones that people need to look at."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from exir_schema.plan import (
    DelegateCall,
    ExecutionPlan,
    FreeCall,
    InstructionArguments,
    JumpFalseCall,
    KernelCall,
    MoveCall,
)
from exir_schema.values import (
    Bool,
    BoolList,
    Double,
    DoubleList,
    Int,
    IntList,
    KernelTypes,
    Null,
    OptionalTensorList,
    String,
    Tensor,
    TensorList,
    TensorShapeDynamism,
)

T = TypeVar("T")

# An operand is repeated wherever it is used, so a long one is cut short.
_MOST_ITEMS = 16
_MOST_CHARACTERS = 80


def disassemble(plan: ExecutionPlan) -> list[str]:
    """A line for each tensor and variable, then one for each instruction. Other values appear where they are used."""
    printer = _Printer(plan)
    lines = [
        f"%{index}: {'' if isinstance(value.val, Tensor) else 'initially '}{printer.declaration(value.val)}"
        for index, value in enumerate(plan.values)
        if printer.is_variable(index)
    ]
    for number, chain in enumerate(plan.chains):
        if len(plan.chains) > 1:
            lines.append(f"chain {number}:")
        lines += (f"{at}: {printer.instruction(step.instr_args)}" for at, step in enumerate(chain.instructions))
    lines.append(f"return {', '.join(map(printer.operand, plan.outputs))}")
    return lines


def _listed(items: Sequence[T], show: Callable[[T], str]) -> str:
    more = [f"... {len(items) - _MOST_ITEMS} more"] if len(items) > _MOST_ITEMS else []
    return f"[{', '.join([*map(show, items[:_MOST_ITEMS]), *more])}]"


def _describe_tensor(tensor: Tensor) -> str:
    words = [tensor.scalar_type.dtype_name + _listed(tensor.sizes, str)]
    if tensor.shape_dynamism != TensorShapeDynamism.STATIC:
        words.append("or smaller" if tensor.shape_dynamism == TensorShapeDynamism.DYNAMIC_BOUND else "unbounded")
    if tensor.dim_order != list(range(len(tensor.sizes))):
        words.append(f"in order {_listed(tensor.dim_order, str)}")
    if tensor.external_key is not None:
        words.append(f"external {tensor.external_key!r}")
    elif tensor.has_data:
        words.append("initialized" if tensor.allocation_info else "constant")
    if tensor.allocation_info:
        words.append(f"at arena {tensor.allocation_info.memory_id} + {tensor.allocation_info.memory_offset}")
    return " ".join(words)


class _Printer:
    def __init__(self, plan: ExecutionPlan) -> None:
        self.plan = plan
        self.operators = [str(operator)[:_MOST_CHARACTERS] for operator in plan.operators]
        self.assigned = set(plan.inputs)
        for call in plan.calls():
            if isinstance(call, MoveCall):
                self.assigned.add(call.move_to)
            elif isinstance(call, KernelCall):
                self.assigned.update(call.args[-1:])

    def is_variable(self, index: int) -> bool:
        value = self.plan.values[index].val
        return isinstance(value, Tensor) or (index in self.assigned and not isinstance(value, TensorList))

    def operand(self, index: int, *, in_list: bool = False) -> str:
        if not 0 <= index < len(self.plan.values):
            return f"%{index}?"
        value = self.plan.values[index].val
        if self.is_variable(index) or (in_list and not isinstance(value, Int | Null)):
            return f"%{index}"
        return self.declaration(value)

    def declaration(self, value: KernelTypes) -> str:
        match value:
            case Tensor():
                return _describe_tensor(value)
            case Int(number) | Bool(number) | Double(number):
                return str(number)
            case String(text):
                return repr(text[:_MOST_CHARACTERS])
            case DoubleList() | BoolList():
                return _listed(value.items, str)
            case IntList(items) | TensorList(items) | OptionalTensorList(items):
                return _listed(items, lambda item: "None" if item == -1 else self.operand(item, in_list=True))
        return "None"

    def instruction(self, call: InstructionArguments) -> str:
        match call:
            case KernelCall(index, args):
                name = self.operators[index] if 0 <= index < len(self.operators) else f"operator {index}?"
                operands = [self.operand(argument) for argument in args]
                return f"{''.join(operands[-1:])} = {name}({', '.join(operands[:-1])})"
            case DelegateCall(index, args):
                delegates = self.plan.delegates
                backend = delegates[index].id[:_MOST_CHARACTERS] if 0 <= index < len(delegates) else "?"
                return f"delegate {index} {backend}({', '.join(map(self.operand, args))})"
            case MoveCall(source, target):
                return f"%{target} = move {self.operand(source)}"
            case JumpFalseCall(condition, destination):
                return f"unless {self.operand(condition)} goto {destination}"
            case FreeCall(index):
                return f"free %{index}"
