"""The encoding of every float value in a program."""

from dataclasses import replace

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding, Floats
from arm_passes.ir.graph import all_nodes
from arm_passes.ir.nodes import constant_of, is_float
from arm_passes.ir.operators import Layer
from arm_passes.ir.program import Program
from arm_passes.quantize.angles import find_angles
from arm_passes.quantize.bounds import Bounds
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.cells import find_cells
from arm_passes.quantize.config import QuantizationConfig
from arm_passes.quantize.faint import find_faint
from arm_passes.quantize.gates import find_gates
from arm_passes.quantize.given import given_encoding, given_grids
from arm_passes.quantize.masks import find_masks
from arm_passes.quantize.parts import FLOAT, joined_offsets, joined_widths, rare_labels, uneven_results
from arm_passes.quantize.powers import PowerChains, power_chains
from arm_passes.quantize.ranges import Span
from arm_passes.quantize.refinement import Refinement
from arm_passes.quantize.residuals import find_residuals
from arm_passes.quantize.results import Results
from arm_passes.quantize.scores import find_scores
from arm_passes.quantize.smoothing import Smoothing
from arm_passes.quantize.statistics import Statistics
from arm_passes.quantize.streams import encodings_in_32_bits, find_streams
from arm_passes.quantize.structure import weight_axis
from arm_passes.quantize.units import RawValues
from arm_passes.quantize.widths import Widths


class Plan:
    """Each value is produced in the encoding that its users need."""

    def __init__(
        self,
        program: Program,
        calibration: Calibration,
        config: QuantizationConfig,
        kernel_bits: int,
        added: Refinement | None = None,
    ) -> None:
        self.calibration, added = calibration, added or Refinement()
        nodes = list(all_nodes(program.module))
        self._given = given_grids(nodes)
        # A model's own quantization is kept as it is, and the base profile has no 16-bit layers.
        self.can_refine = refines = not self._given and kernel_bits == 16
        seen = calibration.values
        self._angles = set[Node]() if self._given else find_angles(program, seen)
        results, masks = Results(nodes, program.outputs), find_masks(nodes, seen)
        as_integers = _integer_results(program, config, results)
        joined = {} if self._given else joined_widths(nodes, seen, results, masks, as_integers)
        self.scores = scores = {} if self._given else find_scores(nodes, program.outputs, seen)
        self.powers = power_chains(nodes, seen, scores) if refines else PowerChains()
        ports = zip(program.input_names, program.inputs, strict=True)
        integer_ports = as_integers | {node for name, node in ports if config.io_of(name) != "float"}
        streams = find_streams(nodes, calibration) | added.long_sums if refines else set()
        raw = calibration.raw.beside(integer_ports, self.powers.values | streams) if refines else RawValues()
        if not raw.in_float.isdisjoint(self.powers.values):
            self.powers = power_chains([node for node in nodes if node not in raw.in_float], seen, scores)
        joined |= dict.fromkeys(raw.in_float, FLOAT)
        in_float_ports = {node: each for node, each in calibration.results.items() if node not in as_integers}
        uneven = uneven_results(in_float_ports) | joined_offsets(in_float_ports, seen) if refines else {}
        self.rare = rare_labels(in_float_ports) if refines else set()
        widest = {node for node, bits in uneven.items() if bits == 32} | (streams - raw.in_float)
        self.in_32_bits = encodings_in_32_bits(
            (n for n in nodes if n in widest and n not in self.powers.values), seen, scores
        )
        """The layers, sums and products that give 32 bits in an encoding planned for them."""
        self.extended = (
            self.powers.values
            | {node for node, bits in joined.items() if bits == 32}
            | set(self.in_32_bits)
            | self.rare
        )
        """The values that are computed in 32 bits. Their planned encodings are for users that cannot read those."""
        apart, in_float = self.extended - self.powers.values, {node for node, bits in joined.items() if bits == FLOAT}
        in_float.update(calibration.unbounded)
        self.bounds = Bounds(nodes, calibration, results, self.powers, masks, apart, in_float, scores, added.tight)
        roots = [x for node in self.powers.values for x in Call.of(node).data if x not in self.powers.values]
        roots += self.bounds.float_chain_operands()
        faint = find_faint(self.bounds, self.seen_at_anchor, roots) if refines else Refinement()
        faint += find_residuals(nodes, seen) if refines else Refinement()
        self.refinement = faint + raw.refinement + added
        self.config = config = replace(config, widened=config.widened | self.refinement.readers)
        self._chosen: dict[tuple[Node, int], Encoding] = {}
        self._fixed: dict[Node, Encoding] = {}
        self.smoothing = Smoothing(calibration, self._per_tensor, not self._given, self.refinement.strengths)
        coarse = self.smoothing.worth_widening(self.bounds.own_ranges()) if kernel_bits == 16 else set()
        logits = set() if self._given else (results.logits & results.leaving) - as_integers
        wide = {*coarse, *self.refinement.values, *joined, *uneven, *logits, *(scores if refines else ())}
        self.widths = Widths(
            program,
            config,
            kernel_bits,
            wide,
            self.extended - {node for node in self.in_32_bits if weight_axis(node) is not None},
            find_gates(nodes).union(scores) if refines else (),
        )
        self.cells = find_cells(program, seen) if refines else {}
        self.in_32_bits |= self.cells
        self._kernel_bits = kernel_bits
        self._settle_interface(program)
        for node in self.bounds.own_ranges():
            if node in self.refinement.fine_tables and node not in self._fixed:
                self._fixed |= self.smoothing.through_gate(node, self.widths)
            if node not in self._fixed:
                self._fixed |= self.smoothing.at_producers(node, self.widths)

    def covers(self, node: Node) -> bool:
        """Whether the value has an encoding."""
        return self.bounds.holds(node)

    def float_reason(self, node: Node) -> str | None:
        """Why the node is not quantized, if it is not."""
        if self.config.override_of(node) == "float":
            return "left in float by an override"
        if node in self.refinement.floats:
            return "left in float, since 16 bits miss the accuracy floor"
        if node in self._angles:
            return "a table cannot follow a sine or a cosine over the range of the positions"
        layer = Layer.match(node) if self._given and weight_axis(node) is not None else None
        if layer and layer.weight_scales is None and layer.x not in self._given:
            return "the model's own quantization left it in float"
        values = [value for value in (node, *node.all_input_nodes) if is_float(value) and value.op != "get_attr"]
        if any(value in self.calibration.unbounded for value in values):
            return "a state is still growing when the calibration data ends: if it settles, calibrate on longer runs"
        if not all(map(self.covers, values)):
            return "no one scale can hold the values that calibration saw"
        return None

    def encoding(self, node: Node, bits: int | None = None) -> Encoding:
        """What the producer should emit; with `bits`, what a user of that width should convert it to."""
        planned = self._fixed.get(node) or self._fixed.get(self.bounds.anchors[node])
        if planned is not None and bits in (None, planned.bits):
            return planned
        return self._per_tensor(node, bits or self.widths.of(node))

    def operand_bits(self, node: Node, user: Node) -> int:
        """The width in which a layer or a matmul reads `node`."""
        given = self._given.get(node)
        return self.widths.operand_bits(user) if given is None else min(given.bits, self._kernel_bits)

    def guessed(self) -> list[Node]:
        """The values whose ranges come from calibration rather than from the model's own quantization."""
        calls = (each for node in self.bounds.anchors for each in (node, *node.users) if each.op == "call_function")
        quantized = [call for call in dict.fromkeys(calls) if not self.float_reason(call)]
        used = {self.bounds.anchors.get(value) for call in quantized for value in (call, *call.all_input_nodes)}
        return [node for node in self.bounds.own_ranges() if node in used and node not in self._given]

    def layer_operand(self, node: Node, user: Node, produced: Encoding) -> Encoding:
        """The encoding in which a layer with constant weights reads `node`."""
        bits = self.operand_bits(node, user)
        if produced.bits == bits:
            return produced
        if produced.bits < bits:
            return produced.widened()
        return self.smoothing.narrowed(node, user) if self._kernel_bits == 16 else self._per_tensor(node, bits)

    def operand_of_layer(self, node: Node) -> Encoding:
        """That encoding, if the operand arrives as planned."""
        source = Layer.of(node).x
        return self.layer_operand(source, node, self.encoding(source))

    def seen(self, node: Node) -> Statistics | None:
        return self.calibration.values.get(node)

    def seen_at_anchor(self, node: Node) -> Statistics | None:
        return self.seen(self.bounds.anchors.get(node, node))

    def channel_means(self, node: Node, axis: int) -> Floats | None:
        seen = self.seen(node)
        channels = seen.channels if seen is not None else None
        return channels.means if channels is not None and channels.axis == axis else None

    def spanning(self, nodes: list[Node], bits: int) -> Encoding:
        """One encoding for values that take each other's place: those of branches, loops and state."""
        spans = [self._span(node, bits) for node in nodes]
        return Encoding.covering(min(low for low, _ in spans), max(high for _, high in spans), bits)

    def _span(self, node: Node, bits: int) -> Span:
        if (constant := constant_of(node)) is not None:
            return float(constant.min()), float(constant.max())
        if not self.covers(node):
            return 0.0, 0.0
        encoding = self._per_tensor(node, bits)
        return max(encoding.low, -encoding.high) if bits == 16 else encoding.low, encoding.high

    def _per_tensor(self, node: Node, bits: int) -> Encoding:
        anchor = self.bounds.anchors[node]
        if (anchor, bits) not in self._chosen:
            given = self._given.get(anchor)
            self._chosen[anchor, bits] = given_encoding(given, bits) if given else self.bounds.encoding(anchor, bits)
        return self._chosen[anchor, bits]

    def _settle_interface(self, program: Program) -> None:
        """A state keeps one encoding, so that what is not rewritten never drifts."""
        interface = self.config.interface
        for name, node in zip(program.output_names, program.outputs, strict=True):
            encoding = interface.encodings.get(name)
            if encoding is not None and self.covers(node) and self.widths.of(node) == encoding.bits:
                self._fixed[node] = encoding
        for state, (old, new) in reversed([*zip(program.states, program.state_updates, strict=True)]):
            if (settled := interface.states.get(state.name)) is not None:
                self._fixed |= {node: settled for node in (old, new) if self.covers(node)}
            elif self.covers(old) and self.covers(new):
                shared = self.spanning([old, new], max(self.widths.of(old), self.widths.of(new)))
                self._fixed |= {old: shared, new: shared}


def _integer_results(program: Program, config: QuantizationConfig, results: Results) -> set[Node]:
    """The values that leave through integer ports. If all ports are integers, all that leave count as such."""
    if not config.interface.types:
        return set() if config.io == "float" else results.leaving
    ports = list(zip(program.output_names, program.outputs, strict=True))
    in_float = {node for name, node in ports if config.io_of(name) == "float"}
    return results.leading_to({node for _, node in ports} - in_float)
