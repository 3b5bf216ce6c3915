"""The caller's description of a graph: what each node needs of the layouts of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from evt_layout.assignment.arrangement import Arrangement, Frame, Space, shared_space
from evt_layout.errors import LayoutError
from evt_layout.layout import Layout
from evt_layout.shapes import Shape, checked_axes, checked_shape, reshaped


@dataclass(eq=False, slots=True)
class Buffer:
    """The result of a node. Permutes and reshapes of it are views of the same buffer."""

    producer: Node = field(repr=False)
    port: int
    itemsize: int
    uses: list[tuple[Node, int]] = field(default_factory=list, repr=False)


class Operand(NamedTuple):
    """A tensor: the elements of `buffer` in the order `view`. A constant has no buffer."""

    shape: Shape
    buffer: Buffer | None = None
    view: Layout = Layout()

    def reshape(self, shape: Iterable[int]) -> Operand:
        return Operand(reshaped(self.shape, shape), self.buffer, self.view)


class Option(NamedTuple):
    """One way to run a node: a layout for each input, then for each output, and the cost of running it so."""

    layouts: tuple[Layout, ...]
    cost: float = 0
    arrangement: Arrangement | None = None


@dataclass(eq=False, slots=True)
class Node:
    """An operation. Its ports are its inputs, then its outputs."""

    ports: list[Operand]
    input_count: int
    options: Sequence[Option]  # the first is how the graph runs as it was described
    space: Space | None = field(default=None, repr=False)
    cost: Callable[[Frame], float] | None = field(default=None, repr=False)

    @property
    def inputs(self) -> list[Operand]:
        return self.ports[: self.input_count]

    @property
    def outputs(self) -> list[Operand]:
        return self.ports[self.input_count :]

    @property
    def output(self) -> Operand:
        return self.ports[-1]

    def arrangement_for(self, port: int, layout: Layout) -> Arrangement | None:
        """How a flexible node would run with `port` in `layout`, if it can."""
        return self.space.match(port, layout) if self.space else None


class Dataflow:
    """A graph under construction. `nodes` is in topological order."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def input(self, shape: Iterable[int], itemsize: int = 1) -> Operand:
        """A tensor that arrives in row-major order."""
        return self.fixed([], [shape], itemsize=itemsize).output

    def output(self, operand: Operand) -> Node:
        """Requires `operand` to leave in row-major order."""
        return self.fixed([operand], [])

    def constant(self, shape: Iterable[int]) -> Operand:
        """A tensor that can be had in any layout for nothing."""
        return Operand(checked_shape(shape))

    def permute(self, operand: Operand, axes: Iterable[int]) -> Operand:
        order = checked_axes(axes, len(operand.shape))
        shape = tuple(operand.shape[axis] for axis in order)
        if operand.buffer is None:
            return Operand(shape)
        step = Layout.of(operand.shape, order)
        view = operand.view.then(step)
        if view is None:
            return Operand(shape, self._copy(operand).buffer, step)
        return Operand(shape, operand.buffer, view)

    def fixed(
        self,
        inputs: Sequence[Operand],
        shapes: Sequence[Iterable[int]],
        options: Sequence[Option] = (),
        *,
        itemsize: int = 1,
    ) -> Node:
        """A node with outputs of `shapes` that runs in one of `options`: by default, all row-major."""
        outputs = [checked_shape(shape) for shape in shapes]
        ports = [*(operand.shape for operand in inputs), *outputs]
        for option in options:
            sizes = zip(option.layouts, map(prod, ports), strict=False)
            if len(option.layouts) != len(ports) or any(one.axes and prod(one.shape) != size for one, size in sizes):
                raise LayoutError(f"layouts {option.layouts} do not fit the node's shapes {ports}")
        return self._add(
            Node([], len(inputs), options or [Option((Layout(),) * len(ports))]), inputs, outputs, itemsize
        )

    def flexible(
        self,
        inputs: Sequence[Operand],
        shape: Iterable[int],
        *,
        along: Iterable[int] = (),
        last: int | None = None,
        cost: Callable[[Frame], float] | None = None,
        itemsize: int = 1,
    ) -> Node:
        """A node that works in any layout, with its axes remapped.

        It is elementwise, with broadcasting, except `along` some axes, which it may reduce (to extent 1), join,
        slice or pad. Those are never split. Axis `last` has to be innermost. `cost` prices running the node in a
        frame, and forbids one by returning infinity.
        """
        output = checked_shape(shape)
        space = shared_space((*(operand.shape for operand in inputs), output), tuple(along), last)
        node = Node([], len(inputs), (), space, cost)
        node.options = [option_for(node, space.default)]
        return self._add(node, inputs, [output], itemsize)

    def _copy(self, operand: Operand) -> Operand:
        """A buffer of its own for a view that cannot be composed with the next one."""
        return self.flexible([operand], operand.shape, itemsize=operand.buffer.itemsize if operand.buffer else 1).output

    def _add(self, node: Node, inputs: Sequence[Operand], outputs: Sequence[Shape], itemsize: int) -> Node:
        if not node.options[0].cost < inf:
            raise LayoutError("a node must be able to run as it is described, at a finite cost")
        for port, (operand, layout) in enumerate(zip(inputs, node.options[0].layouts, strict=False)):
            if operand.view.then(layout) is None:
                operand = self._copy(operand)
            if operand.buffer:
                operand.buffer.uses.append((node, port))
            node.ports.append(operand)
        for shape in outputs:
            node.ports.append(Operand(shape, Buffer(node, len(node.ports), itemsize)))
        self.nodes.append(node)
        return node


def option_for(node: Node, arrangement: Arrangement) -> Option:
    return Option(arrangement.layouts, node.cost(arrangement.frame) if node.cost else 0, arrangement)
