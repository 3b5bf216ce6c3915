"""Faults that depend on addresses alone: reads of unwritten memory, missing tables and missing waits.

The simulator finishes each operation before it starts the next. The NPU does not: DMAs and kernels run side by side,
and a kernel writes its first blocks before it has read its last. These checks find where that would matter.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.banks import require_room
from ethosu_sim.errors import MissingWaitError, TableNotLoadedError, UnsettledError, UnwrittenReadError
from ethosu_sim.jobs import hazard
from ethosu_sim.memory import INTERNAL, WEIGHTS, Memory, Span
from ethosu_sim.npu import TABLE_RAM, Npu
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.elementwise import Elementwise
from ethosu_sim.units.feature_map import Chained
from ethosu_sim.units.kernel import Kernel
from ethosu_sim.units.pooling import Pooling

_KERNELS_IN_FLIGHT = 2


@dataclass
class _Accesses:
    """The reads and writes of a DMA, or of a whole chain of kernels."""

    name: str
    reads: list[Span] = field(default_factory=list)
    writes: list[Span] = field(default_factory=list)


class Checker:
    """Checks the accesses of one run. Its shadow of the memory holds zero for each byte that has been written."""

    def __init__(self, npu: Npu, weights: Array) -> None:
        self._npu, self._shadow = npu, Memory(np.zeros_like(weights), None)
        self._tables = Span.run(INTERNAL, npu.table_address, TABLE_RAM)
        self._shadow.reserve({INTERNAL: self._tables.high})
        self._dmas: deque[_Accesses] = deque(maxlen=npu.dmas_in_flight)
        self._kernels: deque[_Accesses] = deque(maxlen=_KERNELS_IN_FLIGHT)
        self._chain: list[Kernel] = []
        self._previous: Kernel | None = None

    def reserve(self, ends: Mapping[int, int]) -> None:
        self._shadow.reserve(ends)

    def write(self, span: Span) -> None:
        self._shadow[span][...] = 0

    def require_written(self, span: Span) -> None:
        if span.region != WEIGHTS and self._shadow[span].any():
            raise UnwrittenReadError(f"it reads {span}, of which some have not been written")

    def wait(self, for_dmas: bool, most: int) -> None:
        """Until at most so many are still running."""
        running = self._dmas if for_dmas else self._kernels
        while len(running) > most:
            running.popleft()

    def dma(self, dma: Dma, name: str) -> None:
        """Copying unwritten bytes is no fault, since lengths are rounded up, but the copies count as unwritten."""
        accesses = _Accesses(name, dma.reads, dma.writes)
        self.wait(for_dmas=True, most=self._npu.dmas_in_flight - 1)
        self._require_finished(accesses, (*self._dmas, *self._kernels))
        self._dmas.append(accesses)
        if dma.source != dma.destination and self._shadow.overlap(dma.reads, dma.writes):
            raise UnsettledError("it overwrites what it has yet to read")
        if dma.indices is None:
            self._shadow[dma.destination][...] = self._shadow[dma.source]
            return
        for span in dma.reads:
            self.require_written(span)
        if not dma.scatters:
            self.write(dma.destination)

    def kernel(self, kernel: Kernel, name: str) -> None:
        accesses, table = _Accesses(name, kernel.reads, kernel.writes), kernel.table
        if kernel.opening is None:  # otherwise the same kernels follow singly
            require_room(kernel, self._npu)
        for span in accesses.reads:
            self.require_written(span)
        if table is not None:
            if self._shadow[table.span].any():
                raise TableNotLoadedError(f"its table, {table.span}, is not loaded")
            accesses.reads.append(table.span)
        elif not self._npu.keeps_tables:
            self._shadow[self._tables][...] = 0xFF
            accesses.writes.append(self._tables)
        self._require_finished(accesses, self._dmas)
        if not self._chain:
            self.wait(for_dmas=False, most=_KERNELS_IN_FLIGHT - 1)
        self._require_streams_finished(kernel)
        self._require_jobs_finished(kernel)
        self._previous = kernel
        for span in kernel.writes:
            self.write(span)

        if self._chain and self._kernels:
            self._kernels[-1].reads += accesses.reads
            self._kernels[-1].writes += accesses.writes
        else:
            self._kernels.append(accesses)
        self._chain.append(kernel)
        if kernel.output is None or not isinstance(kernel.output.target, Chained):
            self._require_safe_in_place(self._chain)
            self._chain = []

    def _require_streams_finished(self, kernel: Kernel) -> None:
        """BLOCKDEP holds back only the reading of feature maps. All else may be fetched once a kernel is issued."""
        fetched = kernel.streams + ([kernel.table.span] if kernel.table else [])
        for other in self._kernels:
            if span := self._shadow.overlap(fetched, other.writes):
                raise MissingWaitError(f"it reads weights or scales from {span} without waiting for the {other.name}")

    def _require_jobs_finished(self, kernel: Kernel) -> None:
        if not self._kernels or self._previous is None or (blocks := (kernel.opening or kernel).blocks) is None:
            return
        if fault := hazard(kernel, self._previous, blocks.dependency, self._npu, self._shadow):
            other = self._kernels[-1].name
            raise MissingWaitError(f"with BLOCKDEP {blocks.dependency}, {fault} without waiting for the {other}")

    def _require_safe_in_place(self, chain: Sequence[Kernel]) -> None:
        """An output may replace an input only element for element."""
        last = chain[-1]
        for kernel in chain:
            same = [span for span in last.writes if _is_pointwise(kernel) and _keeps_order(last)]
            if span := self._shadow.overlap(
                [s for s in kernel.reads if not any(_alike(s, t) for t in same)], last.writes
            ):
                raise UnsettledError(f"it overwrites {span} while it reads them, so the order of its blocks matters")

    def _require_finished(self, accesses: _Accesses, running: Iterable[_Accesses]) -> None:
        for other in running:
            span = self._shadow.overlap(accesses.reads + accesses.writes, other.writes)
            if span := span or self._shadow.overlap(accesses.writes, other.reads):
                raise MissingWaitError(f"it uses {span} without waiting for the {other.name}")


def _is_pointwise(kernel: Kernel) -> bool:
    unit = kernel.unit
    if isinstance(unit, Pooling | Convolution):
        mixes_channels = isinstance(unit, Convolution) and unit.form.order.traversal != "depthwise"
        return unit.window.is_one_pixel and not mixes_channels
    return unit is None or isinstance(unit, Elementwise)


def _keeps_order(kernel: Kernel) -> bool:
    return kernel.output is not None and kernel.output.order == (0, 1, 2, 3) and kernel.output.reverse is None


def _alike(a: Span, b: Span) -> bool:
    """Whether each element lies at the same place in both."""
    places = [(s.region, s.start, s.shape, s.dtype.itemsize) for s in (a, b)]
    return places[0] == places[1] and all(
        n == 1 or i == j for n, i, j in zip(a.shape, a.strides, b.strides, strict=True)
    )
