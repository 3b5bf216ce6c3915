"""One delegate: its TOSA graph, and the formats of the values that enter and leave it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.fx import Node

from arm_passes.ir.arrays import to_tensor
from arm_passes.ir.nodes import dtype_of, origin_of
from arm_passes.ir.size_env import DependsOnSize, Policy, deciding
from arm_passes.lowering.context import Lowering, Setting
from arm_passes.lowering.operands import Operand, Quantized, Refused, as_int8, stored
from arm_passes.lowering.requirements import Requirement
from arm_passes.lowering.short_floats import shorten_floats
from arm_passes.lowering.small_floats import narrow_products
from arm_passes.partition.boundary import Format
from tosa_spec import Device, DType, Graph, Value

_INT32 = (-(2**31), 2**31 - 1)


@dataclass
class Delegate:
    """A part of the program that one device runs in one call."""

    device: Device
    graph: Graph
    inputs: list[tuple[Node, Format]]
    outputs: list[tuple[Node, Format]]
    results: dict[Node, Operand]
    """What each lowered node became."""
    requirements: list[Requirement] = field(default_factory=list)
    """What the CPU must check: of values that the delegate reads before its call, and of its outputs after it."""


def lower_delegate(
    nodes: Sequence[Node],
    setting: Setting,
    arrival: Callable[[Node], Format | None],
    departures: Callable[[Node], list[Format | None]],
    refusals: dict[Node, str],
) -> Delegate:
    """Lowers the nodes, adding to `refusals` those that cannot be; the result is then of no use.

    `arrival` gives the format of a value that is quantized already. `departures` gives those in which a result is
    wanted outside, where None takes it as it is.
    """
    lowering = Lowering(setting, lambda node: fmt.encoding if (fmt := arrival(node)) else None)
    members = set(nodes)
    for source in dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in members):
        if (fmt := arrival(source)) is not None and fmt.dtype == torch.uint8:
            _read_unsigned(lowering, source, fmt)

    outputs: list[tuple[Node, Format, Value]] = []
    with deciding(Policy.GENERAL):
        for node in nodes:
            try:
                lowering.lower(node)
                outputs += [(node, *_leave(lowering, node, fmt)) for fmt in departures(node)]
            except (Refused, DependsOnSize) as refusal:
                refusals[node] = str(refusal)
                lowering.results.pop(node, None)

    for node in dict.fromkeys(each.node for each in lowering.requirements if each.node in lowering.results):
        if all(node is not output for output, _, _ in outputs):
            outputs.append((node, *_leave(lowering, node, None)))

    graph = lowering.emit.finish([value for _, _, value in outputs])
    if late := lowering.emit.late_refusals:
        refusals |= {node: late[node.name] for node in nodes if node.name in late}
    if setting.floats:
        shorten_floats(graph, setting.short_types)
        narrow_products(graph, setting.device, setting.products)
    used = {value for operator in graph.operators for value in operator.inputs}
    inputs = [(node, value) for node, value in zip(lowering.inputs, graph.inputs, strict=True) if value in used]
    graph.inputs = [value for _, value in inputs]  # Vela drops an unused input, and the rest would bind wrongly
    formats = [(node, arrival(node) or _format_of(node, lowering.inputs[node])) for node, _ in inputs]
    results = {node: result for node, result in lowering.results.items() if not isinstance(result, list)}
    leaving = [(node, fmt) for node, fmt, _ in outputs]
    return Delegate(setting.device, graph, formats, leaving, results, _checks(lowering, formats))


def _checks(lowering: Lowering, inputs: Sequence[tuple[Node, Format]]) -> list[Requirement]:
    """An int64 index that the delegate takes as int32 must fit that, unless it has tighter bounds to keep anyway."""
    bounded, ranges = {each.node for each in lowering.requirements if each.bounds}, lowering.setting.ranges
    narrowed = (node for node, fmt in inputs if dtype_of(node) == torch.int64 != fmt.dtype)
    fitting = (Requirement(node, _INT32) for node in narrowed if node not in bounded)
    return [*lowering.requirements, *(each for each in fitting if not each.holds_for(ranges.get(each.node, _INT32)))]


def _format_of(node: Node, operand: Operand) -> Format:
    if dtype_of(node) == torch.uint8:
        return Format(torch.uint8)
    encoding = operand.encoding if isinstance(operand, Quantized) else None
    return Format(to_tensor(np.empty(0, stored(operand).dtype.numpy)).dtype, encoding)


def _read_unsigned(lowering: Lowering, node: Node, fmt: Format) -> None:
    assert fmt.encoding is not None
    lowering.emit.location, lowering.emit.origin = node.name, origin_of(node)
    raw, zero_point = stored(lowering.declare_input(node, fmt.encoding)), fmt.encoding.zero_point
    signed = lowering.emit.rescale(
        raw, 1.0, DType.INT8, zero_in=as_int8(fmt.zero_point), zero_out=zero_point, input_unsigned=True
    )
    lowering.inputs[node] = Quantized(signed, fmt.encoding)


def _leave(lowering: Lowering, node: Node, fmt: Format | None) -> tuple[Format, Value]:
    if fmt is None or fmt.encoding is None:
        result = lowering.produced(node)
        result = lowering.finest(node) if isinstance(result, Quantized) else result
        return _format_of(node, result), stored(result)
    value, zero_point = lowering.convert(node, fmt.encoding).value, fmt.encoding.zero_point
    if fmt.dtype == torch.uint8:
        value = lowering.emit.rescale(
            value, 1.0, DType.INT8, zero_in=zero_point, zero_out=as_int8(fmt.zero_point), output_unsigned=True
        )
    return fmt, value
