"""From lowered graphs to payloads: layout, rewrites and the back end, falling back on what that rejects."""

import bisect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from torch.fx import Node

from arm_passes import LoweredProgram, PreparedProgram, Strategy, optimize_graph
from tosa_spec import DType, Graph, Op, Operator, Value, verify, write_graph
from tosac.backends import BackendRejected, compile_partition
from tosac.errors import TosacError
from tosac.layout import assign_layouts
from tosac.options import Options
from tosac.pipeline.clock import Clock
from tosac.pipeline.outcome import Partition
from tosac.targets import Target

_MOST_REJECTIONS = 64
_FUSED = (Op.RESCALE, Op.CLAMP, Op.TABLE, Op.RESHAPE, Op.TRANSPOSE)


@dataclass(frozen=True, eq=False)
class Attempt:
    lowered: LoweredProgram
    partitions: list[Partition]

    @property
    def cycles(self) -> int:
        return sum(p.estimate.cycles for p in self.partitions if p.estimate)

    @property
    def sram(self) -> int:
        return max((p.estimate.sram for p in self.partitions if p.estimate), default=0)


@dataclass
class DelegateCompiler:
    """Remembers what the back end rejected, from one attempt to the next."""

    prepared: PreparedProgram
    target: Target
    clock: Clock
    widened: frozenset[Node] = frozenset()
    _rejected: dict[str, str] = field(default_factory=dict)

    def attempt(self, options: Options, strategy: Strategy) -> Attempt:
        for _ in range(_MOST_REJECTIONS):
            with self.clock.stage("Lowering to TOSA"):
                lowered = self.prepared.lower(self.widened, strategy, self._rejected, keep_movers=not options.fallback)
            if not options.fallback:
                _refuse_fallbacks(lowered)
            partitions = [self._compile(delegate.graph, options) for delegate in lowered.delegates]
            if all(partitions):
                return Attempt(lowered, [partition for partition in partitions if partition])
        raise TosacError(
            f"The back end rejects over {_MOST_REJECTIONS} operators, the last with: {[*self._rejected.values()][-1]}"
        )

    def _compile(self, lowered: Graph, options: Options) -> Partition | None:
        """None if the graph is rejected. The node responsible is then among the rejected."""
        spec = self.prepared.spec
        with self.clock.stage("Assigning layouts"):
            graph = assign_layouts(lowered, self.target.npu)
            optimize_graph(graph, for_vela=self.target.npu is not None)
            _name_after_nodes(graph)
            violations = verify(graph, spec)
        if violations:
            self._reject(violations[0].operator, str(violations[0]))
            return None
        with self.clock.stage("Compiling delegates"):
            try:
                tosa = write_graph(graph)
                compiled = compile_partition(tosa, self.target, options)
            except BackendRejected as error:
                culprit = _first_rejected(
                    graph, lambda part: compile_partition(write_graph(part), self.target, options)
                )
                self._reject(culprit, str(error))
                return None
        return Partition(tosa, graph, compiled.payload, compiled.estimate)

    def _reject(self, culprit: Operator | None, reason: str) -> None:
        if culprit is None or not culprit.location:
            raise TosacError(f"{reason} No single operator is responsible.")
        self._rejected[culprit.location] = reason


def _name_after_nodes(graph: Graph) -> None:
    """So that the back end's layers can be traced to the user's operators.

    Vela names a layer after its last tensor, so what it fuses into an operator takes that operator's name.
    """
    numbers = itertools.count()
    for body in graph.nested():
        users, owners = body.users(), dict[Value, str]()
        for operator in body.operators:
            is_fused = operator.op in _FUSED and len(users[operator.inputs[0]]) == 1
            widens = operator.op is Op.RESCALE and operator.outputs[0].dtype is DType.INT32
            owner = owners.get(operator.inputs[0]) if is_fused and not widens else None
            for value in operator.outputs:
                value.name = f"{owner or operator.location}.{next(numbers)}"
                if owner or operator.op not in _FUSED:
                    owners[value] = owner or operator.location


def _first_rejected(graph: Graph, compile_graph: Callable[[Graph], object]) -> Operator:
    """Bisects for the shortest run of operators, from the start, that the back end rejects."""
    # A prefix must not end inside a pattern that the back end needs whole, such as a product and its rescale.
    ends = [
        end
        for end in range(1, len(graph.operators) + 1)
        if end == len(graph.operators) or graph.operators[end].op not in (Op.RESCALE, Op.CLAMP)
    ]

    def is_rejected(end: int) -> bool:
        operators = graph.operators[:end]
        read = {value for operator in operators for value in operator.inputs}
        loose = [v for operator in operators for v in operator.outputs if v not in read and v.dtype is not DType.INT48]
        try:
            compile_graph(Graph([value for value in graph.inputs if value in read], loose, operators))
        except BackendRejected:
            return True
        return False

    position = min(bisect.bisect_left(ends, True, key=is_rejected), len(ends) - 1)
    return graph.operators[ends[position - 1] if position else 0]


def _refuse_fallbacks(lowered: LoweredProgram) -> None:
    reasons = {placement.origin: placement.reason for placement in reversed(lowered.placements) if placement.reason}
    if reasons:
        listed = "; ".join(f"{origin}: {reason}" for origin, reason in list(reversed(reasons.items()))[:3])
        more = f"; and {len(reasons) - 3} more" if len(reasons) > 3 else ""
        raise TosacError(
            f"The CPU fall-back is off, but it is needed for {listed}{more}. Allow it, or change the model."
        )
