"""Stores each state so that it is cheap to write and to read. The methods that share it change alike."""

from collections.abc import Iterator, Sequence

import torch
from torch.fx import Node

from arm_passes.forms.grouped_heads import group_heads
from arm_passes.ir.caches import row_writes
from arm_passes.ir.graph import add_call, add_constant, outputs_of, placeholders_of, remove_dead_code
from arm_passes.ir.inference import meta_tensor
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, dtype_of, is_float, rank_of, shape_of
from arm_passes.ir.operators import Cat, Expand, IndexCopy, Matmul, Reshape, Slice
from arm_passes.ir.program import Program, State
from tosa_spec import TosaSpecification

_FEWEST_ROWS_TO_TURN = 64


def arrange_states(programs: Sequence[Program], spec: TosaSpecification | None) -> None:
    """Edits canonical programs in place. A target with floats has a processor that copies well, and is left alone."""
    if spec is not None and spec.support_float():
        return
    users: dict[str, list[tuple[Program, int]]] = {}
    for program in programs:
        for index, state in enumerate(program.states):
            _write_slice_by_index(program, index)
            users.setdefault(state.name, []).append((program, index))
        group_heads(program)
    for uses in users.values() if spec else ():
        if _is_better_turned([program.state_updates[index] for program, index in uses]):
            for program, index in uses:
                _turn(program, index)


def _write_slice_by_index(program: Program, index: int) -> None:
    """An assignment to a slice arrives as the rows before it, the new ones and those after it, joined."""
    old, new = program.state_updates[index]
    if (cat := Cat.match(new)) is None:
        return
    start, positions, written = 0, list[int](), list[Node]()
    for part in cat.parts:
        rows, cut = range(start, start := start + shape_of(part)[cat.axis]), Slice.match(part)
        if not (cut and cut.x is old and cut.axis == cat.axis and cut.taken == rows):
            positions += rows
            written.append(part)
    if not 0 < len(positions) <= start // 2:
        return
    graph = program.module.graph
    with graph.inserting_before(new):
        update = written[0] if len(written) == 1 else add_call(graph, aten.cat.default, written, cat.axis, like=new)
        where = add_constant(graph, torch.tensor(positions))
        new.replace_all_uses_with(add_call(graph, aten.index_copy.default, old, cat.axis, where, update, like=new))
    remove_dead_code(program.module)


def _is_better_turned(updates: Sequence[tuple[Node, Node]]) -> bool:
    """An NPU reads a matmul's second operand by columns, so it would transpose attention's values at every call."""
    first = updates[0][0]
    if not is_float(first) or rank_of(first) < 2 or shape_of(first)[-2] < _FEWEST_ROWS_TO_TURN:
        return False
    reads: list[bool] = []
    for old, new in updates:
        writes = row_writes(old, new)
        if any(node.target in Reshape.targets for node in writes):
            return False
        reads += (read for value in (old, *writes) for read in _reads(value, writes))
    return bool(reads) and all(reads)


def _reads(value: Node, writes: Sequence[Node]) -> Iterator[bool]:
    """For each reader, whether it is a matmul whose second operand has the value's rows and columns."""
    for user in (user for user in value.users if user.op != "output" and user not in writes):
        is_repeated = user.target in Reshape.targets | Expand.targets and shape_of(user)[-2:] == shape_of(value)[-2:]
        if is_repeated or user.target in Slice.targets:
            yield from _reads(user, ())
        else:
            yield (matmul := Matmul.match(user)) is not None and matmul.y is value and matmul.x is not value


def _turn(program: Program, index: int) -> None:
    """Exchanges the state's last two axes. Its readers get it back as it was, which the layout stage then cancels."""
    (old, new), state, graph = program.state_updates[index], program.states[index], program.module.graph
    writes, rank = row_writes(old, new), rank_of(old)
    order = [*range(rank - 2), rank - 1, rank - 2]

    def turned(node: Node, like: Node) -> Node:
        return add_call(graph, aten.permute.default, node, order, like=like)

    program.states[index] = State(state.name, state.initial.transpose(-1, -2).contiguous())
    readers = [user for user in old.users if user.op != "output"]
    Meta(old).value = meta_tensor(program.states[index].initial.shape, dtype_of(old))
    with graph.inserting_before(placeholders_of(program.module)[-1].next):
        as_before = turned(old, readers[0] if readers else old)
    results = [as_before if node is old else node for node in outputs_of(program.module)]
    graph.output_node().args = (results,)
    for reader in readers:
        reader.replace_input_with(old, as_before)
    stored = old
    for node in writes:
        write = IndexCopy.of(node)
        with graph.inserting_before(node):
            update = turned(write.update, node)
            stored = add_call(graph, aten.index_copy.default, stored, order[write.axis], write.index, update, like=node)
            node.replace_all_uses_with(turned(stored, node))
    results = outputs_of(program.module)
    if new is not old and not writes:
        with graph.inserting_before(graph.output_node()):
            stored = turned(new, new)
    results[len(program.outputs) + index] = stored
    graph.output_node().args = (results,)
    remove_dead_code(program.module)
