"""How far a lowered program's values are from the float program's."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.errors import ArmPassError
from arm_passes.host.calls import call_delegate
from arm_passes.ir.encoding import AS_INFINITE, HUGE, Array, Floats, Role
from arm_passes.ir.evaluation import Run, stateful
from arm_passes.ir.graph import copy_module
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import origin_of, sole_user
from arm_passes.ir.origin import Origin
from arm_passes.ir.pointwise import pointwise
from arm_passes.ir.program import Program
from arm_passes.lowering.operands import Quantized
from arm_passes.partition.assembly import LoweredProgram
from arm_passes.quantize.structure import range_donor
from tosa_spec import Interpreter, Op, Value


@dataclass
class Noise:
    """Adds up a signal's power and its error's."""

    signal: float = 0.0
    error: float = 0.0

    def add(self, exact: Tensor, approximate: Tensor) -> None:
        counted = exact.abs() < AS_INFINITE
        exact, approximate = exact[counted].double(), approximate[counted].double()
        self.signal += float(exact.square().sum())
        self.error += float((exact - approximate).nan_to_num(math.inf).square().sum())

    @property
    def sqnr_db(self) -> float:
        if not self.error or not self.signal or math.isinf(self.error):
            return math.inf if not self.error else -math.inf
        return 10 * math.log10(self.signal / self.error)


@dataclass(frozen=True)
class LayerError:
    """The SQNR of an operator's result, which includes the errors of all before it."""

    origin: Origin
    bits: int
    sqnr_db: float


def simulated(lowered: LoweredProgram, observe: Callable[[Node, int, Floats], None] | None = None) -> Run:
    """Calls of a lowered program on the model's own inputs. `observe` sees each quantized node's width and values."""
    interpreters = [Interpreter(delegate.graph) for delegate in lowered.delegates]
    watched: dict[Value, list[tuple[Node, Quantized]]] = {}
    for node, result in (item for delegate in lowered.delegates for item in delegate.results.items()):
        if isinstance(result, Quantized):
            value = result.value
            if value.producer is not None and value.producer.op is Op.RESHAPE:  # a later reshape may bypass it
                value = value.producer.inputs[0]
            watched.setdefault(value, []).append((node, result))

    def report(value: Value, array: Array) -> None:
        for node, result in watched.get(value, ()):
            assert observe is not None
            observe(node, result.encoding.bits, result.encoding.dequantize(array.reshape(result.value.shape)))

    def run_delegate(index: int, *inputs: Tensor) -> list[Tensor]:
        arrays = [(x.view(torch.int8) if x.dtype == torch.uint8 else x).numpy() for x in inputs]
        results = interpreters[index].run(arrays, observe and report)
        formats = (fmt for _, fmt in lowered.delegates[index].outputs)
        return [torch.from_numpy(np.array(y)).view(fmt.dtype) for y, fmt in zip(results, formats, strict=True)]

    module = copy_module(lowered.program.module, {call_delegate: run_delegate})
    return _in_float(lowered, stateful(lowered.program, module))


def _in_float(lowered: LoweredProgram, run: Run) -> Run:
    def converting(inputs: Sequence[Tensor]) -> list[Tensor]:
        results = run([fmt.store(x) for fmt, x in zip(lowered.inputs, inputs, strict=True)])
        return [fmt.load(y) for fmt, y in zip(lowered.outputs, results, strict=True)]

    return converting


def measure_sqnr(
    program: Program, lowered: LoweredProgram, samples: Iterable[Sequence[Tensor]], run: Run | None = None
) -> tuple[float | None, int]:
    """The SQNR of the worst float output, and the number of samples. `run` executes what was built of `lowered`."""
    return output_sqnr(program, simulated(lowered) if run is None else _in_float(lowered, run), samples)


def output_sqnr(program: Program, approximate: Run, samples: Iterable[Sequence[Tensor]]) -> tuple[float | None, int]:
    noises: dict[int, Noise] = {}
    exact, count = stateful(program), 0
    for sample in samples:
        try:
            wanted = exact(sample)
        except (IndexError, RuntimeError) as error:
            if count and program.states:  # a cache is full
                break
            raise ArmPassError(f"the model fails on sample {count + 1}: {error}") from error
        count += 1
        for position, (want, got) in enumerate(zip(wanted, approximate(sample), strict=True)):
            if want.is_floating_point():
                noises.setdefault(position, Noise()).add(want, got)
    return min((noise.sqnr_db for noise in noises.values()), default=None), count


def layer_errors(program: Program, lowered: LoweredProgram, samples: Iterable[Sequence[Tensor]]) -> list[LayerError]:
    """For each of the user's operators that computes, worst first. `program` is the one that was lowered."""
    exact: dict[Node, Tensor] = {}
    encodings = {n: r.encoding for d in lowered.delegates for n, r in d.results.items() if isinstance(r, Quantized)}
    noises: dict[Node, Noise] = {}

    def compare(node: Node, bits: int, values: Floats) -> None:
        # What a clamp, a flat part of a function or a softmax discards is no error.
        want, user = exact[node], sole_user(node)
        if range_donor(node) or want.min() <= -HUGE or (user is not None and user.target is pointwise):
            want = want.clamp(encodings[node].low, encodings[node].high)
        noises.setdefault(node, Noise()).add(want, torch.from_numpy(values).reshape(want.shape))

    run_exact, run_lowered = stateful(program, observe=exact.__setitem__), simulated(lowered, compare)
    for sample in samples:
        run_exact(sample)
        run_lowered(sample)
    last = {origin_of(node): node for node in encodings if node in noises and Meta(node).role is not Role.MOVES}
    errors = [LayerError(origin, encodings[node].bits, noises[node].sqnr_db) for origin, node in last.items()]
    return sorted(errors, key=lambda error: error.sqnr_db)
