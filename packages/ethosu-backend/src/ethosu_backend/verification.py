"""Runs one of Vela's payloads on the simulator, and compares it with its graph."""

import itertools
import math
from collections.abc import Sequence

from ethosu_sim import Payload, Simulator, SimulatorError
from tosa_opt import Array, Sample, difference
from tosa_spec import Graph


class _WithLeftovers:
    """A simulator whose memory starts each run with other noise, as a board's would."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._seeds = simulator, itertools.count()

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._simulator.run(inputs, next(self._seeds))


def payload_fault(graph: Graph, payload: bytes, fast_scratch: int, samples: Sequence[Sample]) -> str | None:
    """How the payload departs from the graph, or None if it gives the same bits on every sample."""
    if not samples:
        return None
    try:
        wrong = difference(graph, _WithLeftovers(Simulator(payload, fast_scratch_size=fast_scratch)), samples)
    except SimulatorError as error:
        return f"Vela's program fails in the simulator: {error}"
    return wrong and f"Vela's program {wrong}"


def port_mismatch(graph: Graph, payload: bytes) -> str | None:
    """How the payload's ports differ from the graph's. The runtime binds by position, and Vela can drop one."""
    ports = Payload.read(payload)
    for side, values, theirs in ("input", graph.inputs, ports.inputs), ("output", graph.outputs, ports.outputs):
        if len(values) != len(theirs):
            return f"Vela's program has {len(theirs)} {side}s where the graph has {len(values)}"
        for number, (value, port) in enumerate(zip(values, theirs, strict=True)):
            size = value.dtype.numpy.itemsize
            if (port.element_size, port.size) != (size, size * math.prod(value.shape)):
                return f"Vela gives {side} {number} another size than the graph does"
            if port.offset + port.size > ports.scratch_size:
                return f"Vela puts {side} {number} outside the scratch"
    return None
