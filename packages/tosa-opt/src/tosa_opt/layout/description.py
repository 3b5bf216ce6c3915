"""Describes a TOSA graph to the layout solver. Its transposes and reshapes become views, which cost nothing."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from evt_layout import Buffer, Dataflow, Layout, Node, Operand, Option, View
from tosa_opt.layout.costs import LayoutCosts, operator_cost
from tosa_opt.layout.matmul import Factor, Variant, variants_of
from tosa_opt.layout.operators import (
    ACTIVATIONS,
    BINARY,
    COPIES,
    VIEWS,
    Shape,
    axes_of,
    is_per_channel,
    is_pixelwise,
    tensor_count,
)
from tosa_opt.layout.transposes import Permute, is_good_variant, plan_transpose
from tosa_opt.layout.windows import can_turn, gains_by_turning, window_options
from tosa_spec import DType, Graph, Op, Operator, Value

_NEVER = 1e15
_FUSED_SHARE = 0.4  # not zero, as a second reader prevents the fusion
_RESCALING_INPUTS = {Op.ADD, Op.SUB, Op.MUL}


class Source(NamedTuple):
    """Where a value of the graph comes from."""

    operand: Operand
    constant: Value | None = None
    rescale: Operator | None = None  # still to be applied, by the one operator that uses the value
    private: bool = True  # nothing else reads the buffer


@dataclass
class Run:
    """Operators that a back end executes as one, so that nothing may come between them."""

    core: Operator
    sources: list[Source]
    activations: list[Operator] = field(default_factory=list)
    axes: Shape = ()  # that the core is not elementwise along
    channels: Layout = field(default_factory=Layout)  # the order in which a 1x1 convolution is described to read them
    variants: dict[Option, Variant] = field(default_factory=dict)  # of a MATMUL
    turned: Option | None = None  # in which a convolution or a pool runs on the transposed image


class Description:
    def __init__(self, graph: Graph, costs: LayoutCosts | None) -> None:
        self.flow = Dataflow()
        self.runs: dict[Node, Run] = {}
        self.locations: dict[Node, str] = {}
        self._costs = costs
        self.turns = any(map(gains_by_turning, graph.operators))
        self._sources: dict[Value, Source] = {}
        self._uses = Counter([*graph.outputs, *(value for operator in graph.operators for value in operator.inputs)])
        self._last_user = {value: operator for operator in graph.operators for value in operator.inputs}
        self.inputs = [self.flow.input(value.shape, _itemsize(value)).buffer for value in graph.inputs]
        for value, buffer in zip(graph.inputs, self.inputs, strict=True):
            self._define(value, Source(Operand(value.shape, buffer)))
        for operator in graph.operators:
            self._describe(operator)
            for node in self.flow.nodes[len(self.locations) :]:
                self.locations[node] = operator.location
        self.outputs = [self._source(value) for value in graph.outputs]
        for value, source in zip(graph.outputs, self.outputs, strict=True):
            self.locations[self.flow.output(source.operand)] = value.producer.location if value.producer else ""

    def transpose_cost(self, buffer: Buffer, source: Layout, target: Layout) -> float:
        if buffer.itemsize > 4:  # int48, which TRANSPOSE does not take
            return _NEVER
        cost = sum(plan_transpose(self._costs, step, buffer.itemsize).cost for step in source.steps_to(target))
        return cost * _FUSED_SHARE if self.fusing_shape(buffer, source, target) else cost

    def fusing_shape(self, buffer: Buffer, source: Layout, target: Layout) -> Shape | None:
        """A shape for the producer's result, in which the device would transpose it for nothing as it is written."""
        run, steps = self.runs.get(buffer.producer), source.steps_to(target)
        if self._costs is None or not self._costs.device.has_native_transpose:
            return None
        if run is None or len(steps) != 1 or steps[0].axes not in ((1, 0), (0, 2, 1)):
            return None
        shape = (1, *steps[0].shape)[-3:]
        if run.core.op in BINARY:
            arrangement = buffer.producer.arrangement_for(buffer.port, source)
            fits = arrangement is not None and arrangement.fit(buffer.port, shape) is not None
        else:
            fits = is_pixelwise(run.core) and run.core.outputs[0].shape[3] == shape[2]
        return shape if fits and is_good_variant(self._costs, Permute(shape, (0, 2, 1)), buffer.itemsize) else None

    def _source(self, value: Value) -> Source:
        return self._sources.get(value) or Source(Operand(value.shape), value)

    def _define(self, value: Value, source: Source) -> None:
        self._sources[value] = source if self._uses[value] == 1 else source._replace(private=False)

    def _describe(self, operator: Operator) -> None:
        count = tensor_count(operator)
        if operator.op in VIEWS:
            self._define(operator.outputs[0], self._viewed(operator))
        elif operator.op in COPIES and count == 1 and not axes_of(operator):  # it changes nothing
            self._define(operator.outputs[0], self._source(operator.inputs[0]))
        elif not (count and operator.op in ACTIVATIONS and self._fuse(operator)):
            self._start_run(operator, count)

    def _start_run(self, operator: Operator, count: int) -> None:
        run = Run(operator, [self._source(value) for value in operator.inputs[: count or None]])
        node = self._node(run, count)
        self.runs[node] = run
        for value, operand in zip(operator.outputs, node.outputs, strict=True):
            if operand.buffer:
                operand.buffer.itemsize = _itemsize(value)
            self._define(value, Source(Operand(value.shape, operand.buffer)))

    def _viewed(self, operator: Operator) -> Source:
        operand, constant, rescale, private = self._source(operator.inputs[0])
        shape = operator.outputs[0].shape
        perms = operator.integers("perms") if operator.op is Op.TRANSPOSE else None
        if constant is not None and constant.data is not None:
            data = constant.data.reshape(shape) if perms is None else constant.data.transpose(perms)
            constant = Value("", shape, constant.dtype, data)
        operand = operand.reshape(shape) if perms is None else self.flow.permute(operand, perms)
        return Source(operand, constant, rescale, private)

    def _fuse(self, operator: Operator) -> bool:
        """Makes an activation part of the run before or after it, across any views between, if a back end would."""
        value, result = operator.inputs[0], operator.outputs[0]
        source = self._source(value)
        widens = operator.op is Op.RESCALE and result.dtype.bits > value.dtype.bits
        if widens and result.dtype is DType.INT32 and not is_per_channel(operator) and self._feeds_arithmetic(result):
            self._define(result, source._replace(rescale=operator))
            return True
        buffer = source.operand.buffer
        if buffer is None or not source.private or not self._takes_activation(buffer, operator, widens):
            return False
        self.runs[buffer.producer].activations.append(operator)
        buffer.itemsize = _itemsize(result)
        self._define(result, source)
        return True

    def _feeds_arithmetic(self, value: Value) -> bool:
        while self._uses[value] == 1 and (user := self._last_user.get(value)):
            if user.op not in VIEWS:
                return user.op in _RESCALING_INPUTS and tensor_count(user) > 0
            value = user.outputs[0]
        return False

    def _takes_activation(self, buffer: Buffer, activation: Operator, widens: bool) -> bool:
        run = self.runs.get(buffer.producer)
        if run is None or run.core.op in COPIES or len(run.core.outputs) > 1:
            return False
        if widens and (run.activations or run.core.op in ACTIVATIONS):
            return False
        if not is_per_channel(activation):
            return True
        # The channels have to be the last axis of the result, however the run is laid out.
        view = self._source(activation.inputs[0]).operand.view
        keeps_channels = is_pixelwise(run.core) or not tensor_count(run.core) or is_per_channel(run.core)
        same_channels = run.core.outputs[0].shape[-1:] == activation.inputs[0].shape[-1:]
        return keeps_channels and same_channels and view.is_identity

    def _node(self, run: Run, count: int) -> Node:
        core, operands = run.core, [source.operand for source in run.sources]
        if self._costs and self.turns and can_turn(core) and operands[0].buffer:
            options = window_options(self._costs.device, core)
            run.turned = options[1]
            return self.flow.fixed(operands, [core.outputs[0].shape], options)
        if not count:
            return self.flow.fixed(operands, [value.shape for value in core.outputs])
        shape = core.outputs[0].shape
        if core.op is Op.MATMUL:
            run.variants = variants_of(self._costs, core, [self._factor(source) for source in run.sources])
            return self.flow.fixed(operands, [shape], list(run.variants))
        if is_pixelwise(core):
            return self._pixelwise(run)
        run.axes = axes_of(core)
        if core.op is Op.ARGMAX:
            shape = (*shape[: run.axes[0]], 1, *shape[run.axes[0] :])
        last = -1 if is_per_channel(core) else None
        if core.op is Op.ARGMAX and self._costs and not self._costs.device.has_native_argmax:
            last = run.axes[0]
        cost = operator_cost(self._costs, core.op, _itemsize(core.inputs[0]))
        return self.flow.flexible(operands, shape, along=run.axes, last=last, cost=cost)

    def _pixelwise(self, run: Run) -> Node:
        """A 1x1 convolution takes its pixels in any order, and its channels too, if its weights follow them."""
        x, weights = run.sources[0].operand, run.core.inputs[1]
        if run.core.op is not Op.CONV2D or x.buffer is None:
            return self.flow.flexible([x], run.core.outputs[0].shape, last=-1)
        filters, depth = weights.shape[0], x.shape[3]
        x = x.reshape((-1, depth))
        pixels = x.shape[0]
        factors, order = _channels_as_stored(x)
        gathered = self.flow.permute(x.reshape((pixels, *factors)), (0, *(1 + axis for axis in order)))
        if plan_transpose(self._costs, gathered.view, 1).cost < plan_transpose(self._costs, x.view, 1).cost:
            x, run.channels = gathered, Layout.of(factors, order)
        operands = [x.reshape((pixels, depth, 1)), self.flow.constant((1, depth, 1))]
        return self.flow.flexible(
            operands,
            (pixels, 1, filters),
            last=-1,
            cost=lambda frame: 0 if prod(frame.shapes[1][-2:]) == depth else inf,
        )

    def _factor(self, source: Source) -> Factor:
        buffer = source.operand.buffer
        run = self.runs.get(buffer.producer) if buffer and source.private else None
        filters = run.core.outputs[0].shape[3] if run and run.core.op is Op.CONV2D else 0
        return Factor(source.operand, run is not None, filters)


def _channels_as_stored(x: Operand) -> tuple[Shape, Shape]:
    """The factors that the view makes of the last axis, and the order that they have in the buffer."""
    if not x.view.is_identity:
        view = View.contiguous(x.view.shape).permute(x.view.axes).reshape(x.shape)
        if view.is_strided:
            factors, strides = view.nested_shape[-1], view.strides[-1]
            if isinstance(factors, tuple) and isinstance(strides, tuple):
                return factors, tuple(sorted(range(len(factors)), key=lambda factor: -strides[factor]))
    return x.shape[-1:], (0,)


def _itemsize(value: Value) -> int:
    return value.dtype.numpy.itemsize
