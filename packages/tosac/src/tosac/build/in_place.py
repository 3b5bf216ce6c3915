"""Finds the states whose new value can be written straight over the old one."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
from torch.fx import Node

from arm_passes.host import call_delegate
from arm_passes.program import COND, WHILE_LOOP, Program, body_of, outputs_of, placeholders_of, value_of
from tosa_opt import Payload

aten = torch.ops.aten

_MAY_RETURN_AN_OPERAND = (aten.reshape.default, operator.getitem, COND, WHILE_LOOP)


@dataclass
class InPlace:
    """The updates of one method's states that need no copy."""

    writes: set[Node] = field(default_factory=set)
    """The calls that write rows into their operand."""
    results: dict[tuple[Node, int], Node] = field(default_factory=dict)
    """For a delegate's call and the place of a result, the state that receives it."""
    states: set[Node] = field(default_factory=set)
    """The states that need no copy after that."""


def plan_in_place(program: Program, payloads: Sequence[Payload]) -> InPlace:
    """Finds the updates that need no copy, in a program that is legal for the host."""
    plan, places = InPlace(), {node: place for place, node in enumerate(program.module.graph.nodes)}

    def is_last_use(value: Node, call: Node) -> bool:
        return all(places[user] <= places[call] for alias in aliases([value]) for user in alias.users)

    for old, new in program.state_updates:
        writes, made = list[Node](), _unviewed(new)
        while _writes_rows(made):
            writes.insert(0, made)
            made = _unviewed(cast(Node, made.args[0]))
        if writes and made is old:
            steps = zip([old, *writes], writes, strict=False)
            if plan.writes.isdisjoint(writes) and all(is_last_use(x, w) and not _reads_again(w, x) for x, w in steps):
                plan.writes.update(writes)
                plan.states.add(old)
        elif not writes and made.target is operator.getitem:
            call, place = cast(tuple[Node, int], made.args)
            is_copied = call.target is call_delegate and payloads[cast(int, call.args[0])].copies_inputs
            if is_copied and is_last_use(old, call) and (call, place) not in plan.results:
                plan.results[call, place] = old
                plan.states.add(old)
    return plan


def aliases(nodes: Iterable[Node]) -> set[Node]:
    """`nodes`, and every node that may share memory with one of them."""
    found = set(nodes)
    pending = list(found)
    while pending:
        fresh = [user for user in pending.pop().users if user.target in _MAY_RETURN_AN_OPERAND and user not in found]
        found.update(fresh)
        pending += fresh
    return found


def storage_of(node: Node) -> set[Node]:
    """The nodes of its graph whose memory it may be: a view has none of its own, and neither has a branch's result."""
    node = _unviewed(node)
    if node.target is not operator.getitem or (call := cast(Node, node.args[0])).target is not COND:
        return {node}
    found, operands = {node}, cast(Sequence[Node], call.args[3])
    for body in map(body_of, call.args[1:3]):
        inner = storage_of(outputs_of(body)[cast(int, node.args[1])])
        passed = (operand for own, operand in zip(placeholders_of(body), operands, strict=True) if own in inner)
        found.update(*map(storage_of, passed))
    return found


def _unviewed(node: Node) -> Node:
    while node.target is aten.reshape.default:
        node = cast(Node, node.args[0])
    return node


def _writes_rows(node: Node) -> bool:
    """Whether it is the one case that ExecuTorch's in-place kernel has: whole rows, along one axis."""
    if node.target is not aten.index_put.default or any(node.args[3:]) or any(node.kwargs.values()):
        return False
    x, (*whole, index), rows = cast(tuple[Node, list[Node | None], Node], node.args[:3])
    if index is None or any(whole) or value_of(index).dtype not in (torch.int32, torch.int64):
        return False
    shape, axis = value_of(x).shape, len(whole)
    wanted = (*shape[:axis], *value_of(index).shape, *shape[axis + 1 :])
    return value_of(index).dim() == 1 and value_of(rows).shape == wanted and value_of(rows).dtype == value_of(x).dtype


def _reads_again(write: Node, target: Node) -> bool:
    """Whether the rows or their positions lie in the memory that is written."""
    _, indices, rows = cast(tuple[Node, list[Node | None], Node], write.args[:3])
    return not aliases([target]).isdisjoint([*indices, rows])
