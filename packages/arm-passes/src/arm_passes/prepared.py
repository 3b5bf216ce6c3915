"""The way from a canonical program to TOSA graphs, in one object, so that several lowerings share a calibration."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.pipeline import expand_for_float
from arm_passes.canonical.signature import widening_note
from arm_passes.errors import ArmPassError
from arm_passes.forms.pipeline import form_passes
from arm_passes.forms.tied_embeddings import TiedEmbeddingsPass, weights_to_tie
from arm_passes.ir.graph import all_nodes, calls_of, copy_module
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, origin_of, size_of, target_of
from arm_passes.ir.operators import Layer
from arm_passes.ir.origin import Origin
from arm_passes.ir.program import Program
from arm_passes.ir.symbols import env_of
from arm_passes.lowering.context import Rule, Setting, kernel_bits_of
from arm_passes.lowering.integer_ranges import integer_ranges, wrapping
from arm_passes.lowering.narrowing import narrowable
from arm_passes.lowering.strategy import Strategy
from arm_passes.partition.assembly import LoweredProgram, lower_program
from arm_passes.partition.refusals import Rejection
from arm_passes.passes.manager import AfterPass, ArmPassManager
from arm_passes.quantize.calibration import Calibration, Probe, calibrate
from arm_passes.quantize.coarsening import WeightSteps, entropy_with_8_bits
from arm_passes.quantize.config import QuantizationConfig, matches
from arm_passes.quantize.demands import Refinement
from arm_passes.quantize.derived import derive
from arm_passes.quantize.given import given_grids
from arm_passes.quantize.outliers import treat_outliers
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.short_floats import FloatConfig, FloatPlan, Peaks, measure_peaks
from arm_passes.rules import rule_table
from tosa_spec import Device, TosaLoweringContext, TosaSpecification


class PreparedProgram:
    """A copy of a canonical program in the form that `spec` runs best. With a `config` it will be quantized.

    `devices` are those to lower for, in order of preference. The first must have that `spec`, and decides the forms and
    the encodings. By default there is only the specification's neutral device. With `floats` in place of a `config`,
    it computes in shorter floats than fp32, and needs calibrating too.
    """

    def __init__(
        self,
        program: Program,
        spec: TosaSpecification,
        config: QuantizationConfig | None = None,
        rules: Iterable[Rule] = (),
        after_pass: AfterPass | None = None,
        devices: Sequence[Device] = (),
        floats: FloatConfig | None = None,
    ) -> None:
        self.devices = tuple(devices) or (Device.for_spec(spec),)
        self.device = self.devices[0]
        if self.device.spec != spec:
            raise ArmPassError(f"the program is for {spec}, but the first device runs {self.device.spec}")
        if config and floats:
            raise ArmPassError("a program is either quantized or in short floats")
        self.floats, self.peaks = floats, Peaks()
        self.spec, self.config, self.rules = spec, config, rule_table(rules)
        self.program = replace(program, module=copy_module(program.module))
        self.calibration: Calibration | None = None
        self._for_outliers = Refinement()
        self._bounded: frozenset[Node] = frozenset()
        self.widening = Refinement()
        """What a search has added to hold an accuracy floor."""
        self.tied_layers: list[Origin] = []
        """Those that read an embedding table in place of weights of their own."""
        self.untied_bytes = 0
        """The size of the embedding tables that layers would read with `ties_embeddings`, and now have a copy of."""
        self.common_shapes: dict[Node, tuple[int, ...]] = {}
        """For a linear layer that another method runs on more rows, the shape of its operand there."""
        env = env_of(program.module)
        with TosaLoweringContext(spec, env):
            self._check_overrides(config.overrides if config else floats.overrides if floats else ())
            if config is not None:
                self._apply_overrides(config)
                self._tie_embeddings(config, after_pass)
            ArmPassManager(form_passes(self.device, config is not None, self.devices[1:]), after_pass)(
                self.program.module
            )
        nodes = list(all_nodes(self.program.module))
        names: set[str] = set()
        for index, node in enumerate(nodes):  # bodies have names of their own, and placements go by name
            node.name = f"{node.name}__{index}" if node.name in names else node.name
            names.add(node.name)
            Meta(node).role = found.role if (found := self.rules.get(target_of(node))) else None
        ranges = integer_ranges(self.program.module)
        narrowed, may_alias = narrowable(nodes, ranges)
        self._setting = Setting(
            self.device,
            self.rules,
            narrowed=narrowed,
            may_wrap=wrapping(ranges, narrowed),
            ranges=ranges,
            may_alias=may_alias,
            env=env,
        )

    def calibrate(self, samples: Iterable[Sequence[Tensor]], spare: Collection[int] = ()) -> list[str]:
        """Runs the float graph on each sample, a flat list of input tensors. Returns what the user should know.

        `spare` has the numbers, from 1, of samples to hold out. `calibration.held_out` has those that could be.
        """
        if self.floats:
            measure_peaks({"": self.program}, (("", sample) for sample in samples), self.peaks)
            return []
        return self.adopt(calibrate(self.program, samples, self.probes, spare))

    @property
    def probes(self) -> dict[Operator, Probe]:
        return {target: rule.probe for target, rule in self.rules.items() if rule.probe}

    def adopt(self, calibration: Calibration) -> list[str]:
        """Takes a calibration of `program`, and returns its notes."""
        self.calibration, self._bounded = calibration, frozenset()
        self._for_outliers, sensitivity = Refinement(), self.calibration.sensitivity
        if sensitivity is not None and (plan := self.plan()) is not None and plan.can_refine:
            nodes = list(self.program.module.graph.nodes)
            self._for_outliers = treat_outliers(plan, nodes, sensitivity, self.device)
        return self.calibration.notes

    def weight_steps(self, samples: Sequence[Sequence[Tensor]]) -> WeightSteps:
        """Measures on a few samples what coarser weights would cost in each layer."""
        if (plan := self.plan()) is None:
            raise ArmPassError("the weights of a float program have no steps")
        return WeightSteps(self.program, plan, samples)

    def weight_entropy_bytes(self) -> float:
        """What `weight_steps` gives as the entropy of the 8-bit weights, with nothing measured."""
        return 0.0 if (plan := self.plan()) is None else entropy_with_8_bits(self.program, plan)

    def uneven_layers(self) -> list[tuple[int, int]]:
        """For each linear layer that another method runs on more rows: the number of its weights, and those rows."""
        return [(_weights_in(node), math.prod(shape[:-1])) for node, shape in self.common_shapes.items()]

    def coarsen(self, coarseness: Mapping[Node, float]) -> None:
        """Later lowerings give the weights these steps, which come from `WeightSteps.at`."""
        self.config = self.config and replace(self.config, coarseness=coarseness)

    def refine(self, refinement: Refinement) -> None:
        """Adds to what calibration found to be needed."""
        self._for_outliers += refinement

    def derive_ranges(self) -> None:
        """For a model with quantization of its own, calibrated on a mere example: takes ranges from its scales."""
        nodes, has_16_bits = list(all_nodes(self.program.module)), self.spec.support_extension("int16")
        if self.calibration is None or not given_grids(nodes):
            return
        derived = derive(nodes, self.calibration, has_16_bits)
        self.adopt(derived.calibration)
        self._bounded = derived.bounded
        if has_16_bits and (plan := self.plan()):
            self.refine(derived.wide([node for node in plan.guessed() if node in derived.bounded]))

    def guessed_ranges(self) -> list[Origin]:
        """In a model with quantization of its own, the operators whose ranges still come from calibration."""
        plan = self.plan()
        guessed = [] if plan is None else [node for node in reversed(plan.guessed()) if node not in self._bounded]
        return list(dict.fromkeys(map(origin_of, guessed)))

    def float_notes(self, notes: Iterable[str], is_example: bool) -> list[str]:
        """The program's `notes`, put right for its short floats. With `is_example`, no real samples were seen."""
        if (plan := self.float_plan()) is None or not plan.types:
            return list(notes)
        outdated = set(map(widening_note, plan.types.values()))
        return [*(note for note in notes if note not in outdated), *plan.notes(is_example)]

    def plan(self, widened: Iterable[Node] = ()) -> Plan | None:
        """The encodings, with the `widened` nodes at 16 bits. None for a float program."""
        if self.config is None:
            return None
        if self.calibration is None:
            raise ArmPassError("a quantized program must be calibrated before it is lowered")
        config = replace(self.config, widened=frozenset(widened))
        added = self._for_outliers + self.widening
        return Plan(
            self.program, self.calibration, config, kernel_bits_of(self.spec), added, self.device.has_runtime_weights
        )

    def float_plan(self) -> FloatPlan | None:
        """The calls that compute in short floats. Before calibration, only those that do so in the model."""
        return FloatPlan(self.program, self.floats, self.spec, self.peaks, self.widening) if self.floats else None

    def lower(
        self,
        widened: Iterable[Node] = (),
        strategy: Strategy = Strategy(),  # noqa: B008 (it is immutable)
        rejections: Collection[Rejection] = (),
        keep_movers: bool = False,
    ) -> LoweredProgram:
        """Each node goes to the first device that has a rule for it, and has not rejected it."""
        padded, floats = self._padded_shapes(strategy.padded_weights), self.float_plan()
        common = replace(self._setting, plan=self.plan(widened), strategy=strategy, padded_shapes=padded, floats=floats)
        settings = [
            replace(common, device=device, refusals={r.node: r.reason for r in rejections if r.device is device})
            for device in self.devices
        ]
        with TosaLoweringContext(self.spec, self._setting.env):
            return lower_program(self.program, settings, keep_movers)

    def _padded_shapes(self, weights: int) -> dict[Node, tuple[int, ...]]:
        """The smallest layers come first, so that the last one overshoots only if it must."""
        shapes = {}
        for node in sorted(self.common_shapes, key=_weights_in):
            if weights > 0:
                shapes[node], weights = self.common_shapes[node], weights - _weights_in(node)
        return shapes

    def _tie_embeddings(self, config: QuantizationConfig, after_pass: AfterPass | None) -> None:
        if not (self.device.has_gather and self.device.has_native_matmul):
            return

        def is_open(node: Node) -> bool:
            return config.override_of(node) is None

        if config.ties_embeddings:
            ArmPassManager([step := TiedEmbeddingsPass(is_open)], after_pass)(self.program.module)
            self.tied_layers = step.tied
        else:
            self.untied_bytes = sum(weight.numel() for weight in weights_to_tie(self.program.module, is_open))

    def _check_overrides(self, keys: Iterable[str]) -> None:
        calls = calls_of(self.program.module)
        for key in keys:
            if not any(matches(key, origin_of(node)) for node in calls):
                modules = ", ".join(list(dict.fromkeys(filter(None, (origin_of(node).module for node in calls))))[:5])
                raise ArmPassError(
                    f"the override {key!r} matches no operator, module type or module path: paths look like {modules}. "
                    "A batch norm is part of the convolution before it"
                )

    def _apply_overrides(self, config: QuantizationConfig) -> None:
        floats = [node for node in calls_of(self.program.module) if config.override_of(node) == "float"]
        for node in floats:
            Meta(node).stays_float = True
        if floats and any(device.spec.support_float() for device in self.devices):
            expand_for_float(self.program.module, floats)


def _weights_in(layer: Node) -> int:
    return size_of(Layer.of(layer).weight)
