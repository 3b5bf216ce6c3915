"""Appends operators to the new graph, with results whose shapes are already known."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from evt_layout import Layout
from tosa_spec import DType, Graph, Op, Operator, RoundingMode, Value
from tosac.layout.costs import axis_limits, transpose_cycles
from tosac.layout.operators import MAX_CONCAT, Shape, shape_operand
from tosac.layout.transposes import Permute, Shuffle, on_axes_of, plan_transpose

_LAST_TWO = (0, 1, 3, 2)
# With no reshape before it, a transpose reads the NPU's own format, and U85 does it as its producer writes.
_FUSION_GAIN = 1.3


class Builder:
    """New operators take `location`."""

    def __init__(self, old: Graph, npu: str | None) -> None:
        self.graph = Graph([Value(value.name, value.shape, value.dtype) for value in old.inputs])
        self.location = ""
        self._npu = npu
        self._output_names = {value.name for value in old.outputs if value.name}
        self._reshaped: dict[tuple[Value, Shape], Value] = {}

    def copy(
        self, old: Operator, inputs: list[Value], shapes: Sequence[Shape], changes: Mapping[str, int | Graph] = {}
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
        if value.shape != shape and value.producer and value.producer.op is Op.RESHAPE:
            value = value.producer.inputs[0]
        if value.shape == shape:
            return value
        if (value, shape) not in self._reshaped:
            self._reshaped[value, shape] = self.add(Op.RESHAPE, value, shape_operand(shape))
        return self._reshaped[value, shape]

    def reorder(self, value: Value, layout: Layout, wanted: Shape | None) -> Value:
        """The elements of `value` in `layout`: in any shape, but in the `wanted` one if that costs nothing."""
        numeric = value.dtype in (DType.INT8, DType.INT16)
        cost, steps = plan_transpose(self._npu, layout, value.dtype.numpy.itemsize, numeric)
        if self._npu and prod(value.shape[:-3]) == 1:
            direct = on_axes_of((1, 1, *value.shape)[-3:], layout)
            if direct and transpose_cycles(self._npu, *direct, value.dtype.numpy.itemsize) <= _FUSION_GAIN * cost:
                steps = (direct,)
        if self._npu is None and len(steps) == 1:
            back = on_axes_of(wanted, layout.inverse()) if wanted else None
            forth = back and Permute(tuple(back.shape[a] for a in back.perms), tuple(np.argsort(back.perms).tolist()))
            steps = (on_axes_of(value.shape, layout) or forth or steps[0],)
        for step in steps:
            value = self._shuffle(value, step) if isinstance(step, Shuffle) else self.permute(value, step)
        return value

    def permute(self, value: Value, step: Permute) -> Value:
        if Layout.of(*step).is_identity:
            return value
        if self._npu is None:
            return self.add(Op.TRANSPOSE, self.reshape(value, step.shape), perms=step.perms)
        for axis, limit in enumerate(axis_limits(self._npu, step.perms, value.dtype.numpy.itemsize)):
            if step.shape[axis] > limit:
                return self._permute_in_parts(self.reshape(value, step.shape), step, axis, limit)
        # Vela merges transposes, its own included, only at rank 4.
        shape, perms = (1, *step.shape), (0, *(axis + 1 for axis in step.perms))
        before = value.producer
        if before and value.shape == shape and before.attrs.get("perms") == perms == _LAST_TWO:
            return before.inputs[0]
        if value.shape != shape and _squeezed(value.shape) == _squeezed(shape):
            # It would move the transpose ahead of a reshape that only adds unit axes, so go by way of a flat one.
            value = self.add(Op.RESHAPE, self.reshape(value, (prod(shape),)), shape_operand(shape))
        return self.add(Op.TRANSPOSE, self.reshape(value, shape), perms=perms)

    def _permute_in_parts(self, value: Value, step: Permute, axis: int, limit: int) -> Value:
        extent = step.shape[axis]
        length = -(-extent // min(-(-extent // limit), MAX_CONCAT))
        parts = []
        for start in range(0, extent, length):
            starts, sizes = [0, 0, 0], list(step.shape)
            starts[axis], sizes[axis] = start, min(length, extent - start)
            part = self.add(Op.SLICE, value, shape_operand(starts), shape_operand(sizes))
            moved = self.permute(part, Permute(part.shape, step.perms))
            parts.append(self.reshape(moved, (1, *(sizes[old] for old in step.perms))))
        return self.add(Op.CONCAT, *parts, axis=1 + step.perms.index(axis))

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
