"""Emits TOSA operators, refusing those that the specification does not allow."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from arm_passes.ir.encoding import Array
from arm_passes.ir.origin import Origin
from arm_passes.ir.symbols import surely
from arm_passes.lowering.operands import Refused
from tosa_spec import Device, DType, Graph, LibraryOp, Op, RoundingMode, TensorType, TosaError, Value

_MAX_SHIFT = 62


class TosaBuilder:
    """Appends to `graph`. Each operator takes the current `location`, the name of the node being lowered."""

    def __init__(self, device: Device, graph: Graph | None = None) -> None:
        self.spec, self.device = device.spec, device
        self.graph = Graph() if graph is None else graph
        self.location = ""
        self.origin: Origin | None = None
        """The user's operator behind that node, which the locations in the graph describe."""
        self.late_refusals: dict[str, str] = {}
        """The nodes, by name, that `finish` found it cannot lower after all, with the reasons."""

    def op(self, op: Op, *inputs: Value, out: DType | None = None, **attrs: object) -> Value:
        return self.multi(op, *inputs, out=out, **attrs)[0]

    def library(self, op: LibraryOp, inputs: Sequence[Value], types: Sequence[TensorType]) -> list[Value]:
        results = self.multi(Op.CUSTOM, *inputs, out=types, **op.attrs)
        try:
            LibraryOp.of(self.graph.operators[-1])
        except TosaError as error:
            raise Refused(str(error)) from None
        return results

    def multi(
        self, op: Op, *inputs: Value, out: DType | Sequence[TensorType] | None = None, **attrs: object
    ) -> list[Value]:
        name = f"{self.location}.{len(self.graph.operators)}"
        location = f"{self.location} | {self.origin}" if self.origin else self.location
        try:
            results = self.graph.add_multi(op, *inputs, out=out, name=name, location=location, **attrs)
        except TosaError as error:
            raise Refused(str(error)) from None
        # The layout stage removes most transposes, and splits those that are too large.
        if op is not Op.TRANSPOSE and (refusal := self.device.refusal(self.graph.operators[-1])):
            raise Refused(f"{op.name}: {refusal}")
        return results

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The graph with these outputs. Back ends want each output to be made by an operator of its own."""
        for value in outputs:
            is_new = value.producer is not None and value not in self.graph.outputs
            self.graph.outputs.append(value if is_new else self.op(Op.IDENTITY, value))
        self.graph.prune()
        return self.graph

    def input(self, name: str, shape: Sequence[int], dtype: DType) -> Value:
        return self.graph.input(name, shape, dtype)

    def shape(self, extents: Iterable[int]) -> Value:
        return self.graph.shape(extents)

    def const(self, data: ArrayLike, dtype: DType) -> Value:
        return self.graph.const(np.asarray(data, dtype.numpy), dtype)

    def scalar(self, number: float, like: Value) -> Value:
        """A constant that broadcasts against `like`."""
        return self.const(np.full([1] * len(like.shape), number), like.dtype)

    def binary(self, op: Op, a: Value, b: Value | float, **attrs: object) -> Value:
        return self.op(op, *self.ranked(a, b if isinstance(b, Value) else self.scalar(b, a)), out=None, **attrs)

    def mul(self, a: Value, b: Value | float, shift: int = 0) -> Value:
        operands = self.ranked(a, b if isinstance(b, Value) else self.scalar(b, a))
        return self.op(Op.MUL, *operands, self.const([shift], DType.INT8))

    def ranked(self, *values: Value) -> list[Value]:
        """The values with leading axes added until their ranks are equal, as TOSA's broadcasting needs."""
        rank = max(len(value.shape) for value in values)
        return [self.reshape(value, (1,) * (rank - len(value.shape)) + value.shape) for value in values]

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.op(Op.CAST, x, out=dtype)

    def widened(self, x: Value) -> Value:
        """An integer or bool tensor in at least 32 bits."""
        return x if x.dtype is DType.INT64 else self.cast(x, DType.INT32)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        known = math.prod(extent for extent in shape if extent != -1)
        shape = tuple(math.prod(x.shape) // known if extent == -1 else extent for extent in shape)
        if x.producer is not None and x.producer.op is Op.RESHAPE:
            x = x.producer.inputs[0]
        if shape == x.shape:
            return x
        if x.data is not None:
            return self.graph.const(x.data.reshape(shape), x.dtype)
        return self.op(Op.RESHAPE, x, self.shape(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        if x.data is not None:
            return self.graph.const(x.data.transpose(order), x.dtype)
        return self.op(Op.TRANSPOSE, x, perms=tuple(order))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(len(x.shape)))
        order.insert(destination % len(order), order.pop(source))
        return self.transpose(x, order)

    def slice(self, x: Value, axis: int, start: int, stop: int) -> Value:
        if stop - start == x.shape[axis]:
            return x
        starts, sizes = [0] * len(x.shape), list(x.shape)
        if x.producer is not None and x.producer.op is Op.SLICE:  # Vela reads through one slice for free, not two
            x, earlier, _ = x.producer.inputs
            starts = extents_of(earlier)
        starts[axis], sizes[axis] = starts[axis] + start, stop - start
        return self.op(Op.SLICE, x, self.shape(starts), self.shape(sizes))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        most = 64  # the longest tensor list at level 8k
        if len(parts) > most:
            return self.concat([self.concat(parts[i : i + most], axis) for i in range(0, len(parts), most)], axis)
        return parts[0] if len(parts) == 1 else self.op(Op.CONCAT, *parts, axis=axis)

    def pad(self, x: Value, amounts: dict[int, tuple[int, int]], fill: float) -> Value:
        """Pads each axis named in `amounts` by (before, after)."""
        padding = [amount for axis in range(len(x.shape)) for amount in amounts.get(axis, (0, 0))]
        is_needed = not all(surely(amount == 0) for amount in padding)
        return self.op(Op.PAD, x, self.shape(padding), self.const([fill], x.dtype)) if is_needed else x

    def tile(self, x: Value, shape: Sequence[int]) -> Value:
        """Repeats `x`, of the same rank, until it has that shape."""
        multiples = [whole // part for whole, part in zip(shape, x.shape, strict=True)]
        return x if tuple(shape) == x.shape else self.op(Op.TILE, x, self.shape(multiples))

    def rescale(
        self, x: Value, scale: ArrayLike, dtype: DType, *, zero_in: int = 0, zero_out: int = 0, **unsigned: bool
    ) -> Value:
        """`(x - zero_in) * scale + zero_out`, rounded and saturated. Several scales run along the last axis."""
        scales = np.atleast_1d(np.asarray(scale, np.float64))
        if (scales == scales[0]).all():
            scales = scales[:1]
        scale32 = x.dtype is not DType.INT48
        # TOSA wants the input to fit in `shift` bits. A scale too large for that saturates either way.
        least_shift = min(x.dtype.bits + (x.dtype is DType.INT8), 16) if scale32 else 2
        multipliers, shifts = _fixed_point(scales, 31 if scale32 else 15, least_shift)
        return self.op(
            Op.RESCALE,
            x,
            self.const(multipliers, DType.INT32 if scale32 else DType.INT16),
            self.const(shifts, DType.INT8),
            self.const([zero_in], x.dtype),
            self.const([zero_out], dtype),
            out=dtype,
            scale32=scale32,
            rounding_mode=RoundingMode.SINGLE_ROUND,
            per_channel=len(scales) > 1,
            **unsigned,
        )


def extents_of(shape: Value) -> list[int]:
    """The numbers in a shape operand."""
    return list(np.asarray(shape.data).tolist())


def _fixed_point(scales: Array, bits: int, least_shift: int) -> tuple[Array, Array]:
    """Multipliers below 2**bits, and shifts, with `scale = multiplier / 2**shift`."""
    shifts = np.clip(bits - np.frexp(scales)[1], least_shift, _MAX_SHIFT)
    return np.minimum(np.rint(np.ldexp(scales, shifts)), (1 << bits) - 1), shifts
