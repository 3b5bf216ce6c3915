"""The TOSA graph that a delegate's payload holds."""

from cortex_m_backend import CortexMBackend, CProgram
from tosa_opt import TosaBackend


def graph_in(delegate: str, payload: memoryview) -> memoryview | None:
    """Its `.tosa` file, or None if the payload has none."""
    if delegate == CortexMBackend.delegate:
        return memoryview(CProgram.read(payload).tosa) or None
    return payload if delegate == TosaBackend.delegate else None
