"""Automatic precision: widens the fewest, cheapest layers that reach an accuracy target."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.accuracy.comparison import OutputComparison
from arm_passes.accuracy.figures import Agreement, OutputAccuracy
from arm_passes.accuracy.sqnr import float_results, greatest_losses, layer_errors, simulated
from arm_passes.accuracy.structure import work_per_call
from arm_passes.ir.evaluation import Run, stateful
from arm_passes.ir.graph import all_nodes, reachable
from arm_passes.ir.nodes import origin_of
from arm_passes.ir.origin import Origin
from arm_passes.ir.program import Program
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.structure import passes_on, range_donor, work_of

Samples = Sequence[Sequence[Tensor]]

_WORK_FOR_EACH_VALUE = 50_000_000
_NAMED = 5


@dataclass(frozen=True)
class Widening:
    """`sqnr_db` is the weakest figure of any output. If it misses the target, `obstacles` are the lossiest layers."""

    nodes: frozenset[Node]
    target_db: float
    sqnr_db: float
    obstacles: tuple[Origin, ...] = ()

    @property
    def is_met(self) -> bool:
        return self.sqnr_db >= self.target_db

    def __str__(self) -> str:
        figure = "no difference" if self.sqnr_db == math.inf else f"{self.sqnr_db:.1f} dB in the worst part"
        outcome = f"{figure} with {len({origin_of(node) for node in self.nodes})} operators at 16 bits"
        if self.is_met:
            return f"The accuracy target of {self.target_db:g} dB is met: {outcome}."
        lost = f" The most is lost in {'; '.join(map(str, self.obstacles))}. An override can leave those in float."
        return f"The accuracy target of {self.target_db:g} dB is not met: the best is {outcome}." + lost * bool(
            self.obstacles
        )


def widen_until(
    prepared: PreparedProgram,
    target_db: float,
    samples: Samples,
    progress: Callable[[str], None],
    source: Program | None = None,
) -> Widening:
    """Ranks the 8-bit values by the noise that each adds per unit of work, and bisects on how many to widen.

    It aims at the weakest part of any output. The parts are found in `source`, the canonical program, if it is given.
    """
    plan, source = prepared.plan(), source or prepared.program
    assert plan is not None

    @cache
    def accuracy(nodes: frozenset[Node]) -> list[OutputAccuracy]:
        progress(f"Trying {len(nodes)} operators at 16 bits")
        return compared(source, float_results(prepared.program, samples), simulated(prepared.lower(nodes)))

    def score(nodes: frozenset[Node]) -> float:
        return weakest_db(accuracy(nodes))

    if (plain := score(frozenset())) >= target_db:
        return Widening(frozenset(), target_db, plain)
    weakest = min(range(len(source.outputs)), key=lambda index: accuracy(frozenset())[index].weakest_db)
    probes = list(float_results(prepared.program, _worst_samples(source, samples, accuracy(frozenset())[weakest])))
    computed = (node for node in all_nodes(prepared.program.module) if node.op != "get_attr" and plan.covers(node))
    values = [node for node in computed if _is_read_narrow(node, plan)]
    readers = {node: _readers(node) for node in values if range_donor(node) is None}
    gains = {}
    for done, node in enumerate(readers):
        progress(f"Measuring the sensitivity of value {done + 1} of {len(readers)}")
        gains[node] = _noise_in(compared(source, probes, _rounding(node, prepared, plan)))
        gains[node] /= max(sum(map(work_of, readers[node])), 1)
    ranked = sorted(readers, key=gains.__getitem__, reverse=True)

    def first(count: int) -> frozenset[Node]:
        return frozenset(reader for node in ranked[:count] for reader in readers[node])

    if (best := score(widest := first(len(ranked)))) < target_db:
        weakest = min(range(len(source.outputs)), key=lambda index: accuracy(widest)[index].weakest_db)
        errors = layer_errors(prepared.program, prepared.lower(widest), [sample for sample, _ in probes])
        return Widening(widest, target_db, best, tuple(greatest_losses(prepared.program, errors, weakest)[:_NAMED]))
    count = bisect.bisect_left(range(len(ranked)), True, lo=1, key=lambda n: score(first(n)) >= target_db)
    return Widening(first(count), target_db, score(first(count)))


def compared(
    source: Program, wanted: Iterable[tuple[Sequence[Tensor], list[Tensor]]], run: Run
) -> list[OutputAccuracy]:
    comparison = OutputComparison(source)
    for number, (sample, results) in enumerate(wanted):
        comparison.add(results, run(sample), number)
    return comparison.outputs()


def weakest_db(outputs: Iterable[OutputAccuracy]) -> float:
    return min((output.weakest_db for output in outputs), default=math.inf)


def _worst_samples(source: Program, samples: Samples, weakest: OutputAccuracy) -> Samples:
    """The samples for measuring sensitivity, as many as are affordable, from the worst on. State needs their order."""
    worst = weakest.samples.worst_number if weakest.samples and not source.states else 0
    return [*samples[worst:], *samples[:worst]][: max(_WORK_FOR_EACH_VALUE // max(work_per_call(source), 1), 1)]


def _is_read_narrow(node: Node, plan: Plan) -> bool:
    readers = (user for user in node.users if user.op == "call_function")
    return plan.widths.of(node) == 8 or any(plan.widths.operand_bits(user) == 8 for user in readers)


def _readers(node: Node) -> set[Node]:
    """The operators that must be widened for the value to reach them in 16 bits. For an output, its producer."""
    moved = reachable([node], lambda value: filter(passes_on, value.users))
    return {value if user.op == "output" else user for value in moved for user in value.users if not passes_on(user)}


def _rounding(node: Node, prepared: PreparedProgram, plan: Plan) -> Run:
    """Calls of the float program in which only this value is rounded to 8 bits."""
    encoding = plan.encoding(node, 8)

    def round_it(seen: Node, value: Tensor) -> None:
        if seen is node:
            # Views share memory with inputs and weights, so the tensor gets new storage instead of new contents.
            value.data = torch.from_numpy(encoding.per_tensor().dequantize(encoding.quantize(value.numpy()))).float()

    states = [replace(state, initial=state.initial.detach()) for state in prepared.program.states]
    run = stateful(replace(prepared.program, states=states), observe=round_it)
    return lambda inputs: run([x.clone() for x in inputs])


def _noise_in(outputs: Iterable[OutputAccuracy]) -> float:
    """The sum of the noise-to-signal ratios of each output's weakest part. Even a single miss counts here."""
    total = 0.0
    for output in outputs:
        figure = output.weakest
        if isinstance(figure, Agreement):
            total += (figure.misses / figure.count) ** 2
        elif figure is not None:
            total += math.pow(10, -max(figure.sqnr_db, -100) / 10)
    return total
