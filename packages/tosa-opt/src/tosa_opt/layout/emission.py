"""Builds the graph that a layout assignment describes."""

from collections.abc import Callable, Mapping
from math import inf, prod

import numpy as np

from evt_layout import Frame, Layout, Node, Option
from tosa_opt.layout.builder import LayoutBuilder
from tosa_opt.layout.costs import LayoutCosts, target_frame
from tosa_opt.layout.description import Description, Run, Source
from tosa_opt.layout.matmul import emit_matmul
from tosa_opt.layout.operators import ACTIVATIONS, Shape, is_pixelwise, parameters_in
from tosa_opt.layout.storage import Storage, Use
from tosa_opt.layout.windows import emit_turned, turned
from tosa_spec import DType, Graph, Op, Operator, Value

# A reshape can cost a fusion and a device's own tensor format, so a shape is left only for a much better one.
_RESHAPE_GAIN = 2.5


class Emitter:
    def __init__(
        self,
        old: Graph,
        costs: LayoutCosts | None,
        description: Description,
        options: Mapping[Node, Option],
        rewrite_body: Callable[[Graph], Graph],
    ) -> None:
        self._old = old
        self._description = description
        self._options = options
        self._rewrite_body = rewrite_body
        self._builder = LayoutBuilder(old, costs)
        self._storage = Storage(self._builder, options, self._shape_for)

    def emit(self) -> Graph:
        graph, description, storage = self._builder.graph, self._description, self._storage
        for buffer, value in zip(description.inputs, graph.inputs, strict=True):
            self._builder.location = description.locations.get(buffer.uses[0][0], "") if buffer and buffer.uses else ""
            storage.put(buffer, Layout(), value)
        for node in description.flow.nodes:
            layouts = self._options[node].layouts
            self._builder.location = description.locations.get(node, "")
            if run := description.runs.get(node):
                results = self._run(run, node)
            elif node.inputs and node.outputs:  # between two transposes that do not combine
                results = [storage.get(node.inputs[0], layouts[0])]
            else:
                continue
            for operand, layout, value in zip(node.outputs, layouts[node.input_count :], results, strict=True):
                storage.put(operand.buffer, layout, value)
        outputs: dict[Value, Value] = {}
        for value, source in zip(self._old.outputs, description.outputs, strict=True):
            if value not in outputs:
                outputs[value] = self._output(value, source)
            graph.outputs.append(outputs[value])
        graph.prune()
        return graph

    def _output(self, old: Value, source: Source) -> Value:
        if old.producer is None:
            return old if old.data is not None else self._builder.graph.inputs[self._old.inputs.index(old)]
        self._builder.location = old.producer.location
        value = self._read(source, Layout(), old.shape)
        if value.producer is None or value in self._builder.graph.outputs:
            value = self._builder.add(Op.IDENTITY, value)
        value.name = old.name
        return value

    def _run(self, run: Run, node: Node) -> list[Value]:
        core, option = run.core, self._options[node]
        # The solver may have put a buffer of its own between a source and the node.
        sources = [source._replace(operand=operand) for source, operand in zip(run.sources, node.inputs, strict=False)]
        if variant := run.variants.get(option):
            shapes = [variant.whole_shape(port, source.operand.shape) for port, source in enumerate(sources)]
            operands = list(map(self._get, sources, option.layouts, shapes))
            return [emit_matmul(self._builder, core, variant, operands, lambda value: self._activate(run, value))]
        if option == run.turned:
            image = self._read(sources[0], option.layouts[0], turned(core.inputs[0].shape))
            results = emit_turned(self._builder, core, image)
        elif option.arrangement is None:
            inputs = [self._read(source, Layout(), source.operand.shape) for source in sources]
            bodies = {key: self._rewrite_body(body) for key, body in core.attrs.items() if isinstance(body, Graph)}
            results = self._builder.copy(core, inputs, [value.shape for value in core.outputs], bodies)
        elif is_pixelwise(core):
            results = self._pixelwise(run, node, sources[0])
        else:
            frame = self._frame(core, node)
            inputs = [*map(self._read, sources, option.layouts, frame.shapes), *parameters_in(frame, run.axes, core)]
            shape = frame.shapes[-1]
            if core.op is Op.ARGMAX:
                shape = shape[: frame.axes[0]] + shape[frame.axes[0] + 1 :]
            results = self._builder.copy(core, inputs, [shape], {"axis": frame.axes[0]} if "axis" in core.attrs else {})
        return [self._activate(run, value) for value in results]

    def _activate(self, run: Run, value: Value) -> Value:
        for activation in run.activations:
            value = self._unary(activation, value)
        return value

    def _pixelwise(self, run: Run, node: Node, source: Source) -> list[Value]:
        core, layouts = run.core, self._options[node].layouts
        shape, weights = core.inputs[0].shape, core.inputs[1]
        if source.operand.buffer:
            held = self._storage.get(source.operand, layouts[0], shape)
            if held in self._storage.shared:
                shape = self._shape_for(Use(node, 0), held.shape)
            elif self._description.turns and held.shape == turned(shape):
                shape = held.shape
            elif fused := self._fusing_shape(node):
                shape = (1, *fused[:2], shape[3])
        if node.input_count == 2 and weights.data is not None and (run.channels.axes or layouts[1].axes):
            order = layouts[1].apply(run.channels.apply(np.arange(shape[3])))
            weights = Value(weights.name, weights.shape, weights.dtype, weights.data[..., order])
        inputs = [self._read(source, layouts[0], shape), weights, *core.inputs[2:]]
        return self._builder.copy(core, inputs, [(*shape[:3], core.outputs[0].shape[3])])

    def _fusing_shape(self, node: Node) -> Shape | None:
        buffer = node.output.buffer
        if buffer and len(targets := list(self._storage.users(buffer))) == 1:
            return self._description.fusing_shape(buffer, self._options[node].layouts[-1], targets[0])
        return None

    def _frame(self, core: Operator, node: Node) -> Frame:
        """The shapes to run in: where possible, those that the largest operand already has."""
        layouts, storage = self._options[node].layouts, self._storage
        held = {port: storage.get(operand, layouts[port]) for port, operand in enumerate(node.inputs) if operand.buffer}
        ports = sorted(held, key=lambda port: (-prod(held[port].shape), held[port] not in storage.shared))
        wishes = [(port, held[port].shape) for port in ports] + [(node.input_count, node.output.shape)]
        if fused := self._fusing_shape(node):
            wishes.insert(0, (node.input_count, fused))
        return self._first_fit(core, node, wishes)

    def _first_fit(self, core: Operator, node: Node, wishes: list[tuple[int, Shape]]) -> Frame:
        arrangement = self._options[node].arrangement
        assert arrangement and node.cost
        immovable = core.inputs[0].dtype is DType.INT48  # RESHAPE does not take it
        limit = inf if immovable or self._ends_in_a_join(core, node) else _RESHAPE_GAIN * node.cost(arrangement.frame)
        fits = (arrangement.fit(port, shape) for port, shape in wishes)
        chosen = next((frame for frame in fits if frame and node.cost(frame) <= limit), arrangement.frame)
        frame = target_frame(self._builder.costs, core.op, chosen)
        assert frame, "a frame that the target cannot run costs infinity"
        return frame

    def _ends_in_a_join(self, core: Operator, node: Node) -> bool:
        """An activation writes straight into a concatenation, unless it runs in another shape."""
        users = [self._description.runs.get(user) for user, _ in node.output.buffer.uses] if node.output.buffer else []
        return core.op in ACTIVATIONS and [run and run.core.op for run in users] == [Op.CONCAT]

    def _shape_for(self, use: Use, shape: Shape) -> Shape:
        """The shape in which `use` would read a value that has `shape` and other readers."""
        node, port = use
        run, option, logical = self._description.runs.get(node), self._options[node], node.ports[port].shape
        if run and option == run.turned:
            return turned(logical)
        if run is None or option.arrangement is None:
            return run.variants[option].whole_shape(port, logical) if run and run.variants else logical
        if is_pixelwise(run.core):
            own = run.core.inputs[0].shape
            return shape if len(shape) == 4 and shape[::3] == own[::3] and shape[2] > 1 else own
        if run.sources[port].rescale:  # the reshape can follow that
            return shape
        return self._first_fit(run.core, node, [(port, shape), (node.input_count, node.output.shape)]).shapes[port]

    def _get(self, source: Source, layout: Layout, shape: Shape) -> Value:
        """The source in `layout`, and in `shape` if that comes free."""
        constant = source.constant
        if constant is None or constant.data is None:
            return self._storage.get(source.operand, layout, shape)
        if layout.is_identity and shape == constant.shape:
            return constant
        return Value("", shape, constant.dtype, layout.apply(constant.data, shape))

    def _read(self, source: Source, layout: Layout, shape: Shape) -> Value:
        value, rescale = self._get(source, layout, shape), source.rescale
        if rescale and value in self._storage.shared:
            # A back end can still fuse a rescale across a reshape, and here it spares a copy.
            return self._builder.reshape(self._unary(rescale, value), shape)
        value = self._builder.reshape(value, shape)
        return self._unary(rescale, value) if rescale else value

    def _unary(self, old: Operator, value: Value) -> Value:
        return self._builder.copy(old, [value, *old.inputs[1:]], [value.shape])[0]
