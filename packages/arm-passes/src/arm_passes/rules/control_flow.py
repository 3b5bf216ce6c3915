"""Branches and loops, where the target has TOSA's control flow and every operator inside lowers."""

import operator
from collections.abc import Sequence

from torch.fx import GraphModule, Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.graph import outputs_of, placeholders_of
from arm_passes.ir.nodes import COND, WHILE_LOOP, is_float, origin_of
from arm_passes.ir.operators import Cond, GetItem, Loop
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import lowers
from tosa_spec import Graph, Op


@lowers(operator.getitem)
def result(lowering: Lowering, node: Node) -> Operand:
    item = GetItem.of(node)
    results = lowering.results.get(item.results)
    if not isinstance(results, list):
        raise Refused("its operator runs on the CPU")
    return results[item.position]


@lowers(COND)
def branch(lowering: Lowering, node: Node) -> list[Operand]:
    bodies = _bodies(lowering, call := Cond.of(node))
    operands = [lowering.operand(source) for source in call.shared]
    encodings = [_shared(lowering, list(values)) for values in zip(*map(outputs_of, bodies), strict=True)]
    then_graph, else_graph = (_lower_body(lowering, body, operands, encodings) for body in bodies)
    inputs = lowering.plain(call.condition), *map(stored, operands)
    results = lowering.emit.multi(Op.COND_IF, *inputs, then_graph=then_graph, else_graph=else_graph)
    return [value if out is None else Quantized(value, out) for value, out in zip(results, encodings, strict=True)]


@lowers(WHILE_LOOP)
def loop(lowering: Lowering, node: Node) -> list[Operand]:
    test, body = _bodies(lowering, call := Loop.of(node))
    stages = zip(call.carried, placeholders_of(body), outputs_of(body), strict=False)
    encodings = [_shared(lowering, list(values)) for values in stages]
    carried = [
        lowering.plain(source) if out is None else lowering.convert(source, out)
        for source, out in zip(call.carried, encodings, strict=True)
    ]
    operands = [*carried, *map(lowering.operand, call.shared)]
    cond_graph = _lower_body(lowering, test, operands, [None])
    body_graph = _lower_body(lowering, body, operands, encodings, passed_on=len(call.shared))
    results = lowering.emit.multi(Op.WHILE_LOOP, *map(stored, operands), cond_graph=cond_graph, body_graph=body_graph)
    return [like(before, after) for before, after in zip(carried, results, strict=False)]


def _bodies(lowering: Lowering, call: Cond | Loop) -> list[GraphModule]:
    if not lowering.spec.support_extension("cf"):
        raise Refused("the target has no control flow")
    lowering.quantizing = lowering.setting.plan is not None
    return call.bodies


def _shared(lowering: Lowering, values: list[Node]) -> Encoding | None:
    return lowering.plan.spanning(values, 16) if lowering.quantizing and is_float(values[0]) else None


def _lower_body(
    outer: Lowering, body: GraphModule, operands: Sequence[Operand], outs: Sequence[Encoding | None], passed_on: int = 0
) -> Graph:
    inner = Lowering(outer.setting)
    for placeholder, operand in zip(placeholders_of(body), operands, strict=True):
        inner.declare_input(placeholder, operand.encoding if isinstance(operand, Quantized) else None)
    for node in body.graph.nodes:
        if node.op == "call_function":
            try:
                inner.lower(node)
            except Refused as refusal:
                raise Refused(f"{origin_of(node)} inside it: {refusal}") from None
    inner.emit.location, inner.emit.origin = outer.emit.location, outer.emit.origin
    pairs, inputs = zip(outputs_of(body), outs, strict=True), inner.emit.graph.inputs
    results = [inner.plain(node) if out is None else inner.convert(node, out).value for node, out in pairs]
    return inner.emit.finish(results + inputs[len(inputs) - passed_on :])
