"""A layer whose channels are only read in slices, as by the heads of attention, computes each slice by itself.

Only its input is then held while the slices are worked through, and layers with one input share that.
"""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from tosa_opt.queries import ACTIVATIONS, source_of
from tosa_opt.tiling.copier import Copier
from tosa_opt.tiling.reach import Cut, reaches
from tosa_opt.tiling.schedule import Schedule
from tosa_opt.tiling.stripes import Stripe
from tosa_spec import Graph, Op, Operator, Value

_BETWEEN = (Op.RESHAPE, Op.TRANSPOSE, Op.RESCALE, *ACTIVATIONS)


@dataclass(frozen=True)
class _Part:
    operators: list[Operator]
    """From the layer to the slice."""
    axis: int


def with_sliced_layers(schedule: Schedule, budget: int) -> Graph | None:
    """A new graph with such layers sliced. None unless one is held over the budget, and its slices hold less."""
    graph, users = schedule.graph, schedule.graph.users()
    layers: dict[Operator, list[_Part]] = {}
    for part in filter(None, map(_part_ending_in, graph.operators)):
        layers.setdefault(part.operators[0], []).append(part)

    savings, parts_by_input = Counter[Value](), dict[Value, list[_Part]]()
    for layer, parts in layers.items():
        inside = {operator for part in parts for operator in part.operators}
        values = {operator.outputs[0] for part in parts for operator in part.operators[:-1]}
        if any(value in graph.outputs or not inside.issuperset(users[value]) for value in values):
            continue
        stored = values & schedule.sizes.keys()
        readers = [position for value in stored for position in schedule.readers[value]]
        if readers and sum(map(_share, parts)) <= 1 and max(schedule.usage[min(readers) : max(readers) + 1]) > budget:
            savings[source_of(layer.inputs[0])] += min(schedule.sizes[value] for value in stored)
            parts_by_input.setdefault(source_of(layer.inputs[0]), []).extend(parts)
    worthwhile = (parts for x, parts in parts_by_input.items() if savings[x] > schedule.sizes.get(x, budget))
    chosen = {part.operators[-1]: part for parts in worthwhile for part in parts}
    if not chosen:
        return None

    copier = Copier(graph)
    for operator in graph.operators:
        copier.copy([operator])
        if operator in chosen:
            part, result = chosen[operator], operator.outputs[0]
            copier.copies[result] = Stripe(copier, part.operators).build(Cut(part.axis), range(result.shape[part.axis]))
    return copier.finish()


def _part_ending_in(last: Operator) -> _Part | None:
    if last.op is not Op.SLICE:
        return None
    axes = [axis for axis, size in enumerate(last.outputs[0].shape) if size < last.inputs[0].shape[axis]]
    if len(axes) != 1:
        return None
    operators, cut = [last], Cut(axes[0])
    while (producer := operators[0].inputs[0].producer) is not None:
        operators.insert(0, producer)
        if producer.op is Op.CONV2D and cut == Cut(3):
            return _Part(operators, axes[0])
        if (
            producer.op not in _BETWEEN
            or not (operands := reaches(producer, cut))
            or operands[0].stride.denominator > 1
        ):
            break
        cut = operands[0].cut
    return None


def _share(part: _Part) -> Fraction:
    last = part.operators[-1]
    return Fraction(last.outputs[0].shape[part.axis], last.inputs[0].shape[part.axis])
