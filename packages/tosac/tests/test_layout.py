import math
import random
from collections import Counter

import numpy as np
import pytest

from tosa_spec import DType, Graph, Interpreter, Op, RoundingMode, format_graph, verify, write_graph
from tosac.backends.ethos_u import compile_for_ethos_u
from tosac.layout import assign_layouts
from tosac.options import Options
from tosac.targets import parse_target

I8, I16, I32 = DType.INT8, DType.INT16, DType.INT32
TARGETS = {None: "TOSA-1.0+INT+int16+cf", "u55": "ethos-u55-128", "u85": "ethos-u85-256"}


class Net:
    """Builds graphs as the lowering does: in logical order, with transposes around each NHWC operator."""

    def __init__(self, seed=0):
        self.graph = Graph()
        self.data = np.random.default_rng(seed)

    def add(self, op, *inputs, **attrs):
        name = f"v{len(self.graph.operators)}"
        return self.graph.add(op, *inputs, name=name, location=f"at {name}", **attrs)

    def input(self, *shape, dtype=I8):
        return self.graph.input(f"in{len(self.graph.inputs)}", shape, dtype)

    def random(self, shape, dtype=I8):
        return self.data.integers(*(I16 if dtype is I32 else dtype).bounds, shape, dtype.numpy, endpoint=True)

    def zero(self, dtype):
        return self.graph.const([0], dtype)

    def reshape(self, x, *shape):
        return self.add(Op.RESHAPE, x, self.graph.shape(shape))

    def permute(self, x, *perms):
        return self.add(Op.TRANSPOSE, x, perms=perms)

    def rescale(self, x, dtype, shift, channels=1):
        bits, kind = (15, I16) if x.dtype is DType.INT48 else (31, I32)
        multipliers = self.graph.const(self.data.integers(1 << bits - 1, 1 << bits, channels), kind)
        shifts = self.graph.const([bits + shift] * channels, I8)
        attrs = {"scale32": bits == 31, "rounding_mode": RoundingMode.SINGLE_ROUND, "per_channel": channels > 1}
        return self.add(Op.RESCALE, x, multipliers, shifts, self.zero(x.dtype), self.zero(dtype), out=dtype, **attrs)

    def conv_nhwc(self, x, channels, kernel):
        weights = self.graph.const(self.random((channels, kernel, kernel, x.shape[3])))
        bias = self.graph.const([0] * channels, I32 if x.dtype is I8 else DType.INT48)
        attrs = {"pad": (kernel // 2,) * 4, "stride": (1, 1), "dilation": (1, 1)}
        sums = self.add(Op.CONV2D, x, weights, bias, self.zero(x.dtype), self.zero(I8), **attrs)
        return self.rescale(sums, x.dtype, 7 + kernel, channels)

    def conv(self, x, channels, kernel=3):
        return self.permute(self.conv_nhwc(self.permute(x, 0, 2, 3, 1), channels, kernel), 0, 3, 1, 2)

    def linear(self, x, channels):
        image = self.reshape(x, 1, 1, math.prod(x.shape[:-1]), x.shape[-1])
        return self.reshape(self.conv_nhwc(image, channels, 1), *x.shape[:-1], channels)

    def binary(self, op, x, y):
        wide = [self.rescale(value, I32, 0) for value in (x, y)]
        result = self.add(op, *wide, *([self.zero(I8)] if op is Op.MUL else []))
        return self.rescale(result, x.dtype, x.dtype.bits - 2 if op is Op.MUL else 0)

    def matmul(self, x, y):
        zero_points = [self.graph.const([point if x.dtype is I8 else 0], x.dtype) for point in (3, -5)]
        return self.rescale(self.add(Op.MATMUL, x, y, *zero_points), x.dtype, x.dtype.bits)

    def mean(self, x, axis):
        return self.rescale(self.add(Op.REDUCE_SUM, self.rescale(x, I32, 0), axis=axis), x.dtype, 2)

    def relu(self, x):
        return self.add(Op.CLAMP, x, min_val=-20, max_val=x.dtype.bounds[1])

    def attention(self, x, heads):
        batch, tokens, width = x.shape

        def split(*perms):
            parts = self.permute(self.reshape(self.linear(x, width), batch, tokens, heads, width // heads), *perms)
            return self.reshape(parts, batch * heads, *parts.shape[2:])

        mixed = self.matmul(self.relu(self.matmul(split(0, 2, 1, 3), split(0, 2, 3, 1))), split(0, 2, 1, 3))
        merged = self.permute(self.reshape(mixed, batch, heads, tokens, width // heads), 0, 2, 1, 3)
        return self.linear(self.reshape(merged, *x.shape), width)

    def laid_out(self, npu, *outputs):
        """The stage's result, once it has been shown to be legal and to give the same bits."""
        old = self.graph
        old.outputs = list(outputs)
        before = format_graph(old)
        new = assign_layouts(old, npu)
        assert format_graph(old) == before
        assert [(v.name, v.type) for v in new.inputs + new.outputs] == [
            (v.name, v.type) for v in old.inputs + old.outputs
        ]
        spec = parse_target(TARGETS[npu]).spec
        refused = {
            violation.operator.location for violation in verify(old, spec) if violation.operator.op is not Op.TRANSPOSE
        }
        assert not [violation for violation in verify(new, spec) if violation.operator.location not in refused]
        assert {operator.location for operator in new.operators} <= {operator.location for operator in old.operators}
        arrays = [self.random(value.shape, value.dtype) for value in old.inputs]
        for expected, found in zip(Interpreter(old).run(arrays), Interpreter(new).run(arrays), strict=True):
            assert np.array_equal(expected, found), format_graph(old)
        return new


def count(graph, op):
    return Counter(operator.op for operator in graph.operators)[op]


def estimate(graph, npu):
    return compile_for_ethos_u(write_graph(graph), parse_target(TARGETS[npu]), Options())[1]


def factors(rng, size, rank):
    shape = []
    for _ in range(rank - 1):
        shape.append(rng.choice([extent for extent in range(1, size + 1) if size % extent == 0][:5]))
        size //= shape[-1]
    return rng.sample([*shape, size], rank)


def grow(net, rng, x, values):
    """One more random step from `x`."""
    rank, size, graph = len(x.shape), math.prod(x.shape), net.graph
    axis, kind = rng.randrange(rank), rng.choice("ttttrrrbbbbcclmMuUsjpeRxa" if size < 3000 else "trsx")
    match kind:
        case "t":
            return net.permute(x, *rng.sample(range(rank), rank))
        case "r":
            return net.reshape(x, *factors(rng, size, rng.randint(1, 6)))
        case "b":
            shape = [rng.choice((1, extent)) for extent in x.shape] if rng.random() < 0.5 else x.shape
            fitting = [value for value in values if math.prod(value.shape) == math.prod(shape)]
            other = rng.choice([graph.const(net.random(shape, x.dtype)), *fitting * 2])
            return net.binary(rng.choice((Op.ADD, Op.SUB, Op.MUL)), *rng.sample([x, net.reshape(other, *shape)], 2))
        case "c":
            image = x if rank == 4 else net.reshape(x, 1, *factors(rng, size, 3))
            return net.conv(image, rng.choice((2, 3, 4)), rng.choice((1, 3)))
        case "l":
            return net.linear(x, rng.choice((2, 6)))
        case "m" | "M":
            left = x if rank == 3 else net.reshape(x, *factors(rng, size, 3))
            if kind == "m" and left.shape[1] < 50:
                return net.matmul(left, net.permute(net.relu(left), 0, 2, 1))
            return net.matmul(left, graph.const(net.random((left.shape[0], left.shape[2], 3), x.dtype)))
        case "u":
            return net.relu(x)
        case "U":
            return net.rescale(x, x.dtype, 0, x.shape[-1])
        case "s":
            starts = [rng.randrange(extent) if rng.random() < 0.4 else 0 for extent in x.shape]
            sizes = [extent - start for extent, start in zip(x.shape, starts, strict=True)]
            return net.add(Op.SLICE, x, graph.shape(starts), graph.shape(sizes))
        case "j":
            rest = x.shape[:axis] + x.shape[axis + 1 :]
            others = [v for v in values if len(v.shape) == rank and v.shape[:axis] + v.shape[axis + 1 :] == rest]
            return net.add(Op.CONCAT, rng.choice(others), x, axis=axis)
        case "p":
            padding = [rng.choice((0, 0, 0, 0, 1, 2)) for _ in range(2 * rank)]
            return net.add(Op.PAD, x, graph.shape(padding), graph.const([7], x.dtype))
        case "e":
            return net.add(Op.TILE, x, graph.shape(1 + (i == axis) for i in range(rank)))
        case "R":
            return net.add(Op.REVERSE, x, axis=axis)
        case "x":
            return net.add(Op.REDUCE_MAX, x, axis=axis)
    return net.mean(x, axis)


def random_net(seed):
    rng, net = random.Random(seed), Net(seed)
    dtype = rng.choice((I8, I8, I16))
    values = [net.input(*rng.choices((1, 2, 3, 4, 6), k=rng.randint(1, 5)), dtype=dtype)]
    for _ in range(rng.randint(1, 14)):
        values.append(grow(net, rng, rng.choice(values[-2:] + values[-1:] * 2), values))
    return net, [values[-1], *rng.choices(values[1:], k=rng.choice((0, 0, 1, 2)))]


@pytest.mark.parametrize("npu", TARGETS)
def test_random_graphs_keep_their_bits(npu):
    before = after = 0
    for seed in range(100):
        net, outputs = random_net(seed)
        new = net.laid_out(npu, *outputs)
        assert format_graph(new) == format_graph(assign_layouts(net.graph, npu))
        net.graph.prune()
        before, after = before + count(net.graph, Op.TRANSPOSE), after + count(new, Op.TRANSPOSE)
    assert npu or after < 0.6 * before
