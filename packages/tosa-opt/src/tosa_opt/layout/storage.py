"""The values that hold each buffer: one for each layout that is needed, in the shape that suits its readers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from evt_layout import Buffer, Layout, Node, Operand, Option
from tosa_opt.layout.builder import LayoutBuilder
from tosa_opt.layout.operators import Shape
from tosa_spec import Value


class Use(NamedTuple):
    node: Node
    port: int


class Storage:
    """Keeps each buffer's values by layout, and transposes for a reader whose layout is not there yet.

    `shape_for` gives the shape in which a use would read a value, if that value had the given one.
    """

    def __init__(
        self, builder: LayoutBuilder, options: Mapping[Node, Option], shape_for: Callable[[Use, Shape], Shape]
    ) -> None:
        self._builder = builder
        self._options = options
        self._shape_for = shape_for
        self._copies: dict[Buffer | None, dict[Layout, Value]] = {}  # the first is what the producer wrote
        self.shared: set[Value] = set()

    def users(self, buffer: Buffer) -> dict[Layout, list[Use]]:
        found: dict[Layout, list[Use]] = {}
        for node, port in buffer.uses:
            found.setdefault(_stored(node.ports[port], self._options[node].layouts[port]), []).append(Use(node, port))
        return found

    def put(self, buffer: Buffer | None, layout: Layout, value: Value) -> None:
        if buffer and len(buffer.uses) > 1 and self._builder.costs:
            users = self.users(buffer)
            others = [] if buffer in self._copies else [other for other in users if other != layout]
            value = self._settled(value, users.get(layout, []), [layout.steps_to(other)[0] for other in others])
        self._copies.setdefault(buffer, {})[layout] = value

    def get(self, operand: Operand, layout: Layout, shape: Shape | None = None) -> Value:
        """The operand's elements in `layout`: in any shape, but in `shape` if that comes free."""
        copies, wanted = self._copies[operand.buffer], _stored(operand, layout)
        if wanted not in copies:
            written, value = next(iter(copies.items()))
            for change in written.steps_to(wanted):
                value = self._builder.reorder(value, change, shape)
            self.put(operand.buffer, wanted, value)
        return copies[wanted]

    def _settled(self, value: Value, uses: list[Use], transposes: list[Layout]) -> Value:
        """Reshaping a value that has another reader can cost a copy. So reshape it first, for most of them."""
        if len(uses) + len(transposes) < 2:
            return value
        builder = self._builder

        def needed(shape: Shape) -> list[Shape]:
            first_steps = (builder.steps(value, shape, layout, None)[0] for layout in transposes)
            shapes = [
                *(self._shape_for(use, shape) for use in uses),
                *(builder.shape_for(s, shape) for s in first_steps),
            ]
            return [other for other in dict.fromkeys(shapes) if other != shape]

        if candidates := needed(value.shape):
            value = builder.reshape(value, min([value.shape, *candidates], key=lambda shape: len(needed(shape))))
        self.shared.add(value)
        return value


def _stored(operand: Operand, layout: Layout) -> Layout:
    stored = operand.view.then(layout)
    assert stored is not None, "the solver offers only layouts that compose with the view"
    return stored
