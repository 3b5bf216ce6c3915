"""Describes a TOSA graph to the layout solver. Its transposes and reshapes become views, which cost nothing."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from evt_layout import Buffer, Dataflow, Layout, Node, Operand, Option
from tosa_spec import DType, Graph, Op, Operator, Value
from tosac.layout.costs import matmul_cycles, operator_cost
from tosac.layout.operators import COPIES, VIEWS, Shape, axes_of, is_per_channel, is_pixelwise, tensor_count
from tosac.layout.transposes import plan_transpose

SWAP = (0, 2, 1)
_ACTIVATIONS = {Op.RESCALE, Op.CLAMP, Op.TABLE}
_RESCALING_INPUTS = {Op.ADD, Op.SUB, Op.MUL}


class Source(NamedTuple):
    """Where a value of the graph comes from."""

    operand: Operand
    constant: Value | None = None
    rescale: Operator | None = None  # still to be applied, by the one operator that uses the value
    private: bool = True  # nothing else reads the buffer


@dataclass
class Run:
    """Operators that Vela executes as one, so that nothing may come between them."""

    core: Operator
    sources: list[Source]
    axes: Shape = ()
    activations: list[Operator] = field(default_factory=list)


class Description:
    def __init__(self, graph: Graph, npu: str | None) -> None:
        self.flow = Dataflow()
        self.runs: dict[Node, Run] = {}
        self.locations: dict[Node, str] = {}
        self._npu = npu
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
        for source in self.outputs:
            self.flow.output(source.operand)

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
        elif not (count and operator.op in _ACTIVATIONS and self._fuse(operator)):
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
        """Makes an activation part of the run before or after it, across any views between, if Vela would."""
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
        if widens and (run.activations or run.core.op in _ACTIVATIONS):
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
        if not count:
            return self.flow.fixed(operands, [value.shape for value in core.outputs])
        shape = core.outputs[0].shape
        if core.op is Op.MATMUL:
            return self.flow.fixed(operands, [shape], self._matmul_options(run))
        if is_pixelwise(core):
            return self.flow.flexible(operands, shape, last=-1)
        run.axes = axes_of(core)
        if core.op is Op.ARGMAX:
            shape = (*shape[: run.axes[0]], 1, *shape[run.axes[0] :])
        last = -1 if is_per_channel(core) else None
        if core.op is Op.ARGMAX and self._npu in ("u55", "u65"):
            last = run.axes[0]
        cost = operator_cost(self._npu, core.op, _itemsize(core.inputs[0]))
        return self.flow.flexible(operands, shape, along=run.axes, last=last, cost=cost)

    def _matmul_options(self, run: Run) -> list[Option]:
        """AB as written, and as the transpose of B'A'."""
        left, right, result = (value.shape for value in (*run.core.inputs[:2], *run.core.outputs))
        plain, (left_swapped, right_swapped, result_swapped) = (
            Layout(),
            (Layout.of(s, SWAP) for s in (left, right, result)),
        )
        if self._npu is None:
            return [Option((plain, plain, plain)), Option((left_swapped, right_swapped, result_swapped))]
        # The NPU reads both operands along the axis that is summed, whichever of them comes first.
        batch, rows, depth, columns = *left, right[2]
        size = _itemsize(run.core.inputs[0])
        options = []
        for layout, shape, second in ((plain, (rows, columns), 1), (result_swapped, (columns, rows), 0)):
            cost = matmul_cycles(self._npu, batch, *shape, depth)
            buffer = run.sources[second].operand.buffer
            if buffer is None or buffer in self.inputs:  # Vela's transpose of the second operand stays, as a copy
                cost += plan_transpose(self._npu, (left_swapped, right_swapped)[second], size, numeric=False).cost
            options.append(Option((plain, right_swapped, layout), cost))
        return options


def _itemsize(value: Value) -> int:
    return value.dtype.numpy.itemsize
