"""Seeded random TOSA operators and graphs, all legal under `EVERYTHING`."""

from math import prod
from typing import TypeVar

import numpy as np

from tosa_spec import DType, Graph, NanMode, Op, ResizeMode, RoundingMode, TosaSpecification, Value, Variable
from tosa_spec.enums import OPS_OF_1_1
from tosa_spec.operators import DEFINITIONS
from tosa_spec.operators.definition import NOT_SCALAR
from tosa_spec.operators.signatures import VERSION_1_1, Signature

EVERYTHING = TosaSpecification.create_from_string(
    "TOSA-1.0+INT+FP+int16+int4+bf16+fp8e4m3+fp8e5m2+fft+cf+var+doubleround+8k"
)
ALL_FORMS = [(op, signature) for op, definition in DEFINITIONS.items() for signature in definition.signatures]
"""Every operator with every combination of types."""
FORMS = [(op, form) for op, form in ALL_FORMS if op not in OPS_OF_1_1 and VERSION_1_1 not in form.needs]
"""Those of TOSA 1.0."""

_CONVOLUTIONS = (Op.CONV2D, Op.CONV3D, Op.DEPTHWISE_CONV2D, Op.TRANSPOSE_CONV2D)
_SHIFTS = (Op.ARITHMETIC_RIGHT_SHIFT, Op.LOGICAL_LEFT_SHIFT, Op.LOGICAL_RIGHT_SHIFT)

T = TypeVar("T")
Recipe = tuple[list[Value], dict[str, object]]


class RandomTosa:
    """Grows `graph`. `arrays` holds data for its inputs; `largest` bounds most dimensions."""

    def __init__(self, seed: int, largest: int = 6) -> None:
        self.rng, self.largest = np.random.default_rng(seed), largest
        self.graph = Graph()
        self.arrays: list[np.ndarray] = []
        self._results: list[Value] = []

    def operator(self, op: Op, form: Signature) -> Graph:
        """Add one operator, and make its results outputs."""
        inputs, attrs = self._recipe(op, form)
        for attribute in DEFINITIONS[op].attributes:
            if attribute.name == "nan_mode":
                attrs["nan_mode"] = self.pick(*NanMode)
            elif attribute.name in ("round", "inverse", "local_bound"):
                attrs[attribute.name] = self.pick(False, True)
            elif attribute.name == "acc_type":
                attrs["acc_type"] = form.accumulator
        name, location = self.pick("", "", "y", "a b", 'é"\n', "v_0"), self.pick("", "model.py:1 # \\ ü")
        results = self.graph.add_multi(op, *inputs, out=form.output, name=name, location=location, **attrs)
        self._results += results
        self.graph.outputs += results
        return self.graph

    def program(self, length: int) -> Graph:
        """Add operators that feed one another, with some control flow and state among them."""
        for _ in range(length):
            self.operator(*self.pick(*FORMS))
            if self.rng.random() < 0.2:
                self._control(self.graph.outputs[-1])
        return self.graph

    def pick(self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def data(self, shape: tuple[int, ...], dtype: DType, bounds: tuple[int, int] | None = None) -> np.ndarray:
        """Integers of a random width, so that some runs overflow and most do not."""
        if dtype.is_float:
            return dtype.array(self.rng.uniform(*(bounds or (-4, 4)), shape))
        if dtype is DType.BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        spare = (
            self.pick(0, 0, self.between(0, dtype.bits - 2)) if dtype.bits <= 16 else self.between(0, dtype.bits - 2)
        )
        low, high = bounds or (int(bound / 2**spare) for bound in dtype.bounds)
        return dtype.array(self.rng.integers(low, high, shape, endpoint=True))

    def _constant(self, shape: tuple[int, ...], dtype: DType, bounds: tuple[int, int] | None = None) -> Value:
        return self.graph.const(self.data(shape, dtype, bounds), dtype)

    def _tensor(self, shape: tuple[int, ...], dtype: DType, bounds: tuple[int, int] | None = None) -> Value:
        graph, size = self.graph, prod(shape)
        earlier = [value for value in self._results if value.dtype is dtype and prod(value.shape) >= size]
        if earlier and not bounds and dtype not in (DType.INT4, DType.INT48):
            flat = graph.add(Op.RESHAPE, earlier[-1], graph.shape([prod(earlier[-1].shape)]))
            return graph.add(
                Op.RESHAPE, graph.add(Op.SLICE, flat, graph.shape([0]), graph.shape([size])), graph.shape(shape)
            )
        self.arrays.append(self.data(shape, dtype, bounds))
        return graph.input(f"x{len(self.arrays)}", shape, dtype)

    def _zero_point(self, dtype: DType) -> Value:
        return self._constant((1,), dtype, None if dtype is DType.INT8 else (0, 0))

    def _sizes(self, rank: int, low: int = 1, high: int | None = None) -> tuple[int, ...]:
        return tuple(self.between(low, high or self.largest) for _ in range(rank))

    def _recipe(self, op: Op, form: Signature) -> Recipe:
        types, graph = form.inputs, self.graph
        if op in (*_CONVOLUTIONS, Op.AVG_POOL2D, Op.MAX_POOL2D):
            return self._window(op, types)
        if op is Op.RESCALE:
            return self._rescale(types)
        if op is Op.RESIZE:
            return self._resize(form)
        if op in (Op.FFT2D, Op.RFFT2D):
            shape = tuple(2**power for power in self._sizes(3, 0, 3))
            return [self._tensor(shape, dtype) for dtype in types], {}
        if op in (Op.MATMUL, Op.GATHER, Op.SCATTER):
            return self._rank_three(op, types), {}
        operands = DEFINITIONS[op].operands
        shape = self._sizes(self.between(operands[0].rank == NOT_SCALAR, 4))
        axis = self.between(0, max(len(shape) - 1, 0))
        attrs: dict[str, object] = {"axis": axis} if any(a.name == "axis" for a in DEFINITIONS[op].attributes) else {}
        if sum(not operand.constant for operand in operands) > 1:
            bounds = {Op.POW: (1, 3), **dict.fromkeys(_SHIFTS, (0, types[0].bits - 1))}.get(op)
            inputs = [
                self._tensor(
                    tuple(self.pick(size, size, 1) for size in shape), dtype, bounds if i or op is Op.POW else None
                )
                for i, (dtype, operand) in enumerate(zip(types, operands, strict=True))
                if not operand.constant
            ]
            if op is Op.MUL:
                inputs.append(self._constant((1,), DType.INT8, (0, self.pick(0, 63) * (types[0] is DType.INT32))))
            return inputs, attrs
        inputs = [self._tensor(shape, types[0])]
        match op:
            case Op.CLAMP:
                attrs["min_val"], attrs["max_val"] = sorted(self.data((2,), types[0]).tolist())
            case Op.NEGATE:
                inputs += [self._zero_point(types[0]), self._zero_point(types[0])]
            case Op.TABLE:
                inputs.append(self._constant((256 if types[0] is DType.INT8 else 513,), types[0]))
            case Op.CONCAT:
                inputs += [self._tensor((*shape[:axis], n, *shape[axis + 1 :]), types[0]) for n in self._sizes(2)]
            case Op.PAD:
                inputs += [graph.shape(self._sizes(2 * len(shape), 0, 2)), self._constant((1,), types[0])]
            case Op.RESHAPE:
                inputs.append(graph.shape([*shape[axis:], prod(shape[:axis])]))
            case Op.SLICE:
                starts = [self.between(0, size - 1) for size in shape]
                sizes = [self.between(1, size - start) for size, start in zip(shape, starts, strict=True)]
                inputs += [graph.shape(starts), graph.shape(sizes)]
            case Op.TILE:
                inputs.append(graph.shape(self._sizes(len(shape), 1, 3)))
            case Op.TRANSPOSE:
                attrs["perms"] = self.rng.permutation(len(shape))
        return inputs, attrs

    def _rank_three(self, op: Op, types: tuple[DType, ...]) -> list[Value]:
        batch, rows, depth, columns = self._sizes(4)
        first = self._tensor((batch, rows, depth), types[0])
        if op is Op.MATMUL:
            return [first, self._tensor((batch, depth, columns), types[1]), *map(self._zero_point, types[2:])]
        if op is Op.GATHER:
            return [first, self._tensor((batch, columns), DType.INT32, (0, rows - 1))]
        indices = np.stack([self.rng.permutation(rows)[:columns] for _ in range(batch)])
        return [first, self.graph.const(indices, DType.INT32), self._tensor((*indices.shape, depth), types[0])]

    def _window(self, op: Op, types: tuple[DType, ...]) -> Recipe:
        axes, pool = 3 if op is Op.CONV3D else 2, op not in _CONVOLUTIONS
        kernel, stride = self._sizes(axes), self._sizes(axes, 1, self.pick(1, 2, 4))
        dilation = (1, 1) if pool else self._sizes(axes, 1, self.pick(1, 3))
        batch, channels, made = self.pick(1, 1, 2), *self._sizes(2)
        pad, sizes = [], []
        for size, step, spread, count in zip(kernel, stride, dilation, self._sizes(axes), strict=True):
            whole = (count - 1) * step + (size - 1) * spread + 1
            before = self.pick(0, self.between(0, min(size, whole) - 1))
            after = self.pick(0, self.between(0, min(size, whole - before) - 1))
            pad += [before, after]
            sizes.append(whole - before - after)
        attrs: dict[str, object] = {
            "stride": stride,
            "pad": pad,
            "kernel" if pool else "dilation": kernel if pool else dilation,
        }
        if op is Op.TRANSPOSE_CONV2D:
            sizes = list(self._sizes(2))
            attrs = {
                "stride": stride,
                "out_pad": [self.between(-((kernel[side // 2] - 1) // 2), 1) for side in range(4)],
            }
        x = self._tensor((batch, *sizes, channels), types[0])
        if pool:
            return [x, *map(self._zero_point, types[1:])], attrs
        weight = (made, *kernel, channels)
        if op is Op.DEPTHWISE_CONV2D:
            weight = (*kernel, channels, self.pick(1, 1, 3))
            made = channels * weight[3]
        parameters = [self._constant(weight, types[1]), self._constant((self.pick(1, made, made),), types[2])]
        return [x, *parameters, *map(self._zero_point, types[3:])], attrs

    def _rescale(self, types: tuple[DType, ...]) -> Recipe:
        x = self._tensor(self._sizes(self.between(1, 4)), types[0])
        scale32, per_channel = types[1] is DType.INT32, self.pick(False, True)
        shape = x.shape[-1:] if per_channel else (1,)
        unsigned = self.pick(None, None, 0, 1) if max(types[0].bits, types[4].bits) <= 16 else None
        points = [self._zero_point(dtype) for dtype in types[3:]]
        if unsigned is not None and points[unsigned].dtype is DType.INT16:
            points[unsigned] = self.graph.const([self.pick(0, -32768)], DType.INT16)
        multiplier = self._constant(shape, types[1], (0, types[1].bounds[1]))
        lowest = self.between(2, 62) if self.rng.random() < 0.3 else types[1].bits + self.between(-4, 12)
        return [x, multiplier, self._constant(shape, DType.INT8, (lowest, min(lowest + 3, 62))), *points], {
            "scale32": scale32,
            "rounding_mode": self.pick(RoundingMode.SINGLE_ROUND, *[RoundingMode.DOUBLE_ROUND] * scale32),
            "per_channel": per_channel,
            "input_unsigned": unsigned == 0,
            "output_unsigned": unsigned == 1,
        }

    def _resize(self, form: Signature) -> Recipe:
        x = self._tensor((self.pick(1, 1, 2), *self._sizes(3)), form.inputs[0])
        scale, offset, border = [], [], []
        for size in x.shape[1:3]:
            numerator, denominator = self.pick(1, 2, 3, 4, 8, 16), self.pick(1, 2, 3)
            start = self.between(-numerator, 0)
            span = (size - 1) * numerator - start + self.between(0, numerator - 1)
            scale += [numerator, denominator]
            offset.append(start)
            border.append(span - span % denominator - (size - 1) * numerator + start)
        widens = self.pick(False, True) if x.dtype.is_float else form.output is not x.dtype
        return [x, *map(self.graph.shape, (scale, offset, border))], {
            "mode": ResizeMode.BILINEAR if widens else ResizeMode.NEAREST
        }

    def _control(self, value: Value) -> None:
        """Pass `value` through a branch, a loop that never turns, or a variable."""
        graph, no = self.graph, self.graph.const(np.array([False]))
        same, stop = Graph(), Graph()
        same.outputs.append(same.add(Op.IDENTITY, same.input("x", *value.type)))
        stop.input("x", *value.type)
        stop.outputs.append(no)
        match self.between(0, 2):
            case 0:
                graph.outputs += graph.add_multi(Op.COND_IF, no, value, then_graph=same, else_graph=same)
            case 1:
                graph.outputs += graph.add_multi(Op.WHILE_LOOP, value, cond_graph=stop, body_graph=same)
            case _:
                variable = Variable("state", *value.type, self.data(*value.type))
                graph.outputs.append(graph.add(Op.VARIABLE_READ, variable=variable))
                graph.add_multi(Op.VARIABLE_WRITE, value, variable=variable)
