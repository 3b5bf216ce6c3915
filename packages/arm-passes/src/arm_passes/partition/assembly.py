"""Builds the lowered program: delegates, the calls left on the CPU, and the conversions between them."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor
from torch.fx import GraphModule, Node

from arm_passes.errors import ArmPassError
from arm_passes.host.calls import call_delegate, check_values
from arm_passes.ir.caches import row_writes
from arm_passes.ir.call import Call
from arm_passes.ir.graph import calls_of, copy_module, copy_node, new_module, outputs_of, placeholders_of
from arm_passes.ir.inference import meta_tensor
from arm_passes.ir.meta import Meta, provenance_of
from arm_passes.ir.nodes import is_float, origin_of, shape_of, sites_of, source_of, target_of
from arm_passes.ir.origin import Origin
from arm_passes.ir.pointwise import unfuse_chains
from arm_passes.ir.program import Program, State
from arm_passes.lowering.context import Setting
from arm_passes.lowering.requirements import Requirement
from arm_passes.partition.boundary import Format, Holdings, native_format
from arm_passes.partition.caches import READS_ROWS, WRITES_ROWS, host_reads, host_writes, keeps_format, written_rows
from arm_passes.partition.delegate import Delegate, lower_delegate
from arm_passes.partition.grouping import Stage, into_stages, is_cheaper_on, mere_movers, mere_scraps
from arm_passes.partition.refusals import NOT_WORTH_IT, ONLY_MOVES_DATA, SCRAP, TOO_SMALL, Refusals
from arm_passes.passes.float32_ports import is_port_cast
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.short_floats import FloatPlan


@dataclass(frozen=True)
class NodePlacement:
    """Where one node runs: in that delegate, or with None on the CPU. The reason is why no earlier device has it."""

    name: str
    origin: Origin
    delegate: int | None
    reason: str = ""

    @property
    def is_refused(self) -> bool:
        """Whether the target cannot run it, as opposed to there being nothing to gain."""
        return self.delegate is None and self.reason not in NOT_WORTH_IT

    @property
    def is_fallback(self) -> bool:
        """Keeping a state is the CPU's job in any case."""
        return self.delegate is None and self.reason not in (WRITES_ROWS, READS_ROWS)


@dataclass
class LoweredProgram:
    """Delegate `i` of `program` runs `delegates[i].graph`. The formats are those of the model's inputs and outputs."""

    program: Program
    delegates: list[Delegate]
    placements: list[NodePlacement]
    inputs: list[Format]
    outputs: list[Format]
    states: list[Format] = field(default_factory=list)
    plan: Plan | None = None
    """The encodings with which it was lowered, if it is quantized."""
    floats: FloatPlan | None = None
    """Or its float types, if 16-bit ones were asked for."""

    def starting_from(self, values: Mapping[str, Tensor]) -> "LoweredProgram":
        """The same program, in which the named states start as the model's own `values`."""
        formats = {state.name: fmt for state, fmt in zip(self.program.states, self.states, strict=True)}
        stored = {name: formats[name].store(value) for name, value in values.items() if name in formats}
        return replace(self, program=self.program.starting_from(stored))

    def host_program(self) -> Program:
        """A copy that later stages may edit."""
        return replace(self.program, module=copy_module(self.program.module))


@dataclass
class _Assembly:
    """One attempt to partition and lower. A new refusal changes the partitions, so another attempt follows."""

    settings: Sequence[Setting]
    refusals: Refusals
    keep_movers: bool
    fixed: dict[Node, Format]
    """The formats of the top graph's inputs."""
    stored: dict[Node, Format]
    """The states, the calls that write their rows on the CPU, and those that move their integers there."""
    delegates: list[Delegate] = field(default_factory=list)
    placements: list[NodePlacement] = field(default_factory=list)

    def build(self, source: GraphModule, results: Sequence[Format] = ()) -> GraphModule:
        module, held = new_module(), Holdings()
        outputs = outputs_of(source)
        wanted = list(zip(outputs, results or map(native_format, outputs), strict=True))
        calls = [node for node in source.graph.nodes if node.op == "call_function"]

        def operand(node: Node) -> Node:
            if node not in held:
                held.add(node, native_format(node), copy_node(node, module, operand, self.build))
            return held.native(node)

        def on_stored(node: Node) -> Node:
            fmt, data = self.stored[node], Call.of(node).data
            for each in data:
                if each not in held:
                    operand(each)
            call = copy_node(node, module, lambda x: held.get(x, fmt) if x in data else operand(x), self.build)
            Meta(call).value = meta_tensor(shape_of(node), fmt.dtype)
            return call

        for node in placeholders_of(source):
            fmt, made = self.fixed.get(node, native_format(node)), copy_node(node, module, operand, self.build)
            Meta(made).value = meta_tensor(shape_of(node), fmt.dtype)
            held.add(node, fmt, made)
        for stage in self._stages(calls):
            for node in stage.host:
                if (rule := self.settings[0].rules.get(target_of(node))) and rule.is_required:
                    raise ArmPassError(f"{origin_of(node)}: {self.refusals.by_device[-1][node]}")
                if keeps_format(node) and source_of(node) in self.stored:
                    self.stored[node] = self.stored[source_of(node)]
                call = on_stored(node) if node in self.stored else copy_node(node, module, operand, self.build)
                Meta(call).is_kept = False  # the CPU may have to decompose it
                held.add(node, self.stored.get(node, native_format(node)), call)
                if node.target is not operator.getitem and not is_port_cast(node):
                    self.placements.append(NodePlacement(node.name, origin_of(node), None, self.refusals.reason(node)))
            if not all(self._delegate(*each, wanted, module, held) for each in stage.delegated.items()):
                return module
        for node in outputs:
            if node not in held:
                operand(node)
        module.graph.output([held.get(node, fmt) for node, fmt in wanted])
        unfuse_chains(module)
        return module

    def _stages(self, calls: list[Node]) -> list[Stage]:
        refusals = self.refusals
        while True:
            stages = into_stages({node: refusals.device_of(node) for node in calls}, self.stored)
            delegates = [(refusals.by_device[i], nodes) for stage in stages for i, nodes in stage.delegated.items()]
            needed = [n for n in refusals.on_host() if refusals.reason(n) not in NOT_WORTH_IT and not is_port_cast(n)]
            slight = [(own, n, ONLY_MOVES_DATA) for own, nodes in delegates for n in mere_movers(nodes)]
            slight = slight or [(own, n, SCRAP) for own, nodes in delegates for n in mere_scraps(nodes, needed)]
            slight = slight or [(own, n, TOO_SMALL) for own, nodes in delegates for n in self._better_beside(nodes)]
            if self.keep_movers or not slight:
                return stages
            for own, node, reason in slight:
                own[node] = reason

    def _better_beside(self, nodes: list[Node]) -> list[Node]:
        """All of an NPU's delegate, if it is a little work next to that of the CPU's delegate. Otherwise none."""
        device_of, last = self.refusals.device_of, len(self.settings) - 1
        cpu, npu = self.settings[last].device, self.settings[device_of(nodes[0]) or 0].device
        if not (cpu.has_library and npu.prices.call):
            return []
        neighbours = (each for node in nodes for each in (*node.all_input_nodes, *node.users))
        is_beside = any(device_of(each) == last for each in neighbours)
        return nodes if is_beside and is_cheaper_on(cpu.prices, npu.prices, nodes) else []

    def _delegate(
        self, device: int, nodes: list[Node], wanted: list[tuple[Node, Format]], module: GraphModule, held: Holdings
    ) -> bool:
        refusals = self.refusals.by_device[device]
        members, known = set(nodes), len(refusals)

        def arrival(node: Node) -> Format | None:
            return held.first(node) if node in held and held.first(node).encoding is not None else None

        def departures(node: Node) -> list[Format | None]:
            users = (user for user in node.users if user not in members and user.op != "output")
            formats = (self.stored.get(user) if written_rows(user) is node else None for user in users)
            inside = [fmt if fmt and fmt.encoding else None for fmt in formats]
            results = [fmt if fmt.encoding else None for output, fmt in wanted if output is node]
            return list(dict.fromkeys([*inside, *results]))

        delegate = lower_delegate(nodes, self.settings[device], arrival, departures, refusals)
        if len(refusals) == known and not delegate.inputs:
            refusals.update(dict.fromkeys(nodes, "its result depends on no input"))
        if len(refusals) > known:
            return False

        def reader(node: Node) -> Node | None:
            return next((user for user in node.users if user in members), None)

        def check(requirements: Iterable[Requirement]) -> None:
            for node, bounds in requirements:
                holder = held.get(node, held.first(node))
                made = module.graph.create_node("call_function", check_values, (holder, bounds))
                Meta(made).origin, Meta(made).value = origin_of(node), Meta(holder).value
                Meta(made).sites = sites_of(reader(node) or node)

        index = len(self.delegates)
        check(each for each in delegate.requirements if each.node not in members)
        inputs = [held.get(node, fmt, reader(node)) for node, fmt in delegate.inputs]
        call = module.graph.create_node("call_function", call_delegate, (index, *inputs))
        Meta(call).sites = tuple(dict.fromkeys(site for node in nodes for site in sites_of(node)))
        Meta(call).value = types = [meta_tensor(shape_of(node), fmt.dtype) for node, fmt in delegate.outputs]
        for position, (node, fmt) in enumerate(delegate.outputs):
            result = module.graph.create_node("call_function", operator.getitem, (call, position))
            result.meta.update(provenance_of(node.meta))
            Meta(result).origin, Meta(result).value = origin_of(node), types[position]
            held.add(node, fmt, result)
        check(each for each in delegate.requirements if each.node in members)
        self.delegates.append(delegate)
        self.placements += [
            NodePlacement(node.name, origin_of(node), index, self.refusals.reason(node)) for node in nodes
        ]
        return True


def lower_program(program: Program, settings: Sequence[Setting], keep_movers: bool = False) -> LoweredProgram:
    """Partitions and lowers, with a setting for each device in order of preference.

    With `keep_movers`, a delegate may consist of data movement alone.
    """
    refusals, setting = Refusals(len(settings)), settings[0]
    inputs, results = (
        [_io_format(name, node, setting) for name, node in zip(names, nodes, strict=True)]
        for names, nodes in ((program.input_names, program.inputs), (program.output_names, program.outputs))
    )
    updates = list(zip(program.states, program.state_updates, strict=True))
    writes = host_writes(program, setting.device)
    refusals.leave_on_host(writes, WRITES_ROWS)
    refusals.leave_on_host(() if keep_movers else host_reads(program, writes), READS_ROWS)
    while True:
        known, refused = len(refusals), set(refusals.on_host()) - writes
        states = [_state_format(state.name, old, new, setting, refused) for state, (old, new) in updates]
        stored = {
            node: fmt
            for (_, (old, new)), fmt in zip(updates, states, strict=True)
            for node in (old, *writes.intersection(row_writes(old, new)))
        }
        fixed = dict(zip(placeholders_of(program.module), inputs + states, strict=True))
        assembly = _Assembly(settings, refusals, keep_movers, fixed, stored)
        module = assembly.build(program.module, results + states)
        if len(refusals) == known:
            break
    initial = [State(state.name, fmt.store(state.initial)) for state, fmt in zip(program.states, states, strict=True)]
    lowered = replace(program, module=module, states=initial)
    delegates, placements = assembly.delegates, assembly.placements
    return LoweredProgram(lowered, delegates, placements, inputs, results, states, setting.plan, setting.floats)


def on_host(program: Program) -> LoweredProgram:
    """The program with no delegate at all."""
    calls = [node for node in calls_of(program.module) if node.target is not operator.getitem]
    placements = [NodePlacement(node.name, origin_of(node), None, "the target is the CPU") for node in calls]
    inputs, outputs = (list(map(native_format, nodes)) for nodes in (program.inputs, program.outputs))
    return LoweredProgram(
        program, [], placements, inputs, outputs, [native_format(old) for old, _ in program.state_updates]
    )


def _io_format(name: str, node: Node, setting: Setting) -> Format:
    plan = setting.plan
    if plan is None or (io := plan.config.io_of(name)) == "float" or not is_float(node):
        return native_format(node)
    if (settled := plan.config.interface.encodings.get(name)) is not None:
        return Format.of(settled, unsigned=io == "uint8")
    if not plan.covers(node) and node.op != "get_attr":
        raise ArmPassError(f"no integer scale can hold the values of {origin_of(node)}: use float inputs and outputs")
    bits = 16 if io == "int16" else 8
    encoding = plan.encoding(node, bits).per_tensor() if plan.covers(node) else plan.spanning([node], bits)
    return Format.of(encoding, unsigned=io == "uint8")


def _state_format(name: str, old: Node, new: Node, setting: Setting, refusals: Collection[Node]) -> Format:
    """State that a delegate writes, wholly or by rows, stays quantized between calls."""
    plan = setting.plan
    if plan is not None and name in (settled := plan.config.interface.states):
        return native_format(old) if (encoding := settled[name]) is None else Format.of(encoding)
    if plan is None or new in refusals or new.op != "call_function" or plan.float_reason(new) or not plan.covers(old):
        return native_format(old)
    return Format.of(plan.cells.get(new) or plan.encoding(old))
