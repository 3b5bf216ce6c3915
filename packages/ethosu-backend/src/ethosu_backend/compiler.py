"""Compiles graphs with Vela, and repairs them until the payload is right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ethosu_backend.products.splicing import with_runtime_weights
from ethosu_backend.repair import repair
from ethosu_backend.vela import run_vela
from ethosu_backend.vela_config import VelaConfig
from ethosu_backend.verification import payload_fault, port_mismatch
from ethosu_sim import Simulator, SimulatorError
from tosa_opt import (
    Backend,
    BackendRejected,
    Budget,
    Estimate,
    Partition,
    Repair,
    Sample,
    has_bodies,
    name_after_locations,
    samples_for,
)
from tosa_spec import Graph, write_graph

_MOST_REPAIRS = 64
_ALIGNMENT = 16


@dataclass(frozen=True)
class VelaCompiler:
    """Vela with one configuration and one budget. Its methods raise `BackendRejected`."""

    backend: Backend
    config: VelaConfig
    budget: Budget

    def translated(self, graph: Graph, tosa: bytes | None = None) -> Partition:
        """The compiled graph, repaired if Vela refuses it as it is."""
        try:
            return self.as_it_is(graph, tosa)
        except BackendRejected as error:
            try:
                return self._repaired(graph, [], str(error), ())
            except BackendRejected as unrepaired:
                raise (error if error.culprit else unrepaired) from None

    def proven(self, partition: Partition, seen: Sample | None) -> Partition:
        """The partition if its payload computes its graph, else a repaired one that does."""
        samples = samples_for(partition.graph, seen)
        if isinstance(result := _checked(partition, samples), str):
            result = replace(self._repaired(partition.graph, samples, result, partition.repairs), tiled=partition.tiled)
        return replace(result, is_verified=bool(samples))

    def written(self, graph: Graph) -> bytes:
        self.backend.require_valid(graph)
        return write_graph(graph)

    def as_it_is(self, graph: Graph, tosa: bytes | None = None) -> Partition:
        """`tosa` is the graph's file, if it has been `written` already."""
        tosa = tosa or self.written(graph)
        output = run_vela(tosa, self.config, self.budget)
        if self.backend.device.has_runtime_weights:
            output = with_runtime_weights(output, graph, self.config)
        data, estimate = output.payload, output.estimate
        estimate = _with_true_fast_scratch(data, estimate) if has_bodies(graph) else estimate
        if mismatch := port_mismatch(graph, data):
            raise BackendRejected(mismatch)
        # The delegate copies its inputs to its scratch.
        return Partition(tosa, graph, self.backend.payload(tosa, data, copies_inputs=True), estimate, self.budget)

    def _repaired(self, graph: Graph, samples: Sequence[Sample], reason: str, repairs: tuple[Repair, ...]) -> Partition:
        for _ in range(_MOST_REPAIRS):
            graph, changed, made = repair(graph, samples, self._judge, reason, self.budget.exact)
            name_after_locations(graph)
            repairs += (made,)
            if not isinstance(result := self._tried(graph, samples), str):
                return replace(result, repairs=repairs)
            reason = result
        raise BackendRejected(reason, changed)

    def _judge(self, graph: Graph, samples: Sequence[Sample]) -> str | None:
        return result if isinstance(result := self._tried(graph, samples), str) else None

    def _tried(self, graph: Graph, samples: Sequence[Sample]) -> Partition | str:
        """The partition, or what is wrong with it."""
        try:
            partition = self.as_it_is(graph)
        except BackendRejected as error:
            return str(error)
        return _checked(partition, samples)


def _with_true_fast_scratch(payload: bytes, estimate: Estimate) -> Estimate:
    """Vela's figure leaves out what branches and loops use."""
    try:
        missing = max(Simulator(payload).fast_scratch_used() - estimate.fast_scratch, 0)
    except SimulatorError as error:
        raise BackendRejected(f"Vela's program fails in the simulator: {error}") from error
    missing += -missing % _ALIGNMENT
    return replace(estimate, fast_scratch=estimate.fast_scratch + missing, sram=estimate.sram + missing)


def _checked(partition: Partition, samples: Sequence[Sample]) -> Partition | str:
    """The partition, or what is wrong with it. Where Vela lets kernels overlap too far, that is mended first."""
    if not (reason := _fault(partition, samples)):
        return partition
    data = partition.payload.data
    try:
        simulator = Simulator(data)
        mended = data.replace(simulator.payload.commands, simulator.safe_commands(), 1)
    except SimulatorError:
        return reason
    if mended == data:
        return reason
    partition = replace(partition, payload=replace(partition.payload, data=mended))
    return _fault(partition, samples) or partition


def _fault(partition: Partition, samples: Sequence[Sample]) -> str | None:
    fast_scratch = partition.estimate.fast_scratch if partition.estimate else 0
    return payload_fault(partition.graph, partition.payload.data, fast_scratch, samples)
