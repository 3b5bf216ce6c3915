"""Runs the float graph once for each sample, and records what quantization needs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from torch import Tensor
from torch.fx import GraphModule, Node

from arm_passes.errors import ArmPassError
from arm_passes.ir.call import Call
from arm_passes.ir.channels import channel_axis
from arm_passes.ir.evaluation import evaluate, stateful
from arm_passes.ir.graph import all_nodes
from arm_passes.ir.nodes import Operator, constant_of, data_of, is_float, origin_of, rank_of, source_of, target_of
from arm_passes.ir.operators import Cond, Layer
from arm_passes.ir.program import Program
from arm_passes.quantize.gptq import Covariance, covariance_key, has_covariance
from arm_passes.quantize.sensitivity import SAMPLES, Sensitivity, can_have_outliers, measure_sensitivity
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.structure import range_donor, reader_axis

Probe: TypeAlias = Callable[[Tensor, Node], Tensor]
"""From a call's first operand, and the call, to further values whose range its rule needs."""


@dataclass
class Calibration:
    values: dict[Node, Statistics] = field(default_factory=dict)
    probes: dict[Node, Statistics] = field(default_factory=dict)
    """For a node whose rule has a probe: what the probe gave."""
    covariances: dict[tuple[Node, int], Covariance] = field(default_factory=dict)
    """For GPTQ, by weight. Layers that share a weight share one, so that they round it alike."""
    results: dict[Node, Statistics] = field(default_factory=dict)
    """For each float output, by channel."""
    sensitivity: Sensitivity | None = None
    """Measured only for a program that can have outliers."""
    notes: list[str] = field(default_factory=list)


def calibrate(program: Program, samples: Iterable[Sequence[Tensor]], probes: Mapping[Operator, Probe]) -> Calibration:
    """Streams the samples in order. State carries over from one to the next."""
    nodes = list(all_nodes(program.module))
    taken, untaken = (_Recorder(nodes, program.inputs, probes) for _ in range(2))
    branches = {node: call for node in nodes if (call := Cond.match(node))}
    needed = {source for branch in branches.values() for source in branch.shared}
    latest: dict[Node, Tensor] = {}
    results = taken.calibration.results
    results |= {node: Statistics(channel_axis(node)) for node in program.outputs if is_float(node) and rank_of(node)}

    def observe(node: Node, value: Tensor) -> None:
        taken.record(node, value)
        if node in results:
            results[node].record(value)
        if node in needed:
            latest[node] = value

    run, count = stateful(program, observe=observe), 0
    first, wanted = list[Sequence[Tensor]](), SAMPLES * can_have_outliers(program)
    for count, sample in enumerate(samples, 1):
        if count <= wanted:
            first.append([x.detach().clone() for x in sample])  # a loader may reuse its buffers
        try:
            try:
                run(sample)
            except (IndexError, RuntimeError):  # a cache may be full, so a new sequence starts
                run = stateful(program, observe=observe)
                run(sample)
        except (IndexError, RuntimeError) as error:
            raise ArmPassError(f"the model fails on calibration sample {count}: {error}") from error
    if not count:
        raise ArmPassError("the calibration data has no samples: give at least one")

    calibration = taken.calibration
    calibration.sensitivity = measure_sensitivity(program, first) if first else None
    for node, branch in branches.items():
        for body in branch.bodies:
            if not taken.saw(body.graph.nodes) and _try_branch(branch, body, latest, untaken):
                calibration.notes.append(
                    f"No calibration sample takes one branch of {origin_of(node)}. Its ranges are guessed from "
                    "the other branch's operands: add a sample that takes it."
                )
    guessed = untaken.calibration
    return replace(calibration, values=guessed.values | calibration.values, probes=guessed.probes | calibration.probes)


def _try_branch(branch: Cond, body: GraphModule, latest: dict[Node, Tensor], recorder: "_Recorder") -> bool:
    """Runs a branch on the operands that its `cond` last had. One that cannot run on them stays in float."""

    def observe(node: Node, value: Tensor) -> None:
        recorder.record(node, value)
        latest.setdefault(node, value)

    try:
        operands = [latest[source] if constant_of(source) is None else data_of(source) for source in branch.shared]
        evaluate(body, operands, observe)
    except (LookupError, RuntimeError):
        return False
    return True


def _may_need_range(node: Node) -> bool:
    """A value with a range donor needs none, unless that mixes it with others, whose range may not suit it."""
    donor = range_donor(node)
    return donor is None or len(Call.of(donor).data) > 1


class _Recorder:
    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Node], probes: Mapping[Operator, Probe]) -> None:
        self.calibration = Calibration()
        self._seen: set[Node] = set()
        recorded = [*inputs, *filter(_may_need_range, nodes)]  # an input that is all zeros may be a mask
        self._axes = {node: reader_axis(node) for node in recorded if is_float(node)}
        self._probes: dict[Node, list[tuple[Node, Probe]]] = defaultdict(list)
        self._layers: dict[Node, list[Layer]] = defaultdict(list)
        for node in nodes:
            if (layer := Layer.match(node)) and has_covariance(layer):
                self._layers[layer.x].append(layer)
            if probe := probes.get(target_of(node)):
                self._probes[source_of(node)].append((node, probe))

    def saw(self, nodes: Iterable[Node]) -> bool:
        return not self._seen.isdisjoint(nodes)

    def record(self, node: Node, value: Tensor) -> None:
        self._seen.add(node)
        values, probes, covariances = self.calibration.values, self.calibration.probes, self.calibration.covariances
        if node in self._axes:
            if node not in values:
                values[node] = Statistics(self._axes[node])
            values[node].record(value)
        for layer in self._layers.get(node, ()):
            if (key := covariance_key(layer)) not in covariances:
                covariances[key] = Covariance(layer)
            covariances[key].record(value, layer)
        for user, probe in self._probes.get(node, ()):
            if user not in probes:
                probes[user] = Statistics()
            probes[user].record(probe(value, user))
