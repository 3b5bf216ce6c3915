"""All methods of a program as C, over one pool of memory."""

import re
from collections.abc import Iterator, Sequence

from exir_firmware.constants import Constants
from exir_firmware.errors import FirmwareError
from exir_firmware.names import NOT_LOADED
from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.layout import plan_layout
from exir_firmware.plain.method import MethodTranslator
from exir_firmware.plain.steps import Step
from exir_firmware.signatures import model_methods, shape_bytes
from exir_firmware.states import initial_states, restore, token_of
from exir_firmware.statuses import fail
from exir_schema import Program

_CALLS_LIBM = re.compile(
    r"\b(a?(cos|sin|tan)h?|atan2|ceil|erf|exp|expm1|fabs|floor|floored_(ratio|rest)|fmax|fmod|log|log(10|1p|2)|pow|rint"
    r"|sqrt|trunc)f?\("
)
_HAS_A_DELEGATE = re.compile(r"topk|_fft_|complex|view_as_real")


class PlainProgram:
    """The model's methods as C, with a place for each buffer. Their read-only data is added to `constants`."""

    def __init__(self, program: Program, constants: Constants, overlap_io: bool) -> None:
        self._count, initial = 0, initial_states(program)
        states = {place: self._new_buffer(place.size) for place in initial}
        plans = model_methods(program)
        self.methods = [MethodTranslator(program, plan, states, constants, self._new_buffer) for plan in plans]
        if lacking := list(dict.fromkeys(name for method in self.methods for name in method.unsupported)):
            raise FirmwareError(f"Without a runtime, the CPU cannot run {'; '.join(lacking)}. {_remedy(lacking)}")
        self.layout = plan_layout([method.body for method in self.methods], list(states.values()), overlap_io)
        self.ram = self.layout.size + sum(shape_bytes(plan, [*plan.inputs, *plan.outputs]) for plan in plans)
        self.memory_size = max(self.layout.size, 1)
        self.scalar_count = max(len(method.sizes.scalars) for method in self.methods)
        self.reset = [restore(states[p].name, data, constants) for p, data in initial.items() if data is not None]
        self._guard = []
        if token := token_of(program):  # RAM that no reset has written holds no state
            written = f"memcmp({states[token].name}, {constants.add(initial[token] or b'')}, {token.size})"
            self._guard.append(f"if ({written} != 0) {fail(NOT_LOADED)}")

    @property
    def needs_libm(self) -> bool:
        return any(_CALLS_LIBM.search(line) for method in self.methods for line in self.code(method))

    def code(self, method: MethodTranslator) -> Iterator[str]:
        """The statements of the method's function."""
        steps, starts = method.body.steps, method.body.starts
        targets = sorted({step.jump for step in steps if step.jump is not None})
        yield from (f"if (job->step == {n}) goto after_npu_{n};" for n in range(1, method.npu_jobs + 1))
        yield from ["(void)job;"] * (not method.npu_jobs)
        yield from self._guard
        for number, step in enumerate([*steps, Step(["return 0;"])]):
            yield from (f"step_{target}:;" for target in targets if starts[target] == number)
            if not step.is_copy or self.layout.offsets[step.reads[0]] != self.layout.offsets[step.writes[0]]:
                yield from step.code
            for kernel in step.kernels:
                yield from kernel.lines

    def _new_buffer(self, size: int, is_scratch: bool = False, port: tuple[Buffer, int] | None = None) -> Buffer:
        self._count += 1
        return Buffer(self._count, size, is_scratch, port)


def _remedy(lacking: Sequence[str]) -> str:
    if any(map(_HAS_A_DELEGATE.search, lacking)):
        return (
            'Compile with runtime="none" (--runtime none) for an Ethos-U or a Cortex-M target, which puts a top-k, a '
            "sort or an FFT in the Cortex-M's code. Or use the runtime executorch."
        )
    return "Use the runtime executorch, or take that work out of the model: the report says where it is."
