"""What the stock ExecuTorch runtime needs for a program: its kernels, and the sizes of its allocators."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import exir_schema as et
from tosac.c_text import identifier
from tosac.firmware.cache_lines import CACHE_LINE, whole_lines
from tosac.firmware.constants import Constants
from tosac.firmware.states import Place, initial_states, restore
from tosac.host_memory import planned_arenas, temporary_memory

# The sizes of the runtime's objects on a 32-bit CPU, in ExecuTorch 1.5.
_POINTER, _EVALUE, _TENSOR, _LIST, _DELEGATE, _CHAIN, _SPEC = 4, 16, 32, 12, 40, 16, 12
_RUNTIME, _METHOD, _HANDLE = 1024, 128, 48  # its own statics with the C library's, a method, and a delegate's heap


class StockProgram:
    """For the methods in `names`. The file itself is the first piece of `constants`."""

    def __init__(self, program: et.Program, names: Sequence[str], constants: Constants, scratch: int) -> None:
        self.plans = list(map(program.method, names))
        data = et.serialize_program(program)
        self.file, self.file_size = constants.add(data), len(data)
        self.arenas = planned_arenas(program)
        *self.arena_starts, self.arenas_size = accumulate(map(_in_lines, self.arenas), initial=0)
        self.temporary_size = _in_lines(temporary_memory(program, scratch))
        self.allocator_size = _in_lines(sum(size + -size % _POINTER for plan in self.plans for size in _objects(plan)))
        self.ram = self.arenas_size + self.temporary_size + self.allocator_size + _RUNTIME
        self.ram += sum(_METHOD + _HANDLE * len(plan.delegates) for plan in self.plans)
        operators = sorted({str(operator) for plan in self.plans for operator in plan.operators})
        self.primitives = [identifier(name).upper() for name in operators if _is_primitive(name)]
        self.kernels = {name: f"tosac_{identifier(name)}" for name in operators if not _is_primitive(name)}
        self.has_delegates = any(plan.delegates for plan in self.plans)
        states = initial_states(program).items()
        self.reset = [restore(self._address(place), data, constants) for place, data in states if data is not None]

    def input_address(self, method: int, index: int) -> str:
        plan = self.plans[method]
        tensor = plan.values[plan.inputs[index]].val
        place = Place.of(tensor) if isinstance(tensor, et.Tensor) else None
        assert place is not None
        return self._address(place)

    def _address(self, place: Place) -> str:
        return f"(arenas + {self.arena_starts[place.arena - 1] + place.offset})"


def _is_primitive(name: str) -> bool:
    return name.startswith("executorch_prim::") or name == "aten::_local_scalar_dense"


def _in_lines(size: int) -> int:
    return max(whole_lines(size), CACHE_LINE)


def _objects(plan: et.ExecutionPlan) -> Iterator[int]:
    """The sizes of what loading the method allocates. Those that need 8-byte alignment include the padding."""
    yield from (_EVALUE * len(plan.values) + _POINTER, len(plan.inputs))
    for value in (each.val for each in plan.values):
        match value:
            case et.Tensor():
                yield _TENSOR + 4 * len(value.sizes)
            case et.IntList(items):
                yield _LIST + (_POINTER + 8) * len(items) + _POINTER
            case et.TensorList(items):
                yield _LIST + 2 * _POINTER * len(items)
            case et.OptionalTensorList(items):
                yield _LIST + 3 * _POINTER * len(items)
            case et.BoolList() | et.DoubleList() | et.String():
                yield 2 * _POINTER
    yield _POINTER + sum(_DELEGATE + _SPEC * len(delegate.compile_specs) for delegate in plan.delegates)
    yield _CHAIN * len(plan.chains)
    for call in plan.calls():
        yield _POINTER * (3 + len(call.args) if isinstance(call, et.KernelCall | et.DelegateCall) else 3)
