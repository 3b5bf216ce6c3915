"""Builds the graph that a layout assignment describes."""

from collections.abc import Callable
from typing import NamedTuple

from evt_layout import Arrangement, Assignment, Buffer, Frame, Layout, Node, Operand, Option
from tosa_spec import DType, Graph, Op, Operator, Value
from tosac.layout.builder import Builder
from tosac.layout.description import SWAP, Description, Run, Source
from tosac.layout.operators import Shape, is_pixelwise, legal_frame, parameters_in
from tosac.layout.transposes import Permute

# A reshape can cost a fusion and the NPU's own tensor format, so a shape is left only for a much better one.
_RESHAPE_GAIN = 2.5


class _Use(NamedTuple):
    source: Source
    operand: Operand
    layout: Layout


class Emitter:
    def __init__(self, old: Graph, npu: str | None, rewrite_body: Callable[[Graph], Graph]) -> None:
        self._old = old
        self._npu = npu
        self._rewrite_body = rewrite_body
        self._builder = Builder(old, npu)
        self._held: dict[Buffer | None, dict[Layout, Value]] = {}  # the first entry is what the producer wrote

    def emit(self, description: Description, assignment: Assignment) -> Graph:
        graph = self._builder.graph
        for buffer, value in zip(description.inputs, graph.inputs, strict=True):
            self._held[buffer] = {Layout(): value}
        for node in description.flow.nodes:
            option = assignment.options[node]
            self._builder.location = description.locations.get(node, "")
            if run := description.runs.get(node):
                results = self._run(run, node, option)
            elif node.inputs and node.outputs:  # between two transposes that do not combine
                results = [self._fetch(node.inputs[0], option.layouts[0])]
            else:
                continue
            for operand, layout, value in zip(node.outputs, option.layouts[node.input_count :], results, strict=True):
                self._held[operand.buffer] = {layout: value}
        outputs: dict[Value, Value] = {}
        for value, source in zip(self._old.outputs, description.outputs, strict=True):
            if value not in outputs:
                outputs[value] = self._output(value, source)
            graph.outputs.append(outputs[value])
        graph.prune()
        return graph

    def _output(self, old: Value, source: Source) -> Value:
        self._builder.location = old.producer.location if old.producer else ""
        value = self._operand(_Use(source, source.operand, Layout()), old.shape)
        if old.producer:
            if value.producer is None or value in self._builder.graph.outputs:
                value = self._builder.add(Op.IDENTITY, value)
            value.name = old.name
        return value

    def _run(self, run: Run, node: Node, option: Option) -> list[Value]:
        core, copy = run.core, self._builder.copy
        uses = list(map(_Use, run.sources, node.inputs, option.layouts))
        if core.op is Op.MATMUL and len(uses) == 2:
            results = self._matmul(core, uses, swapped=option is not node.options[0])
        elif option.arrangement is None or is_pixelwise(core):
            inputs = [self._operand(use, use.operand.shape) for use in uses] + core.inputs[len(uses) :]
            bodies = {key: self._rewrite_body(body) for key, body in core.attrs.items() if isinstance(body, Graph)}
            results = copy(core, inputs, [value.shape for value in core.outputs], bodies)
        else:
            frame = legal_frame(self._npu, core.op, self._frame(core, node, uses, option.arrangement))
            assert frame, "an illegal frame costs infinity"
            inputs = [*map(self._operand, uses, frame.shapes), *parameters_in(frame, run.axes, core)]
            shape = frame.shapes[-1]
            if core.op is Op.ARGMAX:
                shape = shape[: frame.axes[0]] + shape[frame.axes[0] + 1 :]
            results = copy(core, inputs, [shape], {"axis": frame.axes[0]} if "axis" in core.attrs else {})
        for activation in run.activations:
            results = [self._unary(activation, results[0])]
        return results

    def _frame(self, core: Operator, node: Node, uses: list[_Use], arrangement: Arrangement) -> Frame:
        """The shapes to run in: where possible, those that the largest operand already has."""
        held = [(port, self._fetch(use.operand, use.layout)) for port, use in enumerate(uses) if use.operand.buffer]
        held.sort(key=lambda item: uses[item[0]].operand.shape != node.output.shape)
        for port, shape in (*((port, value.shape) for port, value in held), (len(uses), node.output.shape)):
            frame = arrangement.fit(port, shape)
            if frame is None:
                continue
            immovable = core.inputs[0].dtype is DType.INT48  # RESHAPE does not take it
            if immovable or not node.cost or node.cost(frame) <= _RESHAPE_GAIN * node.cost(arrangement.frame):
                return frame
        return arrangement.frame

    def _matmul(self, core: Operator, uses: list[_Use], swapped: bool) -> list[Value]:
        order = (1, 0) if swapped else (0, 1)
        inputs: list[Value] = []
        for use in (uses[port] for port in order):
            shape = _swapped(use.operand.shape) if swapped else use.operand.shape
            if inputs and self._npu and use.operand.buffer:
                # Vela transposes the second operand, and cancels this transpose against its own.
                value = self._builder.permute(self._fetch(use.operand, use.layout), Permute(_swapped(shape), SWAP))
                inputs.append(self._builder.reshape(value, shape))
            else:
                layout = Layout.of(use.operand.shape, SWAP) if swapped else Layout()
                inputs.append(self._operand(use._replace(layout=layout), shape))
        zero_points = [core.inputs[2 + port] for port in order]
        return self._builder.copy(core, inputs + zero_points, [(*inputs[0].shape[:2], inputs[1].shape[2])])

    def _operand(self, use: _Use, shape: Shape) -> Value:
        constant, rescale = use.source.constant, use.source.rescale
        if constant is None or constant.data is None:
            value = self._builder.reshape(self._fetch(use.operand, use.layout, shape), shape)
        elif use.layout.is_identity and shape == constant.shape:
            value = constant
        else:
            value = Value("", shape, constant.dtype, use.layout.apply(constant.data, shape))
        return self._unary(rescale, value) if rescale else value

    def _fetch(self, operand: Operand, layout: Layout, shape: Shape | None = None) -> Value:
        """The operand's elements in `layout`: in any shape, but in `shape` if that comes free."""
        copies, wanted = self._held[operand.buffer], operand.view.then(layout)
        assert wanted is not None, "the solver offers only layouts that compose with the view"
        if wanted not in copies:
            written, value = next(iter(copies.items()))
            for change in written.steps_to(wanted):
                value = self._builder.reorder(value, change, shape)
            copies[wanted] = value
        return copies[wanted]

    def _unary(self, old: Operator, value: Value) -> Value:
        return self._builder.copy(old, [value, *old.inputs[1:]], [value.shape])[0]


def _swapped(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in SWAP)
