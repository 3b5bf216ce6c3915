"""Seeded random quantized networks, and the check that their C is right and stays in its buffers."""

import math
import random
from functools import partial

import numpy as np

from cortex_m_backend import CortexMBackend, HostRunner, Style, emulate, generate
from tosa_spec import DType, Graph, Interpreter, Op, ResizeMode, RoundingMode

I4, I8, I16, I32, I48 = DType.INT4, DType.INT8, DType.INT16, DType.INT32, DType.INT48
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *STRICT)
UNWRITTEN, GUARD = 0xA5, 32


class Network:
    """Grows a graph whose activations are int8, or for one seed in four int16. Scales keep them from saturating."""

    def __init__(self, seed):
        self.graph, self.rng, self.numbers = Graph(), random.Random(seed), np.random.default_rng(seed)
        self.add, self.dtype, self.arrays = self.graph.add, self.pick(I8, I8, I8, I16), []

    def pick(self, *options):
        return self.rng.choice(options)

    def noise(self, shape, dtype):
        return self.numbers.integers(*dtype.bounds, shape, endpoint=True).astype(dtype.numpy)

    def input(self, shape):
        self.arrays.append(self.noise(shape, self.dtype))
        return self.graph.input(f"x{len(self.arrays)}", shape, self.dtype)

    def const(self, numbers, dtype):
        return self.graph.const(np.atleast_1d(numbers), dtype)

    def zero(self, dtype):
        return self.const(self.pick(-128, 0, self.rng.randint(-128, 127)) if dtype is I8 else 0, dtype)

    def now(self, x):
        return Interpreter(Graph(self.graph.inputs, [x], self.graph.operators)).run(self.arrays)[0]

    def reshape(self, x, *shape):
        return self.add(Op.RESHAPE, x, self.graph.shape(np.empty(x.shape, bool).reshape(shape).shape))

    def slice(self, x, axis, start, stop):
        starts = [start * (side == axis) for side in range(len(x.shape))]
        sizes = [stop - start if side == axis else size for side, size in enumerate(x.shape)]
        return x if tuple(sizes) == x.shape else self.add(Op.SLICE, x, *map(self.graph.shape, (starts, sizes)))

    def rescale(self, x, scales, dtype):
        scale32 = x.dtype is not I48
        bits, (fractions, exponents) = 31 if scale32 else 15, np.frexp(np.atleast_1d(scales))
        multipliers = self.const((fractions * 2**bits).astype(np.int64), I32 if scale32 else I16)
        rounding = self.pick(*[RoundingMode.SINGLE_ROUND] * 3, *[RoundingMode.DOUBLE_ROUND] * scale32)
        constants = multipliers, self.const((bits - exponents).clip(2, 62), I8), self.zero(x.dtype), self.zero(dtype)
        attributes = {"scale32": scale32, "per_channel": len(fractions) > 1, "rounding_mode": rounding}
        return self.add(Op.RESCALE, x, *constants, out=dtype, **attributes)

    def narrow(self, x):
        """Some channels get a scale so small that they are constant."""
        spread = np.sqrt(np.mean(self.now(x).astype(float) ** 2)) + 1
        scales = self.dtype.bounds[1] / spread * self.numbers.uniform(0.2, 0.8, self.pick(1, x.shape[-1], x.shape[-1]))
        if len(scales) > 1 and self.rng.random() < 0.3:
            scales[self.numbers.random(len(scales)) < 0.4] *= 2**-20
        y = self.rescale(x, scales, self.dtype)
        if self.rng.random() < 0.3:
            y = self.add(Op.CLAMP, y, min_val=self.pick(-128, -90, 0), max_val=self.dtype.bounds[1] - self.pick(0, 30))
        return self.table(y) if self.rng.random() < 0.15 else y

    def table(self, x):
        if self.dtype is I8:
            return self.add(Op.TABLE, x, self.graph.const(self.noise(256, I8)))
        return self.rescale(self.add(Op.TABLE, x, self.graph.const(self.noise(513, I16) // 2)), 2**-6, I16)

    def weights(self, shape):
        """Weights and their zero point. Some have filters and inputs that are all zero, and some are all extreme."""
        dtype = self.pick(I8, I8, I8, I4 if self.dtype is I8 else I8)
        weights = self.noise(shape, dtype)
        if self.rng.random() < 0.1:
            weights = self.numbers.choice(dtype.bounds, shape)
        if self.rng.random() < 0.6:  # as quantizers make them
            weights = weights.clip(-127)
        if self.rng.random() < 0.3:
            weights[self.numbers.random(shape[0]) < 0.3] = 0
            weights[..., self.numbers.random(shape[-1]) < 0.4] = 0
        return self.graph.const(weights, dtype), self.const(self.pick(*[0] * 9, 77) * (dtype is I8), dtype)

    def convolve(self, op, x, shape, channels, **window):
        (weights, zero), wide = self.weights(shape), I32 if self.dtype is I8 else I48
        bias = self.const(self.numbers.integers(-9999, 9999, self.pick(1, channels, channels)), wide)
        return self.narrow(self.add(op, x, weights, bias, self.zero(self.dtype), zero, acc_type=wide, **window))

    def window(self, x, is_pool=False):
        kernel, window = [], {"stride": [], "dilation": [], "pad": []}
        for axis in 1, 2:
            size, gap, step = (
                self.pick(1, 2, 3, 3, 3, 5, 8),
                1 if is_pool else self.pick(1, 1, 1, 2),
                self.pick(1, 1, 2, 3),
            )
            span = (size - 1) * gap + 1
            before, after = (self.pick(0, span // 2, self.rng.randrange(span)) for _ in "ab")
            if x.shape[axis] + before + after < span:
                before, after = span // 2, span // 2
            unread = (x.shape[axis] + before + after - span) % step
            step, unread = (1, 0) if unread - after >= x.shape[axis] else (step, unread)
            x = self.slice(x, axis, 0, x.shape[axis] - max(unread - after, 0))
            kernel.append(size)
            for name, numbers in ("stride", [step]), ("dilation", [gap]), ("pad", [before, max(after - unread, 0)]):
                window[name] += numbers
        return x, kernel, window

    def channels(self):
        return self.pick(1, 2, 3, 4, 7, 8, 12, 16, 21, 32, 70, 144)

    def dense(self, x):
        (x, kernel, window), channels = self.window(x), self.channels()
        return self.convolve(Op.CONV2D, x, (channels, *kernel, x.shape[3]), channels, **window)

    def pointwise(self, x, channels=None):
        channels = channels or self.channels()
        return self.convolve(Op.CONV2D, x, (channels, 1, 1, x.shape[3]), channels)

    def depthwise(self, x):
        (x, kernel, window), multiplier = self.window(x), self.pick(1, 1, 1, 1, 3) if x.shape[3] < 30 else 1
        return self.convolve(
            Op.DEPTHWISE_CONV2D, x, (*kernel, x.shape[3], multiplier), x.shape[3] * multiplier, **window
        )

    def separable(self, x, channels=None):
        x = self.pointwise(x)
        y = self.convolve(Op.DEPTHWISE_CONV2D, x, (3, 3, x.shape[3], 1), x.shape[3], pad=(1, 1, 1, 1))
        return self.pointwise(y, channels)

    def transposed(self, x):
        channels, kernel = self.pick(2, 5, 18), self.pick((2, 2), (3, 3), (1, 4))
        return self.convolve(
            Op.TRANSPOSE_CONV2D, x, (channels, *kernel, x.shape[3]), channels, stride=(1, 2), out_pad=(0, 1, 0, 0)
        )

    def linear(self, x):
        return self.pointwise(self.reshape(x, x.shape[0], 1, 1, -1))

    def pool(self, x):
        x, kernel, window = self.window(x, is_pool=True)
        del window["dilation"]
        if self.rng.random() < 0.5:
            return self.add(Op.MAX_POOL2D, x, kernel=kernel, **window)
        return self.add(Op.AVG_POOL2D, x, self.zero(x.dtype), self.zero(x.dtype), kernel=kernel, acc_type=I32, **window)

    def binary(self, op, *operands):
        most = 1 if op is Op.MUL else 2 ** (26 - self.dtype.bits)
        wide = [self.rescale(x, self.pick(most, most * self.rng.uniform(0.3, 1)), I32) for x in operands]
        shift = [self.const(self.pick(0, 3), I8)] if op is Op.MUL else []
        return self.narrow(self.add(op, *self.rng.sample(wide, 2), *shift))

    def residual(self, x):
        other = self.pick(lambda: x, lambda: self.pointwise(x, x.shape[3]), lambda: self.input(x.shape))()
        y = self.pick(self.pointwise, self.separable)(x, x.shape[3])
        return self.binary(self.pick(Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM), other, y)

    def gate(self, x):
        total, op = self.rescale(x, 1, I32), self.pick(Op.REDUCE_SUM, Op.REDUCE_SUM, Op.REDUCE_MAX, Op.REDUCE_MIN)
        for axis in self.pick((2, 1), (1, 2), (3,), (1, 3)):
            total = self.add(op, total, axis=axis)
        return self.binary(Op.MUL, x, self.narrow(total))

    def product(self, x):
        rows, wide = self.reshape(x, x.shape[0], -1, x.shape[3]), I32 if self.dtype is I8 else I48
        shape = x.shape[0], x.shape[3], self.channels()
        other = self.input(shape) if self.rng.random() < 0.5 else self.graph.const(self.noise(shape, self.dtype))
        y = self.add(Op.MATMUL, rows, other, self.zero(self.dtype), self.zero(self.dtype), out=wide)
        shape = *x.shape[:3], -1
        return self.narrow(self.reshape(y, *shape)) if wide is I32 else self.reshape(self.narrow(y), *shape)

    def branches(self, x):
        parts = self.rng.sample([x, self.pointwise(x, x.shape[3]), self.table(x)], self.pick(2, 3))
        return self.add(Op.CONCAT, *parts, axis=self.pick(1, 1, 2, 3))

    def move(self, x):
        axis, fill = self.pick(1, 2, 3), self.zero(x.dtype)
        return self.pick(
            lambda: self.add(Op.TRANSPOSE, x, perms=[0, *self.rng.sample([1, 2, 3], 3)]),
            lambda: self.add(Op.REVERSE, x, axis=axis),
            lambda: self.slice(x, axis, x.shape[axis] // 3, x.shape[axis]),
            lambda: self.add(Op.PAD, x, self.graph.shape([0, 0, *(self.pick(0, 1, 2) for _ in range(6))]), fill),
            lambda: self.add(Op.TILE, x, self.graph.shape([1, 1, 2, self.pick(1, 2)])),
            lambda: self.narrow(self.rescale(self.reshape(x, x.shape[0], x.shape[3], x.shape[1], -1), 3.3, I32)),
        )()

    def tangle(self, x, steps=10):
        """Parts that are joined, cut, viewed and read again in any order, as in an unrolled recurrence."""
        values = [x]

        def like(y, axis):
            kin = [v for v in values if all(v.shape[i] == y.shape[i] for i in range(4) if i != axis)]
            return self.pick(self.rng.choice(kin), self.add(Op.CLAMP, y, min_val=self.pick(-9, 0), max_val=99))

        for _ in range(steps):
            y, axis = self.rng.choice(values[-self.pick(1, 3, 9) :]), self.pick(1, 1, 1, 2, 3)
            start, is_large = self.rng.randrange(y.shape[axis]), math.prod(y.shape) > 600
            choice = "cut" if is_large else self.pick(*["join"] * 4, "cut", "cut", "view", "move", "add", "layer")
            if choice == "join":
                parts = [y, *(like(y, axis) for _ in range(self.pick(1, 1, 2)))]
                y = self.add(Op.CONCAT, *self.rng.sample(parts, len(parts)), axis=axis)
            elif choice == "cut":
                y = self.slice(y, axis, start, self.rng.randint(start + 1, y.shape[axis]))
            elif choice == "view":
                y = self.pick(lambda y: self.reshape(y, 1, -1, 1, y.shape[3]), partial(self.add, Op.IDENTITY))(y)
            elif choice == "add":
                y = self.binary(Op.ADD, y, like(y, None))
            else:
                y = self.move(y) if choice == "move" else self.pointwise(y, self.pick(y.shape[3], 4))
            values.append(y)
        self.graph.outputs += [v for v in values[1:-1] if self.rng.random() < 0.15]
        return values[-1]

    def resize(self, x):
        mode = self.pick(*ResizeMode)
        dtype = x.dtype if mode is ResizeMode.NEAREST else I32 if x.dtype is I8 else I48
        y = self.add(Op.RESIZE, x, *map(self.graph.shape, ([4, 2] * 2, [-1] * 2, [1] * 2)), mode=mode, out=dtype)
        return y if dtype is x.dtype else self.narrow(y)


def random_network(seed, length=4):
    """A graph and its inputs."""
    net = Network(seed)
    x = net.input((net.pick(1, 1, 1, 2), net.rng.randint(1, 12), net.rng.randint(1, 20), net.pick(1, 3, 4, 8, 16, 20)))
    layers = [net.dense, net.depthwise] * 3 + [net.pointwise, net.separable, net.residual, net.pool, net.move] * 2
    layers += [net.linear, net.gate, net.product, net.branches, net.resize, net.transposed, net.tangle, net.tangle]
    for _ in range(length):
        x = net.pick(*layers)(x) if math.prod(x.shape) < 6000 and math.prod(x.shape[:3]) < 600 else net.pool(x)
        net.graph.outputs += [x] * (net.rng.random() < 0.2)
    net.graph.outputs.append(x)
    net.graph.prune()
    return net.graph, net.arrays


def random_tangles(seed, count=6):
    """A graph of several small tangles side by side, and its inputs."""
    net = Network(seed)
    for _ in range(count):
        last = net.tangle(net.input((net.pick(1, 1, 2), net.pick(1, 2, 3), net.pick(1, 3), net.pick(1, 3, 4))), 14)
        net.graph.outputs.append(last)
    net.graph.prune()
    return net.graph, net.arrays


def on_host(program, arrays):
    return HostRunner(program, SANITIZED).scratch_after(arrays)


def in_qemu(compiler, optimization="-Os"):
    return lambda program, arrays: emulate(program, arrays, compiler, (optimization, *STRICT)).scratch


def check(graph, arrays, core, scratch_after, style, functions=None):
    backend = CortexMBackend(core)
    program, estimate = generate(backend.optimize(graph), backend.core, style, functions)
    scratch = np.frombuffer(scratch_after(program, arrays), np.uint8)
    for port, wanted in zip(program.outputs, Interpreter(graph).run(arrays), strict=True):
        got = scratch[port.offset : port.offset + port.size].view(port.dtype).reshape(port.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 2e-3, 2e-3)
        else:
            np.testing.assert_array_equal(got, wanted)
    if style.guard:
        is_guard = np.ones(len(scratch), bool)
        for use in estimate.tensors:
            is_guard[use.offset : use.offset + use.size] = False
        assert is_guard.sum() >= style.guard * len(estimate.tensors)
        assert (scratch[is_guard] == UNWRITTEN).all(), "a guard was overwritten"


def style_of(seed, guard=0):
    return Style(shares_code=seed % 5 >= 3, least_code=seed % 5 == 4, least_workspace=seed % 3 == 2, guard=guard)
