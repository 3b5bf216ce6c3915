"""A model of how a back end runs a graph: its operations, their order, and the tensors that they hold in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from tosa_opt.editor import VIEWS, Editor
from tosa_opt.queries import (
    ACTIVATIONS,
    CONVOLUTIONS,
    ELEMENTWISE,
    is_view,
    is_wide,
    only_reader,
    readers_of,
    source_of,
    uses_of,
    views_of,
)
from tosa_opt.windows import WINDOWS, integers_of
from tosa_spec import Device, Graph, Op, Operator, Value

_MOVERS = (Op.SLICE, Op.CONCAT, Op.PAD, Op.TILE, Op.TRANSPOSE, Op.GATHER, Op.SCATTER)
_IN_PLACE = (*ELEMENTWISE, *ACTIVATIONS, Op.RESCALE)
_DEPTHWISE_SLOWDOWN = 8


@dataclass(frozen=True)
class Machine:
    """What the tiler must know of a back end. It is taken to run a graph depth first, the last operand first."""

    device: Device
    fuses_widening: Callable[[Editor, Operator], bool] = lambda editor, rescale: True
    """Whether a RESCALE to int32 becomes part of its one elementwise reader, so that its result takes no memory."""
    rewrite: Callable[[Graph], None] = lambda graph: None
    """Is applied to each tiled graph, in place. It must keep the bits."""


@dataclass(eq=False)
class Step:
    """One operation: an operator with those that are fused into it, in order. Only its result is stored."""

    operators: list[Operator]
    reads: list[Value]
    """The stored values that it reads."""
    overwrites: list[Value] = field(default_factory=list)
    """Those of them whose memory its result takes."""

    @property
    def result(self) -> Value:
        return self.operators[-1].outputs[0]

    @property
    def main(self) -> Operator:
        """The operator that the others are fused into."""
        fused = (*VIEWS, *ACTIVATIONS, Op.RESCALE, Op.SLICE)
        return next((o for o in reversed(self.operators) if o.op not in fused and not is_view(o)), self.operators[-1])

    @property
    def weight_bytes(self) -> int:
        return sum(math.prod(o.inputs[1].shape) for o in self.operators if o.op in CONVOLUTIONS)

    def cycles(self, device: Device) -> float:
        """A rough figure, which only ranks plans."""
        main, results = self.main, math.prod(self.result.shape)
        if main.op is Op.MATMUL:
            products = results * main.inputs[0].shape[2]
            if not (device.has_native_matmul or device.has_runtime_weights):
                return products
            copies = math.prod(main.inputs[1].shape) * device.prices.weight_copy * device.has_runtime_weights
            return products / device.prices.macs_per_cycle + copies
        slowdown = _DEPTHWISE_SLOWDOWN if main.op is Op.DEPTHWISE_CONV2D else 1
        products = results * self.weight_bytes // (1, *self.result.shape)[-1]
        elements = max(math.prod(value.shape) for value in (self.result, *self.reads))
        return products * slowdown / device.prices.macs_per_cycle + elements * device.prices.copy


class Schedule:
    """The steps of a graph without control flow, depth first, with nothing cascaded.

    The `early` values are taken to come as soon as they can. They are computed during the first tile that needs them.
    """

    def __init__(self, graph: Graph, machine: Machine, early: Sequence[Value] = ()) -> None:
        self.graph, self.machine, self._editor = graph, machine, Editor(graph)
        self._stored = {*graph.inputs, *(o.outputs[0] for o in graph.operators if self._is_stored(o))}
        results = [source_of(value) for value in graph.outputs if source_of(value).data is None]
        self.early = [value for value in early if value in self._stored]
        self.steps = list(self._in_order([*results, *reversed(self.early)]))
        self.readers: dict[Value, list[int]] = {value: [] for value in self._stored}
        """The positions of the steps that read each stored value. The graph's outputs are read after the last."""
        for position, step in enumerate(self.steps):
            for value in step.reads:
                self.readers[value].append(position)
        for value in results:
            self.readers[value].append(len(self.steps))
        self.sizes = {value: self._bytes(value) for value in self._stored}
        self.charges = dict(self.sizes)
        """Like `sizes`, but a concatenation is charged to the first part that is written into it."""
        positions = {step.result: position for position, step in enumerate(self.steps)}
        for step in reversed(self.steps):
            self._share_memory(step, positions)

        changes = [0] * (len(self.steps) + 2)
        for value, readers in self.readers.items():
            if readers:
                changes[positions.get(value, -1) + 1] += self.charges[value]
                changes[readers[-1] + 1] -= self.charges[value]
        self.held = list(accumulate(changes))
        """The bytes that are held before each step, and after the last."""
        self.usage = [
            held + self.charges[step.result] - sum(self.charges[value] for value in step.overwrites)
            for held, step in zip(self.held, self.steps, strict=False)
        ]
        """The bytes that are in use during each step."""

    def _is_stored(self, operator: Operator) -> bool:
        editor, result = self._editor, operator.outputs[0]
        if is_view(operator):
            return False
        uses = list(uses_of(editor, result))
        if None in uses:
            return True
        if operator.op is Op.SLICE:
            views = filter(None, uses)
            return any(reader.op in _MOVERS or _squeezed(view) != _squeezed(result) for reader, view in views)
        if self._widens_for_reader(operator):
            return False
        reader = only_reader(editor, result)
        if reader is None or operator.op in _MOVERS:
            return True
        if reader.op is Op.RESCALE:
            return not is_wide(result) or self._widens_for_reader(reader)
        return reader.op not in ACTIVATIONS or operator.op is Op.TABLE

    def _widens_for_reader(self, operator: Operator) -> bool:
        if operator.op is not Op.RESCALE or is_wide(operator.inputs[0]) or not is_wide(operator.outputs[0]):
            return False
        reader = only_reader(self._editor, operator.outputs[0])
        if reader is None or reader.op not in (*ELEMENTWISE, Op.REDUCE_SUM):
            return False
        return reader.op is Op.REDUCE_SUM or self.machine.fuses_widening(self._editor, operator)

    def _step(self, result: Value) -> Step:
        operators: dict[Operator, None] = {}
        reads: dict[Value, None] = {}

        def visit(value: Value) -> None:
            if value in self._stored and value is not result:
                reads[value] = None
            elif value.producer is not None and value.producer not in operators:
                for operand in value.producer.inputs:
                    visit(operand)
                operators[value.producer] = None

        visit(result)
        return Step(list(operators), list(reads))

    def _in_order(self, results: list[Value]) -> Iterator[Step]:
        """Depth first, the last operand first. A broadcast operand goes before the others: a tile needs it whole."""
        stack: list[Value | Step] = [*results]
        seen = set(self.graph.inputs)
        while stack:
            if isinstance(entry := stack.pop(), Step):
                yield entry
            elif entry not in seen:
                seen.add(entry)
                step, size = self._step(entry), math.prod(entry.shape)
                is_pointwise = step.main.op in ELEMENTWISE
                stack += [step, *sorted(step.reads, key=lambda x: is_pointwise and math.prod(x.shape) < size)]

    def _share_memory(self, step: Step, positions: dict[Value, int]) -> None:
        result, own = step.result, [value for value in step.reads if len(self.readers[value]) == 1]
        if step.main.op is Op.CONCAT:
            step.overwrites = sorted((value for value in own if value in positions), key=positions.__getitem__)
            for part in step.overwrites:
                self.charges[part] = self.charges[result] if part is step.overwrites[0] else 0
        elif step.main.op in _IN_PLACE and self.charges[result] == self.sizes[result]:
            alike = (x for x in own if x.type == result.type and self.sizes[x] == self.sizes[result])
            step.overwrites = [x for x in alike if x in positions][:1]

    def is_linear(self, value: Value) -> bool:
        """Whether it is stored in NHWC order. Otherwise its channels are rounded up to whole bricks."""
        editor, depth = self._editor, self.machine.device.brick_depth
        if value.producer is None or None in uses_of(editor, value):
            return True
        if any(_plane(view) != _plane(value) and editor.readers(view) for view in views_of(editor, value)):
            return True
        if value.producer.op is Op.CONCAT and value.producer.integer("axis") == len(value.shape) - 1:
            return any(part.shape[-1] % depth for part in value.producer.inputs[:-1])
        return any(o.op is Op.SLICE and integers_of(o.inputs[1])[-1] % depth for o in readers_of(editor, value))

    def _bytes(self, value: Value) -> int:
        *outer, channels = (1, *value.shape)
        if channels % self.machine.device.brick_depth and not self.is_linear(value):
            channels += -channels % self.machine.device.brick_depth
        return math.prod(outer) * channels * value.dtype.numpy.itemsize

    def can_cascade(self, position: int) -> bool:
        """Whether that step and the next can run in turns, with only a few rows between them."""
        first, second = self.steps[position : position + 2]
        value = first.result
        if self.readers[value] != [position + 1] or len(value.shape) != 4 or value.shape[0] > 1 or value.shape[1] == 1:
            return False
        if any(step.main.op not in (*WINDOWS, *_IN_PLACE) for step in (first, second)) or self.is_linear(value):
            return False
        return all(operator.op is not Op.SLICE for operator in self._editor.readers(value))


def _squeezed(value: Value) -> tuple[int, ...]:
    """Its shape without leading ones."""
    return value.shape[next((axis for axis, size in enumerate(value.shape) if size > 1), len(value.shape)) :]


def _plane(value: Value) -> tuple[int, ...]:
    return (1, 1, *value.shape)[-2:]
