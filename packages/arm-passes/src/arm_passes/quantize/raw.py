"""Demands more bits for the arithmetic on raw units that calibration has found at a model's ends."""

from collections.abc import Iterator

from torch.fx import Node

from arm_passes.quantize.demands import Demand, Need, demand
from arm_passes.quantize.evidence import Evidence, RangeEvidence
from arm_passes.quantize.powers import power_chains
from arm_passes.quantize.units import PREPARES

_REASON = "values in raw units differ much in size"


def wide_raw_values(ranged: RangeEvidence) -> Iterator[Demand]:
    """The values that need 16 bits, and the arithmetic that reads them."""
    wide = ranged.evidence.calibration.raw.wide
    yield from demand(Need.WIDE_RESULT, wide, _REASON)
    readers = (user for node in wide for user in node.users if user.target in PREPARES)
    yield from demand(Need.WIDE_OPERANDS, readers, _REASON)


def raw_values_in_float(evidence: Evidence) -> Iterator[Demand]:
    """Those for which 16 bits are too few. Floats gain nothing behind an integer port, or where there are 32 bits."""
    program, too_fine = evidence.program, evidence.calibration.raw.in_float
    ports = zip(program.input_names, program.inputs, strict=True)
    integer_ports = evidence.as_integers | {node for name, node in ports if evidence.config.io_of(name) != "float"}
    if not too_fine or not too_fine.isdisjoint(integer_ports):
        return
    powers = power_chains(evidence.nodes, evidence.seen, evidence.demands.needing(Need.ROOM))
    in_32_bits, kept = powers.values | evidence.demands.long_sums, set[Node]()
    for node in sorted(too_fine):
        if node not in in_32_bits or not kept.isdisjoint(node.all_input_nodes):
            kept.add(node)
    yield from demand(Need.FLOAT_VALUE, kept, _REASON)
    yield from demand(Need.WIDE_RESULT, kept, _REASON)
