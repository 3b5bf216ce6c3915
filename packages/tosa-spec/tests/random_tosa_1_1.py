"""Seeded random operators in the forms that TOSA 1.1 adds."""

from math import prod

import numpy as np
from random_tosa import ALL_FORMS, RandomTosa, Recipe

from tosa_spec import DType, Graph, Op, ResizeMode, TosaSpecification, Value, join_scales
from tosa_spec.enums import OPS_OF_1_1
from tosa_spec.operators.shapes import SHAPE_OPS
from tosa_spec.operators.signatures import INTEGERS, VERSION_1_1, Signature

EVERYTHING_1_1 = TosaSpecification.create_from_string(
    "TOSA-1.1+INT+FP+int16+int4+bf16+fp8e4m3+fp8e5m2+fft+cf+var+doubleround+int64+mxfp+shape+8k"
)
_FORMS = [
    (op, form)
    for op, form in ALL_FORMS
    if op not in SHAPE_OPS and (op in OPS_OF_1_1 or VERSION_1_1 in form.needs or op in (Op.MATMUL, Op.CAST))
]
OPS = list(dict.fromkeys(op for op, _ in _FORMS))
"""The operators on tensors that are new or have new forms."""

_CONVOLUTIONS = (Op.CONV2D, Op.CONV3D, Op.TRANSPOSE_CONV2D)
_GATHERS = (Op.GATHER, Op.ROW_GATHER, Op.ROW_GATHER_BLOCK_SCALED)


def cases(op: Op, count: int | None = None) -> list[tuple[Graph, list[np.ndarray]]]:
    """A graph and its inputs for each of the operator's new forms, or for `count` of them."""
    forms = [form for other, form in _FORMS if other is op]
    chosen = range(len(forms)) if count is None else np.random.default_rng(0).permutation(len(forms))[:count]
    sources = [(RandomTosa11(int(index), largest=3), forms[index]) for index in chosen]
    return [(source.operator(op, form), source.arrays) for source, form in sources]


class RandomTosa11(RandomTosa):
    """Adds one operator. Where a form has blocks, the last axis holds whole ones."""

    def data(self, shape: tuple[int, ...], dtype: DType, bounds: tuple[int, int] | None = None) -> np.ndarray:
        if dtype.is_block_scaled:
            scales = self.data((*shape[:-1], shape[-1] // 32), DType.FP8UE8M0)
            return join_scales(self.data(shape, dtype.element), scales, dtype)
        if dtype is DType.FP8UE8M0:
            return dtype.array(np.exp2(self.rng.integers(-3, 2, shape)))
        return super().data(shape, dtype, bounds)

    def _recipe(self, op: Op, form: Signature) -> Recipe:
        types, graph = form.inputs, self.graph
        has_blocks = "mxfp" in form.needs
        depth = 32 * self.between(1, 2) if has_blocks else self.between(1, 5)
        if op in (Op.MATMUL, Op.MATMUL_T):
            batch, (rows, columns) = self._sizes(self.between(0, 2)), self._sizes(2)
            a, b = (tuple(self.pick(size, 1) for size in batch[self.between(0, 1) :]) for _ in range(2))
            right = (depth, columns) if op is Op.MATMUL else (columns, depth)
            operands = [self._tensor((*a, rows, depth), types[0]), self._tensor((*b, *right), types[1])]
            return [*operands, *map(self._zero_point, types[2:])], {}
        if op is Op.MATMUL_T_BLOCK_SCALED:
            batch, rows, columns = self._sizes(3)
            return [
                *self._pair((batch, rows, depth), types),
                *self._pair((self.pick(1, batch), columns, depth), types),
            ], {}
        if op in _CONVOLUTIONS:
            (x, weight, *rest), attrs = self._window(op, (DType.FP32, DType.FP32, *types[2:]))
            self._forget(x)
            image = self._tensor((*x.shape[:-1], depth), types[0])
            return [image, self._constant((*weight.shape[:-1], depth), types[1]), *rest], attrs
        if op is Op.CONV2D_BLOCK_SCALED:
            (x, weight, bias, *_), window = self._window(Op.CONV2D, (DType.FP32,) * 5)
            self._forget(x)
            pairs = [*self._pair((*x.shape[:-1], depth), types), *self._pair((*weight.shape[:-1], depth), types)]
            return [*pairs, bias, *self._shapes(window, "pad", "stride", "dilation")], {}
        if op in (Op.AVG_POOL2D_ADAPTIVE, Op.MAX_POOL2D_ADAPTIVE):
            inputs, window = self._window(op, types[:-3])
            return [*inputs, *self._shapes(window, "kernel", "stride", "pad")], {}
        if op in (*_GATHERS, Op.SCATTER):
            return self._indexing(op, types, depth)
        if op is Op.CAST and not has_blocks:
            is_unsigned = types[0] in (*INTEGERS, DType.INT64) and self.pick(True, True, False)
            return [self._tensor((2, 9), types[0], (-2, 2) if form.output is DType.BOOL is not types[0] else None)], {
                "input_unsigned": is_unsigned
            }
        shape = (*self._sizes(self.between(1, 2)), depth)
        if op is Op.RESHAPE_BLOCK_SCALED:
            return [*self._pair(shape, types), graph.shape([prod(shape)])], {"block_size": 32 if has_blocks else 1}
        if op is Op.RESIZE:
            parameters = map(graph.shape, ([4, 2, 4, 2], [-1, -1], [1, 1]))
            mode = ResizeMode.NEAREST if has_blocks else self.pick(*ResizeMode)
            return [self._tensor((1, 2, 3, depth), types[0]), *parameters], {"mode": mode}
        return self._moving_blocks(op, shape, types) if has_blocks else super()._recipe(op, form)

    def _moving_blocks(self, op: Op, shape: tuple[int, ...], types: tuple[DType, ...]) -> Recipe:
        inputs, rank, graph = self._pair(shape, types), len(shape), self.graph
        axis = self.between(0, rank - 1)
        match op:
            case Op.CONCAT:
                return [*inputs, self._constant(shape, types[0])], {"axis": axis}
            case Op.REVERSE:
                return inputs, {"axis": axis}
            case Op.RESHAPE:
                return [*inputs, graph.shape([prod(shape) // 32, 32])], {}
            case Op.SLICE:
                return [
                    *inputs,
                    graph.shape([*[0] * (rank - 1), shape[-1] - 32]),
                    graph.shape([1, *shape[1:-1], 32]),
                ], {}
            case Op.TILE:
                return [*inputs, graph.shape(self._sizes(rank, 1, 2))], {}
            case Op.TRANSPOSE:
                return inputs, {"perms": [*reversed(range(rank - 1)), rank - 1]}
        return inputs, {}

    def _indexing(self, op: Op, types: tuple[DType, ...], depth: int) -> Recipe:
        batch, rows, columns = self.between(1, 2), self.between(3, 6), self.between(1, 3)
        values = self._pair((batch, rows, depth), types)
        count = 1 if op in (Op.GATHER, Op.SCATTER) else self.between(1, 3)
        positions = np.stack([self.rng.permutation(rows - count + 1)[:columns] for _ in range(batch)])
        indices = self.graph.const(positions, types[len(values)])
        if op is Op.SCATTER:
            return [*values, indices, self._tensor((*indices.shape, depth), types[0])], {}
        if op is Op.GATHER:
            return [*values, indices], {}
        attrs: dict[str, object] = {"block_size": 32 if len(values) == 2 else 1} if op is not Op.ROW_GATHER else {}
        return [*values, indices, self.graph.const([count], DType.INT32)], attrs

    def _pair(self, shape: tuple[int, ...], types: tuple[DType, ...]) -> list[Value]:
        """The first operand, and its scales if they are the second."""
        values = self._tensor(shape, types[0])
        if DType.FP8UE8M0 not in types:
            return [values]
        return [values, self._tensor((*shape[:-1], shape[-1] // 32), DType.FP8UE8M0)]

    def _shapes(self, window: dict[str, object], *names: str) -> list[Value]:
        return [self.graph.shape(np.asarray(window[name])) for name in names]

    def _forget(self, last_input: Value) -> None:
        self.graph.inputs.remove(last_input)
        self.arrays.pop()
