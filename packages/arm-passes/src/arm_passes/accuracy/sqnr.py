"""How far a lowered program's values are from the float program's."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from arm_passes.accuracy.figures import decibels
from arm_passes.accuracy.structure import ancestors_of
from arm_passes.errors import ArmPassError
from arm_passes.host.calls import call_delegate
from arm_passes.ir.encoding import AS_INFINITE, HUGE, Array, Floats, Role
from arm_passes.ir.evaluation import Observer, Run, stateful
from arm_passes.ir.graph import copy_module
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import origin_of, sole_user
from arm_passes.ir.operators import Cond, Loop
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
    has_nan: bool = False

    def add(self, exact: Tensor, approximate: Tensor) -> None:
        if not (counted := exact.abs() < AS_INFINITE).all():
            self.has_nan |= bool(exact.isnan().any())
            exact, approximate = exact[counted], approximate[counted]
        exact = exact.double()
        self.signal += float(exact.square().sum())
        self.error += float((exact - approximate).nan_to_num(math.inf).square().sum())

    @property
    def sqnr_db(self) -> float:
        """NaN if the signal is nothing but NaN."""
        return math.nan if self.has_nan and not self.signal else decibels(self.signal, self.error)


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
    return in_float(lowered, stateful(lowered.program, module))


def in_float(lowered: LoweredProgram, run: Run) -> Run:
    """Wraps `run`, which executes `lowered`, to take and return floats in place of integer inputs and outputs."""

    def converting(inputs: Sequence[Tensor]) -> list[Tensor]:
        results = run([fmt.store(x) for fmt, x in zip(lowered.inputs, inputs, strict=True)])
        return [fmt.load(y) for fmt, y in zip(lowered.outputs, results, strict=True)]

    return converting


def measure_sqnr(
    program: Program, lowered: LoweredProgram, samples: Iterable[Sequence[Tensor]], run: Run | None = None
) -> tuple[float | None, int]:
    """The SQNR of the worst float output, and the number of samples. `run` executes what was built of `lowered`."""
    approximate = simulated(lowered) if run is None else in_float(lowered, run)
    noises: dict[int, Noise] = defaultdict(Noise)
    count = 0
    for sample, wanted in float_results(program, samples):
        count += 1
        for position, (want, got) in enumerate(zip(wanted, approximate(sample), strict=True)):
            if want.is_floating_point():
                noises[position].add(want, got)
    return min((noise.sqnr_db for noise in noises.values() if not math.isnan(noise.sqnr_db)), default=None), count


def float_results(
    program: Program, samples: Iterable[Sequence[Tensor]], observe: Observer | None = None
) -> Iterator[tuple[Sequence[Tensor], list[Tensor]]]:
    """Each sample with its results, until a cache is full."""
    exact = stateful(program, observe=observe)
    for count, sample in enumerate(samples):
        try:
            wanted = exact(sample)
        except (IndexError, RuntimeError) as error:
            if count and program.states:
                return
            raise ArmPassError(f"the model fails on sample {count + 1}: {error}") from error
        yield sample, wanted


def layer_errors(program: Program, lowered: LoweredProgram, samples: Iterable[Sequence[Tensor]]) -> list[LayerError]:
    """For each of the user's operators that computes, worst first. `program` is the one that was lowered."""
    encodings = {n: r.encoding for d in lowered.delegates for n, r in d.results.items() if isinstance(r, Quantized)}
    exact: dict[Node, deque[Tensor]] = {node: deque() for node in encodings}  # a loop gives a node several values
    noises: dict[Node, Noise] = defaultdict(Noise)

    def remember(node: Node, value: Tensor) -> None:
        if node in exact:
            exact[node].append(value)

    def compare(node: Node, bits: int, values: Floats) -> None:
        if not exact[node]:  # the float program took the other branch, or fewer iterations
            return
        # What a clamp, a flat part of a function or a softmax discards is no error.
        want, user = exact[node].popleft(), sole_user(node)
        got = torch.from_numpy(values).reshape(want.shape)
        if want.min() <= -HUGE:
            want, got = want[want > -HUGE / 2], got[want > -HUGE / 2]
        if range_donor(node) or (user is not None and user.target is pointwise):
            want = want.clamp(encodings[node].low, encodings[node].high)
        noises[node].add(want, got)

    run_lowered = simulated(lowered, compare)
    for sample, _ in float_results(program, samples, remember):
        run_lowered(sample)
        for unmatched in exact.values():
            unmatched.clear()
    last = {origin_of(node): node for node in encodings if node in noises and Meta(node).role is not Role.MOVES}
    errors = [LayerError(origin, encodings[node].bits, noises[node].sqnr_db) for origin, node in last.items()]
    return sorted(errors, key=lambda error: -math.inf if math.isnan(error.sqnr_db) else error.sqnr_db)


def greatest_losses(program: Program, errors: Iterable[LayerError], output: int | None = None) -> list[Origin]:
    """The operators by how much noise each adds, most first. With `output`, only those that lead to that output."""
    shares = {e.origin: math.pow(10, -max(e.sqnr_db, -100) / 10) for e in errors if not math.isnan(e.sqnr_db)}
    added: dict[Origin, float] = {}

    def walk(module: GraphModule, nodes: Container[Node] | None, entering: float) -> float:
        reached: dict[Node, float] = {}
        for node in (node for node in module.graph.nodes if nodes is None or node in nodes):
            before, origin = (
                max((reached[source] for source in node.all_input_nodes), default=entering),
                origin_of(node),
            )
            if call := Cond.match(node) or Loop.match(node):
                reached[node] = max(walk(body, None, before) for body in call.bodies)
            elif node.op == "call_function" and origin in shares:
                reached[node] = shares[origin]
                added[origin] = max(added.get(origin, 0.0), shares[origin] - before)
            else:
                reached[node] = before
        return reached.get(module.graph.output_node(), entering)

    walk(program.module, None if output is None else set(ancestors_of(program.outputs[output])), 0.0)
    return sorted(added, key=added.__getitem__, reverse=True)
