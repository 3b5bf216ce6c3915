"""Executes each Ethos-U payload beside its TOSA graph, and repairs the graph where the two differ."""

from tosac.verification.comparison import Sample, difference, has_bodies, have_equal_results, port_mismatch, samples_for
from tosac.verification.repair import Fault, Repair, repair

__all__ = ["Fault", "Repair", "Sample", "difference", "has_bodies", "port_mismatch", "repair", "samples_for"]
__all__ += ["have_equal_results"]
