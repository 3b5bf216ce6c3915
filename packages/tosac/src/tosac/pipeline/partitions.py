"""From one lowered graph to its payload: layout, rewrites, the back end, and the proof that the result is right."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from arm_passes import Origin, optimize_graph
from ethosu_sim import Simulator, SimulatorError
from tosa_spec import DType, Graph, Op, Value, verify, write_graph
from tosac.backends import BackendRejected, compile_partition
from tosac.layout import assign_layouts
from tosac.options import Options
from tosac.pipeline.clock import Clock
from tosac.pipeline.outcome import Partition
from tosac.targets import Target
from tosac.verification import Fault, Sample, difference, has_bodies, port_mismatch, repair, samples_for

_MOST_REPAIRS = 64
_ALIGNMENT = 16
_FUSED = (Op.RESCALE, Op.CLAMP, Op.TABLE, Op.RESHAPE, Op.TRANSPOSE)


@dataclass
class PartitionCompiler:
    """`origins` says which of the user's operators each location in a graph stands for."""

    target: Target
    options: Options
    clock: Clock
    origins: Mapping[str, Origin]

    def compile(self, lowered: Graph) -> Partition | Fault:
        target = self.target
        with self.clock.stage("Assigning layouts"):
            graph = self._laid_out(lowered)
            violations = verify(graph, target.spec)
        with self.clock.stage("Compiling delegates"):
            if violations:
                fault = Fault(violations[0].operator, str(violations[0]))
                mended = self._repaired(graph, [], fault.reason, ()) if target.npu else fault
                return fault if isinstance(mended, Fault) else mended
            result = self._try(graph, [])
            return self._repaired(graph, [], result, ()) if isinstance(result, str) else result

    def cycles(self, lowered: Graph) -> int | None:
        """Vela's estimate. None if it refuses the graph, which is not repaired."""
        with self.clock.stage("Pricing forms"):
            result = self._try_if_valid(self._laid_out(lowered), [])
        return None if isinstance(result, str) or result.estimate is None else result.estimate.cycles

    def recompiled(self, graph: Graph) -> Partition | None:
        """For a graph whose layouts and workarounds are settled. None if the back end refuses it."""
        _name_after_nodes(graph)
        return None if isinstance(result := self._try_if_valid(graph, []), str) else result

    def verified(self, partition: Partition, seen: Sample | None) -> Partition | Fault:
        """The partition if its payload computes its graph, else a repaired one that does."""
        samples = samples_for(partition.graph, seen)
        reason = _difference(partition, samples)
        result = self._repaired(partition.graph, samples, reason, partition.repairs) if reason else partition
        return result if isinstance(result, Fault) else replace(result, is_verified=bool(samples))

    def _laid_out(self, lowered: Graph) -> Graph:
        target, spec = self.target, self.target.spec
        assert spec is not None
        graph = assign_layouts(lowered, target.npu)
        # A file for the u55 subset is bound for Vela too.
        npu = target.name if target.npu else "ethos-u55" if spec.is_U55_subset else None
        optimize_graph(graph, for_vela=npu is not None, npu=npu or "")
        _name_after_nodes(graph)
        return graph

    def _repaired(
        self, graph: Graph, samples: Sequence[Sample], reason: str, repairs: tuple[str, ...]
    ) -> Partition | Fault:
        for _ in range(_MOST_REPAIRS):
            mended = repair(graph, samples, self._judge, reason)
            if isinstance(mended, Fault):
                return mended
            changed, graph = mended.changed, mended.graph
            owner = self.origins.get(changed.location, changed.location)
            repairs += (f"{owner}: its {changed.op.name} is written {mended.description}, since {reason}",)
            _name_after_nodes(graph)
            if not isinstance(result := self._try_if_valid(graph, samples), str):
                return replace(result, repairs=repairs)
            reason = result
        return Fault(changed, reason)

    def _judge(self, graph: Graph, samples: Sequence[Sample]) -> str | None:
        return result if isinstance(result := self._try_if_valid(graph, samples), str) else None

    def _try_if_valid(self, graph: Graph, samples: Sequence[Sample]) -> Partition | str:
        violations = verify(graph, self.target.spec)
        return str(violations[0]) if violations else self._try(graph, samples)

    def _try(self, graph: Graph, samples: Sequence[Sample]) -> Partition | str:
        """The partition, or what is wrong with it."""
        tosa = write_graph(graph)
        try:
            compiled = compile_partition(tosa, self.target, self.options)
        except BackendRejected as error:
            return str(error)
        partition = Partition(tosa, graph, compiled.payload, compiled.estimate)
        if not self.target.npu:
            return partition
        try:
            partition = _with_true_fast_scratch(partition) if has_bodies(graph) else partition
        except SimulatorError as error:
            return f"Vela's program fails in the simulator: {error}"
        return port_mismatch(graph, compiled.payload.data) or _difference(partition, samples) or partition


def _with_true_fast_scratch(partition: Partition) -> Partition:
    """Vela's figure leaves out what branches and loops use."""
    estimate = partition.estimate
    assert estimate is not None
    missing = max(Simulator(partition.payload.data).fast_scratch_used() - estimate.fast_scratch, 0)
    missing += -missing % _ALIGNMENT
    return replace(
        partition,
        estimate=replace(estimate, fast_scratch=estimate.fast_scratch + missing, sram=estimate.sram + missing),
    )


def _difference(partition: Partition, samples: Sequence[Sample]) -> str | None:
    fast_scratch = partition.estimate.fast_scratch if partition.estimate else 0
    return difference(partition.graph, partition.payload.data, fast_scratch, samples)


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
