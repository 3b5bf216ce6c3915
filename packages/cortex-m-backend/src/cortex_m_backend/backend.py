"""The back end for each core."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from cortex_m_backend.channels import drop_dead_channels
from cortex_m_backend.cores import CORES, Core, Isa
from cortex_m_backend.fitting import trials
from cortex_m_backend.generation import Style, generate
from cortex_m_backend.layers.library import fft_product_cycles
from cortex_m_backend.program import CProgram
from cortex_m_backend.rounding import cut_after_floats
from cortex_m_backend.running.host import HostRunner, host_compiler
from tosa_opt import (
    NO_LIMITS,
    Backend,
    BackendError,
    BackendRejected,
    Budget,
    Bytes,
    Partition,
    Sample,
    System,
    samples_for,
)
from tosa_spec import Device, Graph, Prices, TosaSpecification, read_graph, write_graph

DELEGATE = "CortexMBackend"
_INTEGERS = TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+cf+doubleround+inexactround")
_WITH_FLOATS = TosaSpecification.create_from_string(f"{_INTEGERS}+FP+fft")


class CortexMBackend(Backend):
    """Compiles for one of the `CORES`. Without `floats` its device has only integers. The clock is for estimates.

    `functions` has the C source of each function that a graph's `ExternalCall` may name. Unless the scratch
    `is_in_sram`, as it is not beside an NPU that uses SRAM only as a cache, the estimates count no SRAM.
    """

    delegate, suits_firmware = DELEGATE, True

    def __init__(
        self,
        name: str,
        *,
        floats: bool = True,
        clock_hz: float = 100e6,
        functions: Mapping[str, str] | None = None,
        is_in_sram: bool = True,
    ) -> None:
        if name not in CORES:
            raise BackendError(f"There is no core {name!r}. Use one of: {', '.join(CORES)}.")
        self.name, self.core, self.clock_hz = name, CORES[name], clock_hz
        self.device, self.functions, self.is_in_sram = _device(self.core, floats), functions, is_in_sram
        self.needs_proof = host_compiler() is not None

    @property
    def system(self) -> System:
        clock = f"{self.name} at {self.clock_hz / 1e6:g} MHz"
        return System(self.core.macs_per_cycle, clock, "no wait states", "Flash", has_fast_scratch=False)

    def rewrite(self, graph: Graph, exact: bool = True) -> None:
        for body in graph.nested():
            drop_dead_channels(body, 8 if self.core.isa is Isa.HELIUM else 4)

    def emit(self, graph: Graph, budget: Budget = NO_LIMITS) -> Partition:
        return self._emitted(graph, budget, _style(budget))

    def prove(self, partition: Partition, sample: Sample | None = None) -> Partition:
        """Where a float's last bit may have changed an integer, the layers on either side are proven apart."""
        try:
            return super().prove(partition, sample)
        except BackendRejected:
            cut = cut_after_floats(partition.graph, samples_for(partition.graph, sample)[0])
            if cut is None:
                raise
        return replace(partition, is_verified=super().prove(self.emit(cut[0], partition.budget), cut[1]).is_verified)

    def fit(self, partition: Partition, sample: Sample | None, budget: Budget) -> Partition:
        best = partition
        if budget.scratch is None or _scratch(best) <= budget.scratch:
            return best
        for graph, style, tiled in trials(partition.graph, self.device, _style(budget), budget.scratch):
            best = min(best, replace(self._emitted(graph, budget, style), tiled=tiled), key=_scratch)
            if _scratch(best) <= budget.scratch:
                break
        if best is partition or not partition.is_verified:
            return best
        return replace(self.prove(replace(best, graph=partition.graph), sample), graph=best.graph)

    def _emitted(self, graph: Graph, budget: Budget, style: Style) -> Partition:
        (program, estimate), tosa = generate(graph, self.core, style, self.functions), write_graph(graph)
        data = replace(program, tosa=_without_locations(tosa)).to_bytes()
        payload = replace(self.payload(tosa, data, copies_inputs=True), flash=estimate.flash)
        estimate = replace(estimate, seconds=estimate.cycles / self.clock_hz, sram=estimate.sram * self.is_in_sram)
        return Partition(tosa, graph, payload, estimate, budget)

    def load(self, data: Bytes, named_data: Mapping[str, Bytes]) -> HostRunner:
        return HostRunner(CProgram.read(data))

    def weight_bytes(self, data: Bytes, named_data: Mapping[str, Bytes]) -> int:
        return len(CProgram.read(data).constants)


def _style(budget: Budget) -> Style:
    is_small = budget.optimize == "size"
    return Style(shares_code=is_small, least_code=is_small, least_workspace=is_small)


def _scratch(partition: Partition) -> int:
    assert partition.estimate is not None
    return partition.estimate.scratch


def _without_locations(tosa: bytes) -> bytes:
    """Those name the user's source files."""
    graph = read_graph(tosa)
    for operator in (operator for body in graph.nested() for operator in body.operators):
        operator.location = ""
    return write_graph(graph)


@cache
def _device(core: Core, floats: bool) -> Device:
    """Back ends that differ only in their clocks have one device, so what is prepared for one suits the other."""
    return Device(spec=_WITH_FLOATS if floats else _INTEGERS, has_library=True, prices=_prices(core))


def _prices(core: Core) -> Prices:
    element = 4 if core.isa is Isa.HELIUM else 16
    return Prices(
        macs_per_cycle=core.macs_per_cycle,
        elementwise=element,
        copy=element / 16,
        pool_tap=element / 4,
        sum_last_axis=element / 3,
        sum_other_axis=element / 3,
        transposed_byte=6,
        butterfly=fft_product_cycles(core),
    )
