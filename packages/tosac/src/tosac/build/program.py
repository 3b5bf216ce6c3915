"""The methods of a program: the model's, those that return a constant, and `reset`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from torch.fx import Node
from torch.utils._pytree import TreeSpec, tree_structure, treespec_dumps

import exir_schema
from arm_passes import sites_of
from arm_passes.program import Program, outputs_of, value_of
from exir_firmware import RESET
from tosa_opt import Backend, Payload
from tosac.build.arrays import tensor_type
from tosac.build.choice import SizeChoice
from tosac.build.emitter import GraphEmitter
from tosac.build.in_place import InPlace, aliases, plan_in_place, storage_of
from tosac.build.sizes import SizeEmitter
from tosac.build.sources import Sites, frames_of
from tosac.build.state import States
from tosac.errors import TosacError
from vm_builder import DelegateRef, ExecBuilder, Register, TensorType, VMError, to_program


class Body(NamedTuple):
    """A method as a legal FX program. Its delegate `i` carries `payloads[i]`."""

    program: Program
    payloads: Sequence[Payload]
    repeats_weights: bool = False
    """Whether several of its own payloads may hold one large constant."""


def flash_of(program: exir_schema.Program, payloads: Iterable[Payload]) -> int:
    """The size of the file, with each payload of source code counted as what that is compiled to."""
    compiled = {each.data: each.flash for each in payloads if each.flash is not None}
    size = len(exir_schema.serialize_program(program, verify=False))
    return size + sum(flash - len(data) for data, flash in compiled.items())


def link_methods(
    methods: Mapping[str, Body],
    constant_methods: Mapping[str, int | float],
    overlap_io: bool = False,
    backends: Sequence[Backend] = (),
    stack_traces: bool = False,
    sites: dict[str, Sites] | None = None,
    entries: Mapping[str, str] | None = None,
) -> exir_schema.Program:
    """The verified ExecuTorch program. States of one name are one, and `reset` is added if there are any.

    Without `overlap_io`, no output shares a byte with an input of any method. The `backends` may store once what
    their payloads have in common. `sites` is filled with those of each method. The padded programs that `entries`
    gives one name become one method, which takes the first that holds its inputs.
    """
    builder, states = ExecBuilder(), States({name: body.program for name, body in methods.items()})
    if taken := methods.keys() & constant_methods:
        raise TosacError(f"The name {min(taken)} is needed for a port's scale or zero point. Rename that method.")
    may_share = len(methods) > 1 or any(body.repeats_weights for body in methods.values())
    named_data, positions, sites = dict[str, bytes](), dict[str, list[int]](), {} if sites is None else sites
    for backend in backends if may_share else ():
        shared = backend.share([each for body in methods.values() for each in body.payloads])
        pooled, named_data = iter(shared.payloads), named_data | dict(shared.data)
        methods = {name: Body(body.program, [next(pooled) for _ in body.payloads]) for name, body in methods.items()}
    entries, joined = entries or {}, dict[str, list[Body]]()
    for name, body in methods.items():
        joined.setdefault(entries.get(name, name), []).append(body)
    try:
        nodes = {
            name: _emit_choice(builder, name, own)
            if name in entries.values()
            else _emit_method(builder, name, own[0], states, overlap_io)
            for name, own in joined.items()
        }
        for name, constant in constant_methods.items():
            with builder.method(name):
                builder.emit_return([constant])
        if states and RESET not in methods:
            with builder.method(RESET):
                states.emit_reset(builder)
                builder.emit_return([])
        built = to_program(builder.get(), shared=states.placement, keep_outputs=not overlap_io, positions=positions)
    except VMError as error:
        raise TosacError(f"The model cannot be written as an ExecuTorch program: {error}") from error
    for key, data in named_data.items():
        built.set_named_blob(key, data)
    for name, (body, *_) in joined.items():
        _name_inputs(built.method(name), body.program.input_names)
        sites[name] = [sites_of(nodes[name][at]) if at in nodes[name] else () for at in positions[name]]
        if stack_traces:
            built.method(name).chains[0].stacktrace = list(map(frames_of, sites[name]))
    if findings := exir_schema.verify_program(built):
        raise TosacError(f"ExecuTorch would refuse the compiled program: {findings[0]}")
    return built


def _emit_method(builder: ExecBuilder, name: str, body: Body, all_states: States, overlap_io: bool) -> dict[int, Node]:
    program, in_place = body.program, plan_in_place(body.program, body.payloads)
    delegates, results, output_count = _declared(builder, body), outputs_of(program.module), len(program.outputs)
    updates = enumerate(program.state_updates, output_count)
    changed = {old: place for place, (old, new) in updates if new is not old and old not in in_place.states}
    with _method(builder, name, program, [tensor_type(value_of(node)) for node in program.inputs]) as inputs:
        if sizes := SizeEmitter(builder, program.axes, inputs) if program.axes else None:
            sizes.emit_checks()
        states = all_states.emit_prologue(builder, program)
        emitter = GraphEmitter(builder, delegates, in_place, sizes)
        operands = emitter.emit(program.module, [*inputs, *states])
        # Whatever still lives in a state's memory must be saved before any state is overwritten.
        endangered = aliases(changed)
        if not overlap_io:
            endangered |= {node for node in program.outputs if not storage_of(node).isdisjoint(program.inputs)}
        for position, node in enumerate(results):
            with emitter.emitting(node):
                operands[position] = (
                    builder.emit_clone(operands[position]) if node in endangered else operands[position]
                )
        for position in changed.values():
            with emitter.emitting(results[position]):
                builder.emit_copy(states[position - output_count], operands[position])
        builder.emit_return(operands[:output_count])
    return emitter.nodes


def _emit_choice(builder: ExecBuilder, name: str, bodies: Sequence[Body]) -> dict[int, Node]:
    choice = SizeChoice([body.program for body in bodies])
    emitters = [GraphEmitter(builder, _declared(builder, body), InPlace()) for body in bodies]
    with _method(builder, name, bodies[0].program, choice.input_types) as inputs:
        builder.emit_return(choice.emit(builder, inputs, emitters))
    return {position: node for emitter in emitters for position, node in emitter.nodes.items()}


def _declared(builder: ExecBuilder, body: Body) -> list[DelegateRef]:
    return [builder.declare_delegate(each.backend, each.data, each.compile_specs) for each in body.payloads]


def _method(
    builder: ExecBuilder, name: str, program: Program, inputs: Sequence[TensorType]
) -> AbstractContextManager[list[Register]]:
    return builder.method(
        name,
        inputs,
        input_spec=_pytree_string(program.in_spec, tree_structure(((0,) * len(inputs), {}))),
        output_spec=_pytree_string(program.out_spec, tree_structure((0,) * len(program.outputs))),
    )


def _pytree_string(spec: TreeSpec, flat: TreeSpec) -> str:
    """The model's own structure if a runtime could rebuild it from the tensors alone, else a flat tuple."""
    try:
        return treespec_dumps(spec if spec.num_leaves == flat.num_leaves else flat)
    except NotImplementedError:  # a container class that has no serialized name
        return treespec_dumps(flat)


def _name_inputs(plan: exir_schema.ExecutionPlan, names: Sequence[str]) -> None:
    for index, name in zip(plan.inputs, names, strict=False):
        tensor = plan.values[index].val
        assert isinstance(tensor, exir_schema.Tensor)
        tensor.extra_tensor_info = exir_schema.ExtraTensorInfo(fully_qualified_name=name)
