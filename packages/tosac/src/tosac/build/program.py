"""The methods of a program: `forward`, with its state, and those that return a constant."""

import operator
from collections.abc import Mapping, Sequence

import torch
from torch.fx import Node
from torch.utils._pytree import TreeSpec, tree_structure, treespec_dumps

import exir_schema
from arm_passes.program import COND, WHILE_LOOP, Program, outputs_of, value_of
from tosac.build.arrays import tensor_type, to_array
from tosac.build.emitter import GraphEmitter
from tosac.build.payload import Payload
from tosac.errors import TosacError
from vm_builder import DelegateRef, ExecBuilder, VMError, to_program

_MAY_RETURN_AN_OPERAND = (torch.ops.aten.reshape.default, operator.getitem, COND, WHILE_LOOP)


def build_program(
    program: Program, payloads: Sequence[Payload], constant_methods: Mapping[str, int | float]
) -> exir_schema.Program:
    """The verified ExecuTorch program for a legal FX program. Delegate `i` carries `payloads[i]`."""
    builder = ExecBuilder()
    try:
        delegates = [builder.declare_delegate(p.backend, p.data, p.compile_specs) for p in payloads]
        _emit_forward(builder, program, delegates)
        for name, constant in constant_methods.items():
            with builder.method(name):
                builder.emit_return([constant])
        built = to_program(builder.get())
    except VMError as error:
        raise TosacError(f"The model cannot be written as an ExecuTorch program: {error}") from error
    _name_inputs(built.method(), program.input_names)
    if findings := exir_schema.verify_program(built):
        raise TosacError(f"ExecuTorch would refuse the compiled program: {findings[0]}")
    return built


def _emit_forward(builder: ExecBuilder, program: Program, delegates: Sequence[DelegateRef]) -> None:
    results, input_count, output_count = outputs_of(program.module), len(program.inputs), len(program.outputs)
    changed = {old: place for place, (old, new) in enumerate(program.state_updates, output_count) if new is not old}
    with builder.method(
        "forward",
        [tensor_type(value_of(node)) for node in program.inputs],
        input_spec=_pytree_string(program.in_spec, tree_structure(((0,) * input_count, {}))),
        output_spec=_pytree_string(program.out_spec, tree_structure((0,) * output_count)),
    ) as inputs:
        states = [builder.emit_state(state.name, to_array(state.initial.contiguous())) for state in program.states]
        operands = GraphEmitter(builder, delegates).emit(program.module, [*inputs, *states])
        # Whatever still lives in a state's memory must be saved before any state is overwritten.
        endangered = _aliases(set(changed))
        operands = [
            builder.emit_clone(operand) if node in endangered else operand
            for node, operand in zip(results, operands, strict=True)
        ]
        for position in changed.values():
            builder.emit_copy(states[position - output_count], operands[position])
        builder.emit_return(operands[:output_count])


def _aliases(nodes: set[Node]) -> set[Node]:
    """`nodes`, and every node that may share memory with one of them."""
    found, pending = set(nodes), list(nodes)
    while pending:
        fresh = [user for user in pending.pop().users if user.target in _MAY_RETURN_AN_OPERAND and user not in found]
        found.update(fresh)
        pending += fresh
    return found


def _pytree_string(spec: TreeSpec, flat: TreeSpec) -> str:
    """The model's own structure if a runtime could rebuild it from the tensors alone, else a flat tuple."""
    try:
        return treespec_dumps(spec if spec.num_leaves == flat.num_leaves else flat)
    except NotImplementedError:  # a container class that has no serialized name
        return treespec_dumps(flat)


def _name_inputs(plan: exir_schema.ExecutionPlan, names: Sequence[str]) -> None:
    for index, name in zip(plan.inputs, names, strict=True):
        tensor = plan.values[index].val
        assert isinstance(tensor, exir_schema.Tensor)
        tensor.extra_tensor_info = exir_schema.ExtraTensorInfo(fully_qualified_name=name)
