"""What a program's graph says about how its results should be compared."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from arm_passes.ir import operators as ops
from arm_passes.ir.call import Call
from arm_passes.ir.channels import channel_axis
from arm_passes.ir.encoding import Array
from arm_passes.ir.graph import calls_of
from arm_passes.ir.nodes import (
    aten,
    constant_of,
    dtype_of,
    is_float,
    is_tensor,
    origin_of,
    scalar_of,
    shape_of,
    size_of,
    target_of,
    variable_inputs,
)
from arm_passes.ir.origin import Origin
from arm_passes.ir.program import Program
from arm_passes.ir.rankings import Ranked
from arm_passes.ir.symbols import is_dynamic, map_symbolic
from arm_passes.quantize.parts import MOST_LABELS, POOLS_LABELS
from arm_passes.quantize.structure import has_offsets, work_of

_PROBABILITIES = {aten.sigmoid.default, aten.hardsigmoid.default, *ops.Softmax.targets}
# These push inactive values toward zero, so a small result does not mean a small scale.
_GATES = _PROBABILITIES | {
    getattr(aten, name).default for name in ("exp", "gelu", "hardswish", "leaky_relu", "mish", "silu", "softplus")
}
_SELECTIONS = ops.Clamp.targets | ops.Extremum.targets | ops.Where.targets
_MIXERS = ops.Layer.targets | ops.Matmul.targets | ops.Norm.targets
_MOST_LABELLED = 1 << 26
_UNEVEN_GAINS = 8


@dataclass(frozen=True)
class Piece:
    """One of the tensors that an output is joined from, or else the whole output."""

    origin: Origin
    is_probability: bool
    is_gated: bool
    """Whether it follows a gate or a selection. A channel of small values is then inactive, not another quantity."""
    is_shifted: bool = False
    """Whether it ends in the addition of offsets, as when results are brought back to their units."""
    label_axis: int | None = None
    """For a layer's sigmoids, where each is the probability of one label: the output's axis along which they lie."""


@dataclass(frozen=True)
class Ranking:
    """The order that a top-k or a sort gave `sets` sets of `length` entries along `axis`. `is_whole` if all stay."""

    axis: int
    length: int
    sets: int
    is_whole: bool


@dataclass(frozen=True, eq=False)
class OutputStructure:
    """What one output is made of, and what kind of values it holds."""

    pieces: list[Piece]
    labels: Array | None
    """For a joined output, each element's place in `pieces`. It is -1 for a constant."""
    join: Origin | None
    decided_by: Origin | None
    class_axis: int | None
    """Set if the output can be the scores of a classifier."""
    ranking: Ranking | None
    is_quantity: bool
    """Whether it holds floats or rounded floats, as opposed to labels, positions or truth values."""
    period: float | None = None
    """For an angle, the size of a whole turn."""
    varying: tuple[int, ...] = ()
    """The axes whose sizes are dynamic. Positions along them are not told apart, and `labels` has only one."""


def output_structures(program: Program) -> list[OutputStructure]:
    rankings = _rankings(program)
    order = {node: position for position, node in enumerate(program.module.graph.nodes)}
    return [_structure(output, rankings.get(output), order) for output in program.outputs]


def work_per_call(program: Program) -> int:
    """Roughly the multiply-accumulates that take as long as one call."""
    return sum(map(work_of, calls_of(program.module)))


def can_be_mask(node: Node) -> bool:
    """Whether an input reaches the results only through a softmax, a maximum or a comparison."""
    stops = ops.Softmax.targets | ops.Extreme.targets | ops.Comparison.targets | ops.Cast.targets
    reached = _reachable([node], lambda each: () if each.target in stops else each.users)
    return not any(each.op == "output" or each.target in ops.Layer.targets for each in reached)


def ancestors_of(node: Node) -> list[Node]:
    return _reachable([node], lambda each: each.all_input_nodes)


def _reachable(starts: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Breadth first."""
    found = list(starts)
    seen = set(found)
    for node in found:
        found += (fresh := [other for other in dict.fromkeys(step(node)) if other not in seen])
        seen.update(fresh)
    return found


def _structure(output: Node, ranking: Ranking | None, order: dict[Node, int]) -> OutputStructure:
    carriers = _reachable([output], _carried)
    join = next(filter(_is_join, carriers), None)
    sources, labels = [output], None
    varying = tuple(axis for axis, extent in enumerate(shape_of(output)) if is_dynamic(extent))
    if join is not None and sum(map(size_of, carriers)) <= _MOST_LABELLED:
        joined, each = _labelled(sorted(carriers, key=order.__getitem__))
        if ((lowest := each.min(varying, keepdims=True)) == each).all():
            sources, labels = joined, lowest
    is_rounded = dtype_of(output) != torch.bool and any(dtype_of(node).is_floating_point for node in carriers)
    axis = None if labels is not None or ranking else _class_axis(output)
    return OutputStructure(
        [_piece(source, axis) for source in sources],
        labels,
        origin_of(join) if join else None,
        _decided_by(output),
        axis,
        ranking,
        is_rounded,
        _period(output),
        varying,
    )


def _period(node: Node) -> float | None:
    if node.target in ops.Angle.targets:
        return math.tau
    if len(carried := _carried(node)) != 1 or not is_float(node) or (period := _period(carried[0])) is None:
        return None
    factor = abs(scalar_of(node.args[1]) or 1) if node.target in (aten.mul.Tensor, aten.div.Tensor) else 1
    return period / factor if node.target is aten.div.Tensor else period * factor


def _decided_by(output: Node) -> Origin | None:
    if is_float(output):
        return None
    path = _reachable([output], lambda node: () if is_float(node) else variable_inputs(node))
    return next(
        (origin_of(node) for node in path if not is_float(node) and any(map(is_float, node.all_input_nodes))), None
    )


def _carried(node: Node) -> list[Node]:
    """The operands whose elements the call moves to known places, at most scaled or shifted by one scalar."""
    if node.op != "call_function":
        return []
    match call := Call.of(node):
        case ops.IndexCopy(index=places) | ops.Where(condition=places):
            return [] if constant_of(places) is None else call.data
        case ops.Cat() | ops.Mover() | ops.Cast():
            return call.data
        case ops.Arithmetic(x=x, y=y) | ops.Quotient(x=x, y=y) if scalar_of(y) is not None:
            return [x]
    return []


def _is_join(node: Node) -> bool:
    return len(_carried(node)) > 1


def _labelled(carriers: list[Node]) -> tuple[list[Node], Array]:
    """The output's sources, and each element's source, found by moving labels as the graph moves the data."""
    sources: dict[Node, int] = {}
    labels: dict[Node, Tensor] = {}
    at_largest = partial(map_symbolic, convert=int)

    def operand(node: Node, data: list[Node]) -> Tensor:
        if node not in data:  # Rows that a run-time index picks from are alike, so row 0 stands for all.
            return (
                known
                if (known := constant_of(node)) is not None
                else torch.zeros(at_largest(shape_of(node)), dtype=torch.int64)
            )
        if node in labels:
            return labels[node]
        label = -1 if node.op == "get_attr" else sources.setdefault(node, len(sources))
        return torch.full(at_largest(shape_of(node)), label, dtype=torch.int32)

    for node in carriers:
        data = _carried(node)
        if not (_is_join(node) or any(source in labels for source in data)):
            continue
        match Call.of(node):
            case ops.Pad(x=x, amounts=amounts):
                labels[node] = aten.constant_pad_nd.default(labels[x], at_largest(amounts), -1)
            case ops.Cat() | ops.Mover() | ops.Where():
                arguments = map_arg(node.args, lambda source: operand(source, data))  # noqa: B023 (it is used at once)
                labels[node] = cast(Tensor, target_of(node)(*at_largest(arguments)))
            case _:
                labels[node] = labels[data[0]].reshape(at_largest(shape_of(node)))
    return list(sources), labels[carriers[-1]].contiguous().numpy()


def _piece(node: Node, class_axis: int | None) -> Piece:
    def before_moves(each: Node) -> list[Node]:
        return Call.of(each).data if each.target in ops.Mover.targets | ops.Cast.targets else []

    source = _reachable([node], before_moves)[-1]
    # The zeros of a final ReLU are exact, so the values themselves show which of its channels are inactive.
    starts = variable_inputs(source) if source.target in ops.Clamp.targets else [source]
    before = _reachable(starts, lambda each: () if _rescales_channels(each) else variable_inputs(each))
    is_gated = any(each.target in _GATES or each.target in _SELECTIONS for each in before)
    pooled = _reachable([node], lambda each: Call.of(each).data if each.target in POOLS_LABELS else before_moves(each))
    has_labels = pooled[-1].target is aten.sigmoid.default and size_of(pooled[-1]) <= MOST_LABELS
    is_probability = source.target in _PROBABILITIES
    return Piece(origin_of(source), is_probability, is_gated, _is_shifted(source), class_axis if has_labels else None)


def _is_shifted(node: Node) -> bool:
    """Whether it adds a constant or a broadcast value, or is a layer whose biases dwarf its weights."""
    if node.target not in (aten.add.Tensor, aten.sub.Tensor):
        return has_offsets(node)
    terms = ops.Arithmetic.of(node).data
    is_norm = any(x.target in ops.Norm.targets for x in _reachable([node], _before_scaling))
    return not is_norm and any(constant_of(x) is not None or size_of(x) < size_of(node) for x in terms)


def _before_scaling(node: Node) -> list[Node]:
    """The operand of a move, or of arithmetic with a constant."""
    sources = variable_inputs(node)
    return sources if len(sources) == 1 and node.target in ops.Arithmetic.targets | ops.Mover.targets else []


def _rescales_channels(node: Node) -> bool:
    """Whether the call can give each channel a scale of its own: a layer, a norm, or very uneven gains."""
    if node.target not in (aten.mul.Tensor, aten.div.Tensor):
        return node.target in _MIXERS
    gains = (constant[constant != 0].abs() for constant in map(constant_of, node.args) if constant is not None)
    return any(len(sizes) > 1 and bool(sizes.max() > _UNEVEN_GAINS * sizes.min()) for sizes in gains)


def _class_axis(output: Node) -> int | None:
    """Scores come from a layer or a softmax, perhaps pooled, but without a norm or a hidden layer's activation."""

    def before(node: Node) -> list[Node]:
        is_hidden = node.target in _MIXERS or node.target in (_GATES | _SELECTIONS) - _PROBABILITIES
        is_hidden |= node.target is aten.mul.Tensor and len(variable_inputs(node)) > 1
        return [] if is_hidden or node.target in ops.Softmax.targets else variable_inputs(node)[:1]

    path = _reachable([output], before)
    if not shape_of(output) or not dtype_of(output).is_floating_point or not all(map(is_tensor, path)):
        return None
    softmax = ops.Softmax.match(path[-1])
    if softmax and shape_of(path[-1]) == shape_of(output):
        axis = softmax.axis
    elif softmax or path[-1].target in ops.Layer.targets | ops.Matmul.targets:
        axis = channel_axis(output)
    else:
        return None
    return axis if shape_of(output)[axis] > 1 else None


def _rankings(program: Program) -> dict[Node, Ranking]:
    """The values whose entries stand in the order that a top-k or a sort chose."""
    found: dict[Node, Ranking] = {}
    for node in (each for each in program.module.graph.nodes if is_tensor(each) and not is_dynamic(each)):
        shape, item = shape_of(node), ops.GetItem.match(node)
        if item and item.position == 1 and (ranked := Ranked.match(item.results)) and shape:
            axis, is_whole = ranked.axis % len(shape), shape == shape_of(ranked.x)
            found[node] = Ranking(axis, shape[axis], size_of(node) // max(shape[axis], 1), is_whole)
        elif known := next((found[source] for source in node.all_input_nodes if source in found), None):
            cut = ops.Slice.match(node)
            if cut and cut.axis == known.axis:
                found[node] = Ranking(known.axis, shape[known.axis], known.sets, False)
            elif axes := [axis for axis, extent in enumerate(shape) if extent == known.length]:
                axis = next((axis for axis in axes if math.prod(shape[:axis]) == known.sets), axes[0])
                found[node] = Ranking(axis, known.length, known.sets, known.is_whole)
            elif node.target in ops.Mover.targets or not dtype_of(node).is_floating_point:
                found[node] = Ranking(-1, known.length, known.sets, known.is_whole)  # indexing flattens on the way
    return {node: ranking for node, ranking in found.items() if ranking.axis >= 0 and ranking.length > 1}
