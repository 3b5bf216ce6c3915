"""Appends operators to the new graph, with results whose shapes are already known."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from evt_layout import Layout
from tosa_opt.layout.costs import LayoutCosts
from tosa_opt.layout.operators import MAX_CONCAT, Shape, shape_operand
from tosa_opt.layout.transposes import Permute, Shuffle, is_good_variant, on_axes_of, plan_transpose
from tosa_spec import DType, Graph, Op, Operator, RoundingMode, Value


class LayoutBuilder:
    """Adds operators, reshapes and transposes to the graph that is being laid out. They take `location`."""

    def __init__(self, old: Graph, costs: LayoutCosts | None) -> None:
        self.graph = Graph([Value(value.name, value.shape, value.dtype) for value in old.inputs])
        self.location = ""
        self.costs = costs
        self._output_names = {value.name for value in old.outputs if value.name}
        self._reshaped: dict[tuple[Value, Shape], Value] = {}

    def copy(
        self,
        old: Operator,
        inputs: list[Value],
        shapes: Sequence[Shape],
        changes: Mapping[str, int | Shape | Graph] = {},
    ) -> list[Value]:
        operator = Operator(old.op, inputs, [], {**old.attrs, **changes}, old.location)
        for value, shape in zip(old.outputs, shapes, strict=True):
            # An output's name is kept for whichever value ends up as that output.
            name = f"{value.name}.inner" if value.name in self._output_names else value.name
            operator.outputs.append(Value(name, shape, value.dtype, None, operator))
        self.graph.operators.append(operator)
        return list(operator.outputs)

    def add(self, op: Op, *inputs: Value, out: DType | None = None, **attrs: object) -> Value:
        name = f"{inputs[0].name.partition('/')[0]}/{op.name.lower()}{len(self.graph.operators)}"
        return self.graph.add(op, *inputs, out=out, name=name, location=self.location, **attrs)

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        if (value, shape) not in self._reshaped:
            self._reshaped[value, shape] = self.add(Op.RESHAPE, value, shape_operand(shape))
        return self._reshaped[value, shape]

    def slice(self, value: Value, axis: int, start: int, length: int) -> Value:
        starts, sizes = [0] * len(value.shape), list(value.shape)
        starts[axis], sizes[axis] = start, length
        return self.add(Op.SLICE, value, shape_operand(starts), shape_operand(sizes))

    def steps(self, value: Value, shape: Shape, layout: Layout, wanted: Shape | None) -> tuple[Permute | Shuffle, ...]:
        """How to reorder `value` if it has `shape`. The result has the `wanted` shape if that costs nothing."""
        itemsize, numeric = value.dtype.numpy.itemsize, value.dtype in (DType.INT8, DType.INT16)
        steps = plan_transpose(self.costs, layout, itemsize, numeric).steps
        if self.costs:
            direct = on_axes_of(_last_three(shape), layout) if prod(shape[:-3]) == 1 else None
            return (direct,) if direct and is_good_variant(self.costs, direct, itemsize) else steps
        back = on_axes_of(wanted, layout.inverse()) if wanted else None
        forth = back and Permute(tuple(back.shape[a] for a in back.perms), tuple(np.argsort(back.perms).tolist()))
        direct = on_axes_of(shape, layout) or forth
        return (direct,) if direct else steps

    def shape_for(self, step: Permute | Shuffle, shape: Shape) -> Shape:
        """The shape that a tensor which has `shape` needs for `step`."""
        if self.costs is None or isinstance(step, Shuffle):
            return step.shape
        return (
            shape if len(shape) in (3, 4) and prod(shape[:-3]) == 1 and shape[-3:] == step.shape else (1, *step.shape)
        )

    def reorder(self, value: Value, layout: Layout, wanted: Shape | None) -> Value:
        for step in self.steps(value, value.shape, layout, wanted):
            value = self._shuffle(value, step) if isinstance(step, Shuffle) else self._permute(value, step)
        return value

    def swap_for_matmul(self, value: Value, shape: Shape) -> Value:
        """`value`, of `shape`, with its last two axes swapped so that a back end's own transpose of it cancels."""
        image, result = (1, *shape), (shape[0], shape[2], shape[1])
        if value.data is not None:
            return self.graph.const(value.data.reshape(shape).transpose(0, 2, 1), value.dtype)
        if 1 not in shape[1:]:
            value = self.add(Op.TRANSPOSE, self._pinned(value, image), perms=(0, 1, 3, 2))
        return self.reshape(value, result)

    def _permute(self, value: Value, step: Permute) -> Value:
        shape = self.shape_for(step, value.shape)
        if self.costs is None:
            return self.add(Op.TRANSPOSE, self.reshape(value, shape), perms=step.perms)
        for axis, limit in enumerate(self.costs.longest_axes(step.perms, value.dtype.numpy.itemsize)):
            if step.shape[axis] > limit:
                return self._permute_in_parts(self.reshape(value, step.shape), step, axis, limit)
        perms = step.perms if len(shape) == 3 else (0, *(axis + 1 for axis in step.perms))
        return self.add(Op.TRANSPOSE, self._pinned(value, shape), perms=perms)

    def _pinned(self, value: Value, shape: Shape) -> Value:
        """A reshape that stays before the next transpose. A back end may move one that only adds unit axes."""
        if value.shape != shape and _squeezed(value.shape) == _squeezed(shape):
            value = self.reshape(value, (prod(shape),))
        return self.reshape(value, shape)

    def _permute_in_parts(self, value: Value, step: Permute, axis: int, limit: int) -> Value:
        extent = step.shape[axis]
        length = -(-extent // min(-(-extent // limit), MAX_CONCAT))
        parts = []
        for start in range(0, extent, length):
            part = self.slice(value, axis, start, min(length, extent - start))
            moved = self._permute(part, Permute(part.shape, step.perms))
            parts.append(self.reshape(moved, tuple(part.shape[old] for old in step.perms)))
        return self.add(Op.CONCAT, *parts, axis=step.perms.index(axis))

    def _shuffle(self, value: Value, step: Shuffle) -> Value:
        const, rows, dtype = self.graph.const, step.rows, value.dtype
        channels = rows * step.shape[3]
        weights = np.eye(channels, dtype=np.int8)[step.order.apply(np.arange(channels))]
        wide, multiplier, shift = (
            (DType.INT32, DType.INT32, 30) if dtype is DType.INT8 else (DType.INT48, DType.INT16, 14)
        )
        sums = self.add(
            Op.CONV2D,
            self.reshape(value, step.shape),
            const(weights.reshape(channels, rows, 1, -1)),
            const(np.zeros(channels, np.int64), wide),
            const([0], dtype),
            const([0], DType.INT8),
            pad=(0, 0, 0, 0),
            stride=(rows if step.shape[1] > rows else 1, 1),
            dilation=(1, 1),
        )
        return self.add(
            Op.RESCALE,
            sums,
            const([1 << shift], multiplier),
            const([shift], DType.INT8),
            const([0], wide),
            const([0], dtype),
            out=dtype,
            scale32=dtype is DType.INT8,
            rounding_mode=RoundingMode.SINGLE_ROUND,
            per_channel=False,
        )


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _last_three(shape: Shape) -> Shape:
    return (1, 1, *shape)[-3:]
