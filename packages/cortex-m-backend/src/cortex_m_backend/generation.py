"""From a graph to a whole C program, and what that costs."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cortex_m_backend.cores import Core, Mix
from cortex_m_backend.elementwise import LIBM
from cortex_m_backend.lowering import Planner, Routine, lower
from cortex_m_backend.planning import plan_apart, plan_scratch
from cortex_m_backend.program import CProgram, Port
from cortex_m_backend.sharing import Use, share
from cortex_m_backend.steps import Step, Unit
from cortex_m_backend.tensors import STORAGE, Buffer, bytes_of
from tosa_opt import BackendError, Estimate, LayerEstimate, TensorUse, location_behind
from tosa_opt.layout import round_up
from tosa_spec import Graph, Value

_ENTRY = "cortex_m_entry"
_LEAST_ROOM, _MOST_ROOM, _ROOM_SHARE = 512, 4096, 1 / 5
_MOVED_BYTE = Mix(simple=1 / 16, accesses=2 / 16, words=6 / 16, branches=1 / 16)
_INSTRUCTION_BYTES, _STATEMENT_BYTES = 4, 9


class Generated(NamedTuple):
    """A program, and the cost of one call."""

    program: CProgram
    estimate: Estimate


@dataclass(frozen=True, kw_only=True)
class Style:
    """The choices that trade speed for memory."""

    shares_code: bool = False
    """Whether layers that differ only in their numbers are one function."""
    least_code: bool = False
    least_workspace: bool = False
    guard: int = 0
    """If not 0, no memory is used twice, and so many bytes that nothing writes lie around each buffer."""


FASTEST = Style()


def generate(graph: Graph, core: Core, style: Style = FASTEST, functions: Mapping[str, str] | None = None) -> Generated:
    """The graph must be valid and static. Raises `BackendRejected` for an operator that has no kernel.

    `functions` has the C source of each function that an `ExternalCall` names.
    """
    narrow = (value for value in graph.users() if value.data is None and value.dtype.bits <= 16)
    room = min(max(int(max(map(bytes_of, narrow), default=0) * _ROOM_SHARE), _LEAST_ROOM), _MOST_ROOM)
    unit = Unit(core, 0 if style.least_workspace else room, style.least_code)
    planner: Planner = (lambda ins, steps, _: plan_apart(ins, steps, style.guard)) if style.guard else plan_scratch
    routines, constants = lower(graph, unit, planner), _Constants()
    source, main = _source(unit, routines, constants, style.shares_code), routines[-1]
    entry = f"cortex_m_{hashlib.sha256(source.encode()).hexdigest()[:12]}_run"
    files = dict(_users_file(name, prototype, functions or {}) for name, prototype in unit.prototypes.items())
    program = CProgram(
        core=core.name,
        flags=core.flags,
        entry=entry,
        source=source.replace(_ENTRY, entry),
        constants=bytes(constants.data),
        scratch_size=main.plan.size,
        inputs=_ports(graph.inputs, main.inputs),
        outputs=_ports(graph.outputs, main.outputs),
        layers=tuple(step.name for step in main.steps),
        has_floats=any(value.dtype.is_float for body in graph.nested() for value in body.users()),
        needs_libm=bool(files) or ("<math.h>" in source and any(f" {name}(" in source for name in LIBM.values())),
        origins=_origins(graph, main.steps),
        files=files,
    )
    return Generated(program, _estimate(main, core, program))


class _Constants:
    """Equal constants are stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[tuple[bytes, int], int] = {}

    def offset(self, data: bytes, slack: int) -> int:
        if (data, slack) not in self._offsets:
            self._offsets[data, slack] = len(self.data)
            self.data += data.ljust(round_up(len(data) + slack, 8), b"\0")
        return self._offsets[data, slack]


def _function_body(step: Step, offsets: Mapping[Buffer, int], constants: _Constants) -> str:
    lines = []
    for name, tensor in (*step.reads.items(), *step.writes.items()):
        buffer, pointer = tensor.buffer, f"{'const ' * (name in step.reads)}{STORAGE[tensor.dtype]} *"
        if buffer.data is None:
            memory, offset = "scratch", offsets[buffer]
        else:
            memory, offset = "constants", constants.offset(buffer.data, buffer.slack)
        lines.append(f"{pointer}const {name} = ({pointer})({memory} + {offset + tensor.offset});")
    return "\n".join([*lines, step.body.strip()])


def _source(unit: Unit, routines: Sequence[Routine], constants: _Constants, shares_code: bool) -> str:
    placed = [each for routine in routines for each in zip(routine.steps, routine.plan.steps, strict=True)]
    bodies = [_function_body(step, placement.offsets, constants) for step, placement in placed]
    functions, uses = share(bodies) if shares_code else (bodies, [Use(n, [], []) for n in range(len(bodies))])
    text = "".join(functions)
    return unit.render(
        "file",
        entry=_ENTRY,
        core=unit.core.name,
        has_floats=any(word in text for word in ("float", "f32", "f16")),
        kernels=[source.replace("NAME", name) for source, name in unit.kernels.items() if name in "".join(bodies)],
        functions=functions,
        prototypes=unit.prototypes.values(),
        routines=routines,
        uses={step: use for (step, _), use in zip(placed, uses, strict=True)},
        as_comment=lambda name: re.sub(r"[^\w.]", "_", name, flags=re.ASCII).replace(_ENTRY, "_"),
    )


def _users_file(function: str, prototype: str, sources: Mapping[str, str]) -> tuple[str, str]:
    """Its name and its text. The prototype comes first, so that a definition with other types does not compile."""
    if function not in sources:
        raise BackendError(f"The graph calls {prototype} Give the back end that function's source.")
    head = f"#include <stdbool.h>\n#include <stdint.h>\n{prototype}\n#line 1\n"
    return f"kernel_{function.lower()}.c", f"{head}{sources[function]}\n"


def _origins(graph: Graph, steps: Sequence[Step]) -> tuple[str, ...]:
    """The operator and the module that a location describes, without the source line."""
    described = {each.label: each.location.partition(" | ")[2].partition(" at ")[0] for each in graph.operators}
    return tuple(described.get(location_behind(step.name)) or step.name for step in steps)


def _ports(values: Sequence[Value], offsets: Sequence[int]) -> tuple[Port, ...]:
    return tuple(Port(at, value.shape, value.dtype.numpy.name) for value, at in zip(values, offsets, strict=True))


def _code_bytes(source: str) -> int:
    """A rough figure, since only a C compiler knows. The code for other processors does not count."""
    layers = re.sub(r"#else.*?#endif", "", source.partition("/* The layers. */")[2], flags=re.DOTALL)
    return _INSTRUCTION_BYTES * layers.count('\\n"') + _STATEMENT_BYTES * layers.count(";")


def _estimate(routine: Routine, core: Core, program: CProgram) -> Estimate:
    layers, spans = [], {entry: [0, 0] for entry in routine.plan.first.items()}
    for index, (step, (moves, offsets)) in enumerate(zip(routine.steps, routine.plan.steps, strict=True)):
        cycles = step.cycles + sum(move.size for move in moves) * core.cycles(_MOVED_BYTE)
        used = end = 0
        for buffer, offset in sorted(offsets.items(), key=lambda entry: entry[1]):
            used, end = used + max(offset + buffer.size - max(offset, end), 0), max(end, offset + buffer.size)
            spans.setdefault((buffer, offset), [index, index])[1] = index
        layers.append(LayerEstimate(step.name, step.op.name, round(cycles), step.macs, used))
    code = _code_bytes(program.source) + sum(step.hidden_code for step in routine.steps)
    code += _STATEMENT_BYTES * sum(text.count(";") for text in program.files.values())
    return Estimate(
        cycles=sum(layer.cycles for layer in layers),
        macs=sum(layer.macs for layer in layers),
        sram=routine.plan.size,
        scratch=routine.plan.size,
        flash=len(program.constants) + code,
        layers=tuple(layers),
        tensors=tuple(
            TensorUse(buffer.name, "scratch", at, buffer.size, *span) for (buffer, at), span in spans.items()
        ),
    )
