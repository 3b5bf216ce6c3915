"""Computes a run of steps one stripe of its result at a time. Each stripe recomputes the halo that it needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tosa_opt.queries import is_view, is_wide
from tosa_opt.tiling.copier import Copier
from tosa_opt.tiling.reach import Cut, Reach, reaches
from tosa_opt.tiling.schedule import Schedule, Step
from tosa_opt.windows import SIDES, WINDOWS, Slide, integers_of, margins, unsliced
from tosa_spec import Graph, Op, Operator, Value


@dataclass(frozen=True)
class Stage:
    """A run of steps whose last result is cut along `axis`. What they read from other steps is there whole."""

    steps: tuple[Step, ...]
    axis: int
    tiles: int
    grain: int
    """Stripes start at multiples of this."""
    room: int
    """The bytes that one tile may use."""


def in_stripes(schedule: Schedule, stages: Sequence[Stage]) -> Graph:
    """A new graph with the same bits, which computes each of the stages in stripes."""
    copier, ending = Copier(schedule.graph), {stage.steps[-1]: stage for stage in stages}
    for step in schedule.steps:
        copier.copy(step.operators)
        if stage := ending.get(step):
            operators, rows = _operators(stage), step.result.shape[stage.axis]
            grains = math.ceil(rows / stage.grain)
            edges = [grains * number // stage.tiles * stage.grain for number in range(stage.tiles)] + [rows]
            parts = [Stripe(copier, operators).build(Cut(stage.axis), range(*edge)) for edge in pairwise(edges)]
            name, location = step.result.name, step.main.location
            copier.copies[step.result] = copier.graph.add(
                Op.CONCAT, *parts, axis=stage.axis, name=name, location=location
            )
    return copier.finish()


def _operators(stage: Stage) -> list[Operator]:
    """A view of a whole value stays whole. A reshape between a slice and its reader can keep them from fusing."""
    results, operators = {step.result for step in stage.steps}, dict[Operator, None]()
    for step in stage.steps:
        for operator in step.operators:
            is_alias = is_view(operator) or (operator.op is Op.SLICE and operator.outputs[0] not in results)
            if not is_alias or operator.inputs[0].producer in operators:
                operators[operator] = None
    return list(operators)


class Stripe:
    """Builds some rows of the last operator's result, from as few rows of the others' as they need."""

    def __init__(self, copier: Copier, operators: list[Operator]) -> None:
        self._copier, self._graph, self._operators = copier, copier.graph, operators
        self._slabs: dict[tuple[Value, Cut], tuple[Value, range]] = {}
        """The rows of each value that have been computed."""
        self._location = ""

    def build(self, cut: Cut, rows: range) -> Value:
        result = self._operators[-1].outputs[0]
        wanted: dict[Value, dict[Cut, range]] = {result: {cut: rows}}
        work: list[tuple[Operator, Cut, range, dict[int, Reach]]] = []
        for operator in reversed(self._operators):
            for along, needed in wanted.get(operator.outputs[0], {}).items():
                if (operands := reaches(operator, along)) is None:
                    continue
                work.append((operator, along, needed, operands))
                for position, reach in operands.items():
                    if read := reach.rows(needed, operand := operator.inputs[position]):
                        others = wanted.setdefault(operand, {}).get(reach.cut, read)
                        wanted[operand][reach.cut] = range(min(read.start, others.start), max(read.stop, others.stop))
        for operator, along, needed, operands in reversed(work):
            self._location = operator.location
            self._slabs[operator.outputs[0], along] = self._compute(operator, along, needed, operands)
        return self._rows_of(result, cut, rows)

    def _compute(self, operator: Operator, cut: Cut, rows: range, operands: dict[int, Reach]) -> tuple[Value, range]:
        """At least those rows of the operator's result, and which they are."""
        op, axis, result, attrs = operator.op, cut.axis, operator.outputs[0], dict(operator.attrs)
        if op is Op.RESCALE and (resize := operator.inputs[0].producer) is not None and resize.op is Op.RESIZE:
            _, rows = self._slabs.get((operator.inputs[0], cut), (None, rows))  # a device may never store the sums
        read = {position: reach.rows(rows, operator.inputs[position]) for position, reach in operands.items()}
        inputs = [
            self._rows_of(x, operands[position].cut, read[position]) if position in read else self._whole(x)
            for position, x in enumerate(operator.inputs)
            if read.get(position, True)
        ]
        if op in (Op.RESHAPE, Op.RESIZE):
            rows = range(int(read[0].start / operands[0].stride), int(read[0].stop / operands[0].stride))
        shape = cut.shape(result, len(rows))

        if op is Op.RESHAPE:
            return self._reshaped(inputs[0], shape), rows
        if op is Op.SLICE:
            starts = [0 if side in cut.axes else start for side, start in enumerate(integers_of(operator.inputs[1]))]
            return self._sliced(inputs[0], starts, shape), rows
        if op is Op.CONCAT and len(inputs) == 1:
            return inputs[0], rows
        if op is Op.PAD and not read[0]:
            return self._graph.const(np.full(shape, integers_of(operator.inputs[2])[0]), result.dtype), rows
        if op is Op.PAD and cut == Cut(axis):
            amounts, offset = integers_of(operator.inputs[1]), operands[0].low
            amounts[2 * axis : 2 * axis + 2] = margins(read[0], range(rows.start + offset, rows.stop + offset))
            if not any(amounts):
                return inputs[0], rows
            inputs[1] = self._graph.shape(amounts)
        if op in WINDOWS and axis in SIDES and cut.repeats == 1:
            padding = list(operator.integers("pad"))
            padding[2 * axis - 2 : 2 * axis] = margins(read[0], Slide.of(operator, axis).covered(rows))
            attrs["pad"] = tuple(padding)
        slab = self._graph.add(op, *inputs, out=result.dtype, name=result.name, location=self._location, **attrs)
        assert slab.shape == shape, f"{operator} has a stripe of shape {slab.shape}, not {shape}"
        return slab, rows

    def _whole(self, value: Value) -> Value:
        """Each stripe widens an operand by itself, since a RESCALE is fused only into a sole reader."""
        producer = value.producer
        if producer is None or not is_wide(value) or not (is_view(producer) or producer.op is Op.RESCALE):
            return self._copier.copy_of(value)
        if producer.op is Op.RESCALE and producer not in self._operators:
            return self._copier.copy_of(value)
        first = self._whole(producer.inputs[0]) if is_view(producer) else self._copier.copy_of(producer.inputs[0])
        return self._copier.append(producer, [first, *map(self._copier.copy_of, producer.inputs[1:])])

    def _rows_of(self, value: Value, cut: Cut, rows: range) -> Value:
        slab, held = self._slabs.get((value, cut)) or (self._copier.copy_of(value), range(cut.rows(value)))
        shape, first = cut.shape(value, len(rows)), rows.start - held.start
        if cut.repeats == 1 or rows == held:
            slab = self._reshaped(slab, cut.shape(value, len(held)))
            return self._sliced(slab, [first * (axis == cut.axes[-1]) for axis in range(len(shape))], shape)
        outer = math.prod(shape[: cut.axis]) * cut.repeats
        runs = self._reshaped(slab, (outer, len(held), math.prod(shape[cut.axes.stop :])))
        return self._reshaped(self._sliced(runs, [0, first, 0], (outer, len(rows), runs.shape[2])), shape)

    def _sliced(self, x: Value, starts: list[int], shape: tuple[int, ...]) -> Value:
        if shape == x.shape:
            return x
        source, box = unsliced(x)
        starts = [part.start + start for part, start in zip(box, starts, strict=True)]
        if source.data is not None:
            kept = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
            return self._graph.const(source.data[kept], x.dtype)
        return self._graph.add(Op.SLICE, source, *map(self._graph.shape, (starts, shape)), location=self._location)

    def _reshaped(self, x: Value, shape: tuple[int, ...]) -> Value:
        return self._copier.reshaped(x, shape, self._location)
