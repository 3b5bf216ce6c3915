"""What detectors are given to judge a program by."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from torch.fx import Node

from arm_passes.ir.graph import all_nodes
from arm_passes.ir.program import Program
from arm_passes.quantize.bounds import Bounds
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.config import QuantizationConfig
from arm_passes.quantize.demands import Refinement
from arm_passes.quantize.masks import find_masks
from arm_passes.quantize.results import Results
from arm_passes.quantize.smoothing import Smoothing
from arm_passes.quantize.statistics import Statistics


@dataclass(frozen=True)
class Evidence:
    """A calibrated program before any range is chosen, and the demands that have been made of it so far."""

    program: Program
    calibration: Calibration
    config: QuantizationConfig
    nodes: Sequence[Node]
    results: Results
    masks: Collection[Node]
    as_integers: frozenset[Node]
    """The values that leave through integer ports, and so have the width of their port."""
    demands: Refinement = Refinement()  # noqa: RUF009 (it is immutable)

    @staticmethod
    def of(program: Program, calibration: Calibration, config: QuantizationConfig) -> "Evidence":
        nodes = list(all_nodes(program.module))
        results, masks = Results(nodes, program.outputs), find_masks(nodes, calibration.values)
        as_integers = frozenset(_integer_results(program, config, results))
        return Evidence(program, calibration, config, nodes, results, masks, as_integers)

    @property
    def seen(self) -> Mapping[Node, Statistics]:
        return self.calibration.values

    @property
    def float_outputs(self) -> dict[Node, Statistics]:
        """What calibration saw, by channel, of the outputs that leave as floats."""
        return {node: seen for node, seen in self.calibration.results.items() if node not in self.as_integers}


@dataclass(frozen=True)
class RangeEvidence:
    """Evidence with each value's range, for the detectors that ask what an 8-bit encoding would lose."""

    evidence: Evidence
    bounds: Bounds
    smoothing: Smoothing


def _integer_results(program: Program, config: QuantizationConfig, results: Results) -> set[Node]:
    """If all ports are integers, all values that leave count as such."""
    if not config.interface.types:
        return set() if config.io == "float" else results.leaving
    ports = list(zip(program.output_names, program.outputs, strict=True))
    in_float = {node for name, node in ports if config.io_of(name) == "float"}
    return results.leading_to({node for _, node in ports} - in_float)
