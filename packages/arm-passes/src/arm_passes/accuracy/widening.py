"""Automatic precision: widens the fewest, cheapest layers that reach an accuracy target."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.accuracy.sqnr import layer_errors, measure_sqnr, output_sqnr
from arm_passes.ir.evaluation import stateful
from arm_passes.ir.graph import all_nodes
from arm_passes.ir.nodes import origin_of
from arm_passes.ir.origin import Origin
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.structure import passes_on, range_donor, work_of

Samples = Sequence[Sequence[Tensor]]


@dataclass(frozen=True)
class Widening:
    """`obstacles` is empty if the target was met. Otherwise it names the layers that lose the most."""

    nodes: frozenset[Node]
    target_db: float
    sqnr_db: float
    obstacles: tuple[Origin, ...] = ()

    def __str__(self) -> str:
        outcome = f"{self.sqnr_db:.1f} dB with {len({origin_of(node) for node in self.nodes})} operators at 16 bits"
        if self.sqnr_db >= self.target_db:
            return f"The accuracy target of {self.target_db:g} dB is met: {outcome}."
        return (
            f"The accuracy target of {self.target_db:g} dB is not met: the best is {outcome}. "
            f"The most is lost in {'; '.join(map(str, self.obstacles))}. An override can leave those in float."
        )


def widen_until(
    prepared: PreparedProgram, target_db: float, samples: Samples, progress: Callable[[str], None]
) -> Widening:
    """Ranks the 8-bit values by the noise that each adds per unit of work, and bisects on how many to widen."""
    plan = prepared.plan()
    assert plan is not None

    @cache
    def score(nodes: frozenset[Node]) -> float:
        progress(f"Trying {len(nodes)} operators at 16 bits")
        sqnr = measure_sqnr(prepared.program, prepared.lower(nodes), samples)[0]
        return math.inf if sqnr is None else sqnr

    if (plain := score(frozenset())) >= target_db:
        return Widening(frozenset(), target_db, plain)
    computed = (node for node in all_nodes(prepared.program.module) if node.op != "get_attr" and plan.covers(node))
    values = [node for node in computed if _is_read_narrow(node, plan)]
    readers = {node: _readers(node) for node in values if range_donor(node) is None}
    gains = {}
    for done, node in enumerate(readers):
        progress(f"Measuring the sensitivity of value {done + 1} of {len(readers)}")
        gains[node] = _noise_from(node, prepared, plan, samples[:1]) / max(sum(map(work_of, readers[node])), 1)
    ranked = sorted(readers, key=gains.__getitem__, reverse=True)

    def first(count: int) -> frozenset[Node]:
        return frozenset(reader for node in ranked[:count] for reader in readers[node])

    if (best := score(first(len(ranked)))) < target_db:
        return Widening(first(len(ranked)), target_db, best, _obstacles(prepared, first(len(ranked)), samples[:1]))
    count = bisect.bisect_left(range(len(ranked)), True, lo=1, key=lambda n: score(first(n)) >= target_db)
    return Widening(first(count), target_db, score(first(count)))


def _is_read_narrow(node: Node, plan: Plan) -> bool:
    readers = (user for user in node.users if user.op == "call_function")
    return plan.widths.of(node) == 8 or any(plan.widths.operand_bits(user) == 8 for user in readers)


def _readers(node: Node) -> set[Node]:
    """The operators that must be widened for the value to reach them in 16 bits. For an output, its producer."""
    found, pending = set[Node](), [node]
    while pending:
        value = pending.pop()
        for user in value.users:
            if passes_on(user):
                pending.append(user)
            else:
                found.add(value if user.op == "output" else user)
    return found


def _noise_from(node: Node, prepared: PreparedProgram, plan: Plan, samples: Samples) -> float:
    """The share of noise in the output when only this value is rounded to 8 bits."""
    encoding = plan.encoding(node, 8)

    def round_it(seen: Node, value: Tensor) -> None:
        if seen is node:
            # Views share memory with inputs and weights, so the tensor gets new storage instead of new contents.
            value.data = torch.from_numpy(encoding.per_tensor().dequantize(encoding.quantize(value.numpy()))).float()

    def noisy(inputs: Sequence[Tensor]) -> list[Tensor]:
        return stateful(prepared.program, observe=round_it)([x.clone() for x in inputs])

    sqnr = output_sqnr(prepared.program, noisy, samples)[0]
    return 0.0 if sqnr is None else math.pow(10, -max(sqnr, -100) / 10)


def _obstacles(prepared: PreparedProgram, nodes: frozenset[Node], samples: Samples) -> tuple[Origin, ...]:
    """The layers across which the SQNR falls furthest."""
    scores = {e.origin: e.sqnr_db for e in layer_errors(prepared.program, prepared.lower(nodes), samples)}
    reached: dict[Node, float] = {}
    added: dict[Origin, float] = {}
    for node in prepared.program.module.graph.nodes:
        before = max((reached[source] for source in node.all_input_nodes), default=0.0)
        origin = origin_of(node)
        reached[node] = math.pow(10, -max(scores[origin], -100) / 10) if origin in scores else before
        added[origin] = max(added.get(origin, 0.0), reached[node] - before)
    return tuple(sorted(scores, key=added.__getitem__, reverse=True)[:5])
