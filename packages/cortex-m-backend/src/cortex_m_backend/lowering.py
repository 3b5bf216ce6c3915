"""From a graph to its steps and their plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from cortex_m_backend.elementwise import ELEMENTWISE, REDUCTIONS, fold_of
from cortex_m_backend.fusion import Fuser
from cortex_m_backend.layers import maps
from cortex_m_backend.layers.library import library_step
from cortex_m_backend.layers.maps import MOVERS, VIEWS
from cortex_m_backend.layers.selection import PRODUCERS
from cortex_m_backend.layers.whole import WHOLE, whole_step
from cortex_m_backend.planning import Plan
from cortex_m_backend.steps import Step, Unit
from cortex_m_backend.tensors import Buffer, Tensor, Walk, bytes_of, constant_tensor, strides_of
from tosa_opt import BackendRejected
from tosa_spec import DType, Graph, Op, Operator, Value

Planner = Callable[[Sequence[Buffer], Sequence[Step], Sequence[Buffer]], Plan]


@dataclass(frozen=True, eq=False)
class Routine:
    """A graph as steps, with a scratch of its own. It becomes the C function `name`."""

    name: str
    steps: list[Step]
    plan: Plan
    inputs: list[int]
    outputs: list[int]
    """The ports' offsets."""


def lower(graph: Graph, unit: Unit, planner: Planner) -> list[Routine]:
    """The routines of the graph's bodies, and last its own."""
    routines: dict[Graph, Routine] = {}
    for number, body in enumerate(graph.nested()):
        lowering = _Lowering(body, unit, routines)
        steps, inputs, outputs = lowering.steps(), lowering.inputs, lowering.outputs
        plan = planner(inputs, steps, outputs)
        offsets = [plan.first[buffer] for buffer in inputs], [plan.last[buffer] for buffer in outputs]
        routines[body] = Routine(f"graph_{number}", steps, plan, *offsets)
    return list(routines.values())


class _Lowering:
    """Goes through a graph backwards. An operator gets a step if a later step reads its result from memory."""

    def __init__(self, graph: Graph, unit: Unit, routines: dict[Graph, Routine]) -> None:
        self._graph, self._unit, self._routines = graph, unit, routines
        self._tensors: dict[Value, Tensor] = {}
        self._positions = {operator: position for position, operator in enumerate(graph.operators)}
        self._shared = {value for value, users in graph.users().items() if len(set(users)) > 1} | {*graph.outputs}
        self._fuser = Fuser(unit, self._tensor, self._shared, self._positions)
        self._placed: list[tuple[float, Step]] = []
        self._needed: set[Buffer] = set()
        self.inputs = [self._tensor(value).buffer for value in graph.inputs]
        self.outputs: list[Buffer] = []

    def steps(self) -> list[Step]:
        for value in self._graph.outputs:
            self._add_output(value)
        for position, operator in reversed(list(enumerate(self._graph.operators))):
            if not _is_view(operator) and any(self._is_needed(value) for value in operator.outputs):
                for step in self._steps_of(operator):
                    self._add(position, step)
        return [step for _, step in sorted(self._placed, key=lambda placed: placed[0])]

    def _add(self, position: float, step: Step) -> None:
        self._placed.append((position, step))
        self._needed.update(tensor.buffer for tensor in step.reads.values())

    def _is_needed(self, value: Value) -> bool:
        return value in self._tensors and self._tensors[value].buffer in self._needed

    def _add_output(self, value: Value) -> None:
        """Each output gets a whole buffer to itself."""
        tensor = self._tensor(value)
        buffer = tensor.buffer
        if buffer.data is not None or buffer.size != bytes_of(value) or buffer in (*self.inputs, *self.outputs):
            buffer, walk = Buffer(value.name, bytes_of(value)), Walk.straight(prod(value.shape))
            copy = maps.copy_step(
                self._unit, Step(value.name, Op.IDENTITY), tensor, walk, Tensor(buffer, value.dtype), walk
            )
            self._add(len(self._positions), copy)
        self.outputs.append(buffer)
        self._needed.add(buffer)

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            if value.data is not None:
                tensor = constant_tensor(value.data, value.dtype)
            elif (operator := value.producer) and _is_view(operator):
                tensor = self._tensor(operator.inputs[0]).after(maps.moved(operator)[0] if operator.op in MOVERS else 0)
            else:
                tensor = Tensor(Buffer(value.name, bytes_of(value)), value.dtype)
            self._tensors[value] = tensor
        return self._tensors[value]

    def _steps_of(self, operator: Operator) -> Iterator[Step]:
        op, unit, result = operator.op, self._unit, operator.outputs[0]
        step, out, straight = Step(result.name, op), self._tensor(result), Walk.straight(prod(result.shape))
        if op in MOVERS:
            start, walk = maps.moved(operator)
            yield maps.copy_step(unit, step, self._tensor(operator.inputs[0]).after(start), walk, out, straight)
        elif op in ELEMENTWISE or op in PRODUCERS:
            root, producer = self._fuser.result(result)
            if producer:
                yield producer.step(Step(producer.operator.outputs[0].name, producer.operator.op), root, out)
            else:
                yield maps.map_step(unit, step, root, out, straight)
        elif op in REDUCTIONS:
            yield self._reduction(operator, step, out)
        elif op in WHOLE:
            operands = operator.inputs[:1] if op is Op.AVG_POOL2D else operator.inputs
            yield whole_step(
                unit, step, operator, [*map(self._tensor, operands)], [*map(self._tensor, operator.outputs)]
            )
        elif op is Op.CUSTOM:
            yield library_step(
                unit, step, operator, [*map(self._tensor, operator.inputs)], [*map(self._tensor, operator.outputs)]
            )
        elif op is Op.PAD:
            fill = np.asarray(operator.inputs[2].data).tobytes()
            yield maps.fill_step(unit, step, fill, out, prod(result.shape))
            yield self._copy_into(operator, operator.inputs[0], maps.extents_of(operator, 1)[::2])
        elif op is Op.CONCAT:
            self._concatenate(operator)
        elif operator.subgraphs:
            yield self._control(operator, step)
        else:
            raise BackendRejected(f"{operator} has no C kernel", operator)

    def _reduction(self, operator: Operator, step: Step, out: Tensor) -> Step:
        """Reductions over neighbouring axes are one."""
        x, axes = operator.inputs[0], {operator.integer("axis")}
        while (earlier := x.producer) and earlier.op is operator.op and x not in self._shared and not x.dtype.is_float:
            if not min(axes) - 1 <= earlier.integer("axis") <= max(axes) + 1:
                break
            x, axes = earlier.inputs[0], axes | {earlier.integer("axis")}
        first, last = min(axes), max(axes) + 1
        shape = prod(x.shape[:first]), prod(x.shape[first:last]), prod(x.shape[last:])
        root = self._fuser.reduced(x, inner=shape[2], length=shape[1])
        return maps.reduction_step(self._unit, step, root, out, fold_of(operator), shape)

    def _copy_into(self, operator: Operator, part: Value, corner: Sequence[int]) -> Step:
        whole = operator.outputs[0]
        out = self._tensor(whole).after(maps.offset_of(corner, whole.shape))
        reading, writing = Walk.straight(prod(part.shape)), Walk.of(part.shape, strides_of(whole.shape))
        step = maps.copy_step(self._unit, Step(whole.name, operator.op), self._tensor(part), reading, out, writing)
        return replace(step, overlaps={})

    def _concatenate(self, operator: Operator) -> None:
        """A part that nothing else reads is computed in its place if that is contiguous, or else copied at once."""
        whole, axis = operator.outputs[0], operator.integer("axis")
        corner = [0] * len(whole.shape)
        for part in operator.inputs:
            source, maker = part, part.producer
            while maker and maker.op in VIEWS and source not in self._shared:
                source, maker = maker.inputs[0], maker.inputs[0].producer
            if source in self._shared or operator.inputs.count(part) > 1 or (maker and _is_view(maker)):
                maker = None
            if maker and prod(whole.shape[:axis]) == 1:
                self._tensors[source] = self._tensor(whole).after(maps.offset_of(corner, whole.shape))
            else:
                # Half a step after its maker, which may be a concatenation whose own copies come first.
                position = self._positions[maker] + 0.5 if maker else self._positions[operator]
                self._add(position, self._copy_into(operator, part, corner))
            corner[axis] += part.shape[axis]

    def _control(self, operator: Operator, step: Step) -> Step:
        bodies = [self._routines[graph] for graph in operator.subgraphs]
        for number, value in enumerate(operator.inputs):
            step.read(self._tensor(value), f"operand{number}")
        step.writes |= {f"result{number}": self._tensor(value) for number, value in enumerate(operator.outputs)}
        step.workspace("inner", max(body.plan.size for body in bodies), DType.INT8)
        operands, results = ([bytes_of(value) for value in values] for values in (operator.inputs, operator.outputs))
        step.body = self._unit.render(
            "layers/control", op=operator.op, bodies=bodies, operands=operands, results=results
        )
        step.cycles, step.can_fail = max(sum(inner.cycles for inner in body.steps) for body in bodies), True
        return step


def _is_view(operator: Operator) -> bool:
    """Whether its result already lies in its operand, in order."""
    return operator.op in VIEWS or (operator.op in MOVERS and maps.moved(operator)[1].is_straight)
