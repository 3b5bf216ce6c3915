"""Seeded random integer TOSA graphs, dense in the patterns that Vela fuses, moves and splits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_spec import (
    DType,
    Graph,
    Interpreter,
    Op,
    Operator,
    ResizeMode,
    RoundingMode,
    TosaError,
    TosaSpecification,
    Value,
    verify,
)

I8, I16, I32, I48, BOOL = DType.INT8, DType.INT16, DType.INT32, DType.INT48, DType.BOOL
NARROW = I8, I16
_MOST_ELEMENTS = 20_000


@dataclass
class Case:
    """A graph, and inputs on which TOSA defines its results."""

    graph: Graph
    arrays: list[np.ndarray]


def random_case(seed: int, spec: TosaSpecification, length: int = 6) -> Case:
    grower = _Grower(seed, spec)
    while grower.steps < length:
        grower.try_step()
    users, made = grower.graph.users(), [value for value in grower.pool if value.producer]
    grower.graph.outputs = [value for value in made if not users[value] or grower.rng.random() < 0.05]
    return _trimmed(grower.graph.operators, grower.graph.outputs, grower.data)


def shrunk(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A part of the graph that still fails, and from which no operator can be cut at either end."""
    data: dict[Value, np.ndarray] = {}
    Interpreter(case.graph).run(case.arrays, data.__setitem__)
    while True:
        operators, outputs = case.graph.operators, case.graph.outputs
        results = [operator.outputs[0] for operator in operators if operator.outputs[0].dtype is not I48]
        choices = [(operators, [value]) for value in results if [value] != outputs]
        choices += [
            (operators, [other for other in outputs if other is not value]) for value in outputs[1:] and outputs
        ]
        choices += [([op for op in operators if op is not v.producer], outputs) for v in results if v not in outputs]
        smaller = (_trimmed(*choice, data) for choice in choices)
        if (found := next(filter(fails, smaller), None)) is None:
            return case
        case = found


def _trimmed(operators: Sequence[Operator], outputs: Sequence[Value], data: dict[Value, np.ndarray]) -> Case:
    graph = Graph([], list(outputs), list(operators))
    graph.prune()
    made = {value for operator in graph.operators for value in operator.outputs}
    read = dict.fromkeys(value for operator in graph.operators for value in operator.inputs)
    graph.inputs = [value for value in read if value.data is None and value not in made]
    return Case(graph, [data[value] for value in graph.inputs])


class _Grower:
    def __init__(self, seed: int, spec: TosaSpecification) -> None:
        self.rng, self.spec, self.graph, self.steps = np.random.default_rng(seed), spec, Graph(), 0
        self.pool: list[Value] = []
        self.data: dict[Value, np.ndarray] = {}

    def try_step(self) -> None:
        """Adds a few operators, unless the target or the data rules them out."""
        start, weights = len(self.graph.operators), np.array(list(_STEPS.values()))
        step = list(_STEPS)[self.rng.choice(len(weights), p=weights / weights.sum())]
        try:
            result = step(self)
            part = _trimmed(self.graph.operators[start:], [result], self.data)
            if not (result.shape and math.prod(result.shape) <= _MOST_ELEMENTS and part.arrays) or verify(
                part.graph, self.spec
            ):
                raise TosaError("unsuitable")
            Interpreter(part.graph, checked=True).run(part.arrays, self.data.__setitem__)
        except TosaError:
            del self.graph.operators[start:]
            return
        self.pool.append(result)
        self.steps += 1

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def noise(self, shape: Sequence[int], dtype: DType) -> np.ndarray:
        low, high = {BOOL: (0, 1), I32: (-40_000, 40_000), I48: (-40_000, 40_000)}.get(dtype) or dtype.bounds
        return self.rng.integers(low, high + 1, shape).astype(dtype.numpy)

    def new_input(self, shape: Sequence[int], dtype: DType, data: np.ndarray | None = None) -> Value:
        value = self.graph.input(f"x{len(self.graph.inputs)}", shape, dtype)
        self.data[value] = self.noise(shape, dtype) if data is None else data.astype(dtype.numpy)
        return value

    def value(self, *dtypes: DType, rank: int | None = None) -> Value:
        """Most often the latest result, so that chains form."""
        known = [value for value in self.pool if value.dtype in (dtypes or (value.dtype,))]
        if known and self.rng.random() < 0.95:
            x = known[-1] if self.rng.random() < 0.7 else self.pick(*known)
        else:
            shape = [self.pick(1, 2, 3, 5, 8, 12, 16, 17, 32) for _ in range(rank or self.between(1, 4))]
            x = self.new_input(
                [self.pick(1, 1, 2), *shape[1:]] if len(shape) == 4 else shape, self.pick(*dtypes or NARROW)
            )
            self.pool.append(x)
        return (
            x if rank in (None, len(x.shape)) else self.reshape(x, (1, 1, 1, *x.shape[:-rank], *x.shape[-rank:]), rank)
        )

    def partner(self, x: Value, broadcast: bool = True) -> Value:
        """An operand to go with `x`."""
        alike = [value for value in self.pool if (value.shape, value.dtype) == (x.shape, x.dtype)]
        if alike and self.rng.random() < 0.5:
            return self.pick(*alike)
        shape = [1 if broadcast and self.rng.random() < 0.25 else extent for extent in x.shape]
        return (
            self.const(self.noise(shape, x.dtype), x.dtype)
            if self.rng.random() < 0.3
            else self.new_input(shape, x.dtype)
        )

    def const(self, data, dtype: DType) -> Value:
        return self.graph.const(np.asarray(data, dtype.numpy), dtype)

    def add(self, op: Op, *inputs: Value, **attrs) -> Value:
        name = f"v{len(self.graph.operators)}"
        return self.graph.add(op, *inputs, name=name, location=name, **attrs)

    def reshape(self, x: Value, shape: Sequence[int], rank: int | None = None) -> Value:
        shape = (math.prod(shape[: 1 - rank]), *shape[1 - rank :]) if rank else shape
        return self.add(Op.RESHAPE, x, self.graph.shape(shape))

    def zero_point(self, dtype: DType) -> Value:
        return self.const([self.pick(0, -128, self.between(-128, 127)) if dtype is I8 else 0], dtype)

    def rescale(self, x: Value, scale, dtype: DType) -> Value:
        fractions, powers = np.frexp(np.atleast_1d(scale))
        bits, multiplier_type = (15, I16) if x.dtype is I48 else (31, I32)
        return self.add(
            Op.RESCALE,
            x,
            self.const(np.ldexp(fractions, bits), multiplier_type),
            self.const(np.minimum(bits - powers, 62), I8),
            self.zero_point(x.dtype),
            self.zero_point(dtype),
            out=dtype,
            scale32=bits == 31,
            per_channel=len(powers) > 1,
            rounding_mode=RoundingMode.SINGLE_ROUND,
        )

    def narrowed(self, x: Value, channels: int = 1) -> Value:
        """Scaled so that most values fit the new type."""
        part = _trimmed(self.graph.operators, [x], self.data)
        if not part.arrays:
            raise TosaError("constant")
        peak, dtype = (
            np.abs(Interpreter(part.graph).run(part.arrays)[0].astype(float)).max() + 1,
            self.pick(I8, *NARROW),
        )
        return self.rescale(x, dtype.bounds[1] / peak * self.rng.uniform(0.6, 1.5, channels), dtype)


_STEPS: dict[Callable[[_Grower], Value], float] = {}


def _step(weight: float):
    return lambda function: _STEPS.setdefault(function, weight)


@_step(4)
def _reshape(g):
    x, shape = g.value(), []
    rest = math.prod(x.shape)
    for _ in range(g.between(0, 3)):
        shape.append(g.pick(*(part for part in range(1, min(rest, 64) + 1) if rest % part == 0)))
        rest //= shape[-1]
    return g.reshape(
        x, g.pick((*shape, rest), (rest, *shape), (1, *x.shape[-3:])) if len(x.shape) < 4 else (rest, *shape)
    )


@_step(3)
def _transpose(g):
    x = g.value()
    return g.add(Op.TRANSPOSE, x, perms=tuple(g.rng.permutation(len(x.shape)).tolist()))


@_step(4)
def _slice(g):
    x = g.value()
    starts = [g.between(0, extent - 1) * (g.rng.random() < 0.4) for extent in x.shape]
    sizes = [g.pick(n - start, n - start, g.between(1, n - start)) for n, start in zip(x.shape, starts, strict=True)]
    return g.add(Op.SLICE, x, g.graph.shape(starts), g.graph.shape(sizes))


@_step(3)
def _concat(g):
    x = g.value()
    parts = [x, *(g.partner(x, broadcast=False) for _ in range(g.between(1, 2)))]
    return g.add(Op.CONCAT, *parts[:: g.pick(1, -1)], axis=g.between(0, len(x.shape) - 1))


@_step(2)
def _pad(g):
    x = g.value()
    padding = [g.between(0, 2) * (g.rng.random() < 0.5) for _ in range(2 * len(x.shape))]
    padding = [0, 0, *padding[2:6], 0, 0] if len(x.shape) == 4 and g.rng.random() < 0.7 else padding
    return g.add(Op.PAD, x, g.graph.shape(padding), g.const(g.noise([1], x.dtype) * g.pick(0, 1), x.dtype))


@_step(1)
def _tile(g):
    x = g.value()
    return g.add(Op.TILE, x, g.graph.shape([g.pick(1, 1, 2, 3) for _ in x.shape]))


@_step(1)
def _reverse(g):
    x = g.value()
    return g.add(Op.REVERSE, x, axis=g.between(0, len(x.shape) - 1))


@_step(5)
def _rescale(g):
    x = g.value(I8, I16, I32)
    if x.dtype is I32 or g.rng.random() < 0.3:
        return g.narrowed(x)
    return g.rescale(x, g.pick(1.0, 2.0, 0.25, g.rng.uniform(0.3, 200)), g.pick(I8, I16, I32, I32))


@_step(1)
def _unsigned(g):
    """As for uint8 inputs and outputs."""
    x, zero_point = g.value(I8), g.pick(0, -128, g.between(-128, 127))
    points = g.const([zero_point], I8), g.const([zero_point + 128 if zero_point < 0 else zero_point - 128], I8)
    unit, side = (g.const([1 << 30], I32), g.const([30], I8)), g.pick("input_unsigned", "output_unsigned")
    points = points[::-1] if side == "input_unsigned" else points
    return g.add(
        Op.RESCALE,
        x,
        *unit,
        *points,
        out=I8,
        scale32=True,
        per_channel=False,
        rounding_mode=RoundingMode.SINGLE_ROUND,
        **{side: True},
    )


@_step(2)
def _clamp(g):
    x = g.value(*NARROW)
    low, high = sorted(g.noise([2], x.dtype).tolist())
    return g.add(Op.CLAMP, x, min_val=low, max_val=g.pick(high, x.dtype.bounds[1]))


@_step(3)
def _table(g):
    x = g.value(*NARROW)
    if x.dtype is I8:
        return g.add(Op.TABLE, x, g.const(g.noise([256], I8), I8))
    fine = g.add(Op.TABLE, x, g.const(g.noise([513], I16) // 2, I16))
    return g.rescale(fine, 1 / 128, I16)


@_step(6)
def _scaled_pair(g):
    op, x = g.pick(Op.ADD, Op.SUB, Op.MAXIMUM, Op.MINIMUM, Op.MUL), g.value(*NARROW)
    top = g.pick(1 << 14, 1 << (19 if x.dtype is I8 else 14))
    factors = (1, 1) if op is Op.MUL else g.pick((top, g.between(1, top)), (top, top), (1, 1))[:: g.pick(1, -1)]
    pair = [g.rescale(value, float(factor), I32) for value, factor in zip((x, g.partner(x)), factors, strict=True)]
    result = g.add(op, *pair[:: g.pick(1, -1)], *([g.const([0], I8)] if op is Op.MUL else []))
    return result if g.rng.random() < 0.15 else g.narrowed(result)


@_step(3)
def _wide_pair(g):
    x = g.value(I32)
    op = g.pick(Op.ADD, Op.SUB, Op.MAXIMUM, Op.MINIMUM, Op.MUL, Op.MUL, Op.INTDIV, Op.BITWISE_AND, Op.BITWISE_XOR)
    return g.add(op, x, g.partner(x), *([g.const([g.pick(0, 7, 20, 33)], I8)] if op is Op.MUL else []))


@_step(1)
def _wide_single(g):
    x, op = g.value(I32), g.pick(Op.ABS, Op.CLZ, Op.NEGATE, Op.BITWISE_NOT)
    return g.add(op, x, *([g.const([0], I32)] * 2 if op is Op.NEGATE else []))


@_step(1)
def _shift(g):
    x, op = g.value(I8, I16, I32), g.pick(Op.ARITHMETIC_RIGHT_SHIFT, Op.LOGICAL_RIGHT_SHIFT, Op.LOGICAL_LEFT_SHIFT)
    counts = g.rng.integers(0, 6, g.pick(x.shape, [1] * len(x.shape)))
    distance = g.pick(g.const(counts, x.dtype), g.new_input(counts.shape, x.dtype, counts))
    return g.add(op, x, distance, **({"round": g.pick(False, True)} if op is Op.ARITHMETIC_RIGHT_SHIFT else {}))


@_step(1.5)
def _cast(g):
    return g.add(Op.CAST, g.value(), out=g.pick(I8, I16, I32, BOOL))


@_step(1.5)
def _compare(g):
    x = g.value(I32)
    return g.add(g.pick(Op.EQUAL, Op.GREATER, Op.GREATER_EQUAL), x, g.partner(x))


@_step(1)
def _logic(g):
    x, op = g.value(BOOL), g.pick(Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_XOR, Op.LOGICAL_NOT)
    return g.add(op, x, *([] if op is Op.LOGICAL_NOT else [g.partner(x)]))


@_step(1.5)
def _select(g):
    x = g.value()
    masks = [value for value in g.pool if (value.shape, value.dtype) == (x.shape, BOOL)]
    return g.add(Op.SELECT, g.pick(*masks, g.new_input(x.shape, BOOL)), *(x, g.partner(x))[:: g.pick(1, -1)])


def _window(g, x, most_dilation):
    """The input, trimmed so that the strides end at its edge, and the window's attributes."""
    kernel, stride = [g.pick(1, 1, 2, 3, 3, 5, 9) for _ in "yx"], [g.pick(1, 1, 1, 2, 2, 3, 4) for _ in "yx"]
    dilation = [g.pick(1, 1, 1, g.between(1, most_dilation)) for _ in "yx"]
    is_padded, pad, sizes = g.rng.random() < 0.6, [], []
    for extent, size, step, gap in zip(x.shape[1:3], kernel, stride, dilation, strict=True):
        before, after = (g.between(0, size // 2) * is_padded for _ in "ba")
        spare = (extent + before + after - (size - 1) * gap - 1) % step
        pad += [before, max(after - spare, 0)]
        sizes.append(extent - max(spare - after, 0))
    if tuple(sizes) != x.shape[1:3]:
        x = g.add(Op.SLICE, x, g.graph.shape([0] * 4), g.graph.shape([x.shape[0], *sizes, x.shape[3]]))
    return x, tuple(kernel), {"stride": tuple(stride), "pad": tuple(pad), "dilation": tuple(dilation)}


@_step(6)
def _convolution(g):
    x, kernel, window = _window(g, g.value(*NARROW, rank=4), most_dilation=4)
    op, depth = g.pick(Op.CONV2D, Op.CONV2D, Op.DEPTHWISE_CONV2D), x.shape[3]
    channels = g.pick(1, 3, 8, 16, 24, 70, 130) if op is Op.CONV2D else depth * g.pick(1, 1, 1, 2)
    shape = (channels, *kernel, depth) if op is Op.CONV2D else (*kernel, depth, channels // depth)
    if math.prod(shape) > 10 * _MOST_ELEMENTS:
        raise TosaError("too many weights")
    # Narrow and sparse weights are encoded differently.
    weights = g.rng.normal(0, g.pick(0.5, 2, 20, 200), shape).clip(-127, 127).astype(np.int8)
    weights *= g.pick(1, 1, g.rng.random(shape) < 0.1, np.arange(shape[3]) % 4 < 2)
    wide = I32 if x.dtype is I8 else I48
    bias, zeros = g.const(g.noise([channels], wide), wide), (g.zero_point(x.dtype), g.const([0], I8))
    return g.narrowed(g.add(op, x, g.const(weights, I8), bias, *zeros, **window), g.pick(1, channels))


@_step(2)
def _pool(g):
    x, kernel, window = _window(g, g.value(*NARROW, rank=4), most_dilation=1)
    del window["dilation"]
    if g.rng.random() < 0.7 or max(kernel) > 8 or max(window["stride"]) > 3:
        return g.add(Op.MAX_POOL2D, x, kernel=kernel, **window)
    return g.add(Op.AVG_POOL2D, x, g.zero_point(x.dtype), g.zero_point(x.dtype), kernel=kernel, **window)


@_step(3)
def _reduce(g):
    op = g.pick(Op.REDUCE_SUM, Op.REDUCE_SUM, Op.REDUCE_MAX, Op.REDUCE_MIN, Op.ARGMAX, Op.REDUCE_ANY, Op.REDUCE_ALL)
    x = g.value(BOOL) if op in (Op.REDUCE_ANY, Op.REDUCE_ALL) else g.value(I8, I16, I32)
    x = g.rescale(x, g.pick(1.0, 1.0, 0.25), I32) if op is Op.REDUCE_SUM and x.dtype is not I32 else x
    return g.add(op, x, axis=g.pick(len(x.shape) - 1, g.between(0, len(x.shape) - 1)))


@_step(1.5)
def _matmul(g):
    x = g.value(*NARROW, rank=3)
    other = g.new_input((x.shape[0], x.shape[2], g.pick(1, 4, 9, 20)), x.dtype)
    other = g.pick(other, other, g.add(Op.TRANSPOSE, x, perms=(0, 2, 1)))
    return g.narrowed(g.add(Op.MATMUL, x, other, g.zero_point(x.dtype), g.zero_point(x.dtype)))


@_step(1)
def _resize(g):
    x, factor, mode = g.value(*NARROW, rank=4), g.pick(2, 4), g.pick(*ResizeMode)
    shapes = map(g.graph.shape, ([2 * factor, 2] * 2, [1 - factor] * 2, [factor - 1] * 2))
    if mode is ResizeMode.NEAREST:
        return g.add(Op.RESIZE, x, *shapes, mode=mode)
    sums = g.add(Op.RESIZE, x, *shapes, mode=mode, out=I32 if x.dtype is I8 else I48)
    return g.rescale(sums, 1 / (2 * factor) ** 2, x.dtype)


@_step(1)
def _index(g):
    x = g.value(I8, I16, I32, rank=3)
    batch, rows, depth = x.shape
    positions = np.stack([g.rng.permutation(rows) for _ in range(batch)])[:, : g.between(1, rows)]
    indices = g.pick(g.const(positions, I32), g.new_input(positions.shape, I32, positions))
    if g.rng.random() < 0.5:
        return g.add(Op.GATHER, x, indices)
    return g.add(Op.SCATTER, x, indices, g.new_input((*positions.shape, depth), x.dtype))
