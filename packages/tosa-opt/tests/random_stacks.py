"""Seeded random stacks of layers as TOSA graphs, with the pads, slices, branches and reshapes that tiling meets."""

import math
import random
from typing import NamedTuple

import numpy as np

from tosa_spec import DType, Graph, Op, ResizeMode, Value

I8, I32 = DType.INT8, DType.INT32


class Case(NamedTuple):
    graph: Graph
    arrays: list[np.ndarray]


def random_stack(seed: int, length: int = 5) -> Case:
    stack = _Stack(seed)
    shape = (stack.pick(1, 1, 1, 2), stack.rng.randint(9, 37), stack.rng.randint(9, 24), stack.pick(1, 3, 4))
    x = stack.graph.input("x", shape, I8)
    layers = [stack.window] * 5 + [stack.padded_window] * 3 + [stack.folded_stem, stack.residual, stack.residual]
    layers += [stack.squeeze_excite, stack.branches, stack.resize, stack.pixel_shuffle, stack.attention, stack.rows]
    for _ in range(length):
        x = stack.pick(*layers)(x) if math.prod(x.shape) < 20_000 else stack.window(x)
    stack.graph.outputs = [stack.convolution(x, 2)]
    stack.graph.prune()
    for number, operator in enumerate(stack.graph.operators):
        operator.location, operator.outputs[0].name = f"node{number}", f"node{number}.{number}"
    return Case(stack.graph, [stack.noise(shape)])


class _Stack:
    def __init__(self, seed: int) -> None:
        self.graph, self.rng, self._numbers = Graph(), random.Random(seed), np.random.default_rng(seed)
        self.add, self.zero_point = self.graph.add, self.pick(-128, -128, 0, 5)

    def pick(self, *options):
        return self.rng.choice(options)

    def noise(self, shape, most=127):
        return self._numbers.integers(-most, most + 1, shape).astype(np.int8)

    def scalar(self, number, dtype=I8):
        return self.graph.const([number], dtype)

    def reshape(self, x, *shape):
        return self.add(Op.RESHAPE, x, self.graph.shape(np.empty(x.shape, bool).reshape(shape).shape))

    def slice(self, x, axis, start, stop):
        starts = [start * (side == axis) for side in range(len(x.shape))]
        sizes = [stop - start if side == axis else size for side, size in enumerate(x.shape)]
        return x if tuple(sizes) == x.shape else self.add(Op.SLICE, x, *map(self.graph.shape, (starts, sizes)))

    def rescale(self, x, shift, dtype=I8, channels=1):
        """Times about 2 ** -shift."""
        multipliers = self._numbers.integers(1 << 30, 3 << 29, channels) if dtype is I8 else [1 << 30]
        constants = self.graph.const(multipliers, I32), self.graph.const([30 + shift] * channels, I8)
        zeros = self.scalar(0, x.dtype), self.scalar(0, dtype)
        return self.add(Op.RESCALE, x, *constants, *zeros, out=dtype, per_channel=channels > 1)

    def convolution(self, x, channels=None, kernel=(1, 1), weights=None, **window):
        """Depthwise without a number of channels."""
        op, depth = Op.CONV2D if channels else Op.DEPTHWISE_CONV2D, x.shape[3]
        if weights is None:
            weights = self.noise((channels, *kernel, depth) if channels else (*kernel, depth, 1))
        offsets = self.zero_point * weights.sum((1, 2, 3) if channels else (0, 1, 3))  # keeps the results near zero
        bias = self.graph.const(offsets + self._numbers.integers(-999, 999, channels or depth), I32)
        constants = self.graph.const(weights), bias, self.scalar(self.zero_point), self.scalar(0)
        shift = 6 + math.ceil(math.log2(weights.size / (channels or depth)) / 2)
        return self.rescale(self.add(op, x, *constants, **window), shift, channels=channels or depth)

    def window(self, x: Value, is_padded: bool = False) -> Value:
        kind, kernel, stride, dilation, pad = self.pick("dense", "dense", "depthwise", "maximum"), [], [], [], []
        for axis in 1, 2:
            gap = 1 if kind == "maximum" else self.pick(1, 1, 1, 2, 3)
            size = min(self.pick(1, 2, 3, 3, 5), (x.shape[axis] - 1) // gap + 1)
            span, step = (size - 1) * gap + 1, self.pick(1, 1, 1, 2, 3) if x.shape[axis] > 8 else 1
            before, after = (self.rng.randrange(span) * (self.rng.random() < (0.2 if is_padded else 0.7)) for _ in "ab")
            unread = (x.shape[axis] + before + after - span) % step
            x = self.slice(x, axis, 0, x.shape[axis] - max(unread - after, 0))
            kernel, stride, dilation = [*kernel, size], [*stride, step], [*dilation, gap]
            pad += [before, max(after - unread, 0)]
        if kind == "maximum":
            return self.add(Op.MAX_POOL2D, x, kernel=kernel, stride=stride, pad=pad)
        channels = self.pick(3, 8, 16, 24, 40) if kind == "dense" else None
        return self.convolution(x, channels, kernel, stride=stride, dilation=dilation, pad=pad)

    def pad(self, x, amounts):
        fill = self.scalar(self.pick(*[self.zero_point] * 5, 7))
        return self.add(Op.PAD, x, self.graph.shape((0, 0, *amounts, 0, 0)), fill)

    def padded_window(self, x):
        x = self.pad(x, [self.pick(0, 1, 1, 2, 4) for _ in range(4)])
        axis = self.pick(1, 2, 3)
        x = self.slice(x, axis, self.pick(0, 0, 0, x.shape[axis] // 3), x.shape[axis])
        return self.window(x, is_padded=True)

    def folded_stem(self, x):
        """Neighbouring pixels become channels, as for a strided convolution over few of them."""
        merged, left, taps = self.pick(2, 2, 3), self.pick(0, 1, 2, 3), self.pick(1, 2, 3)
        x = self.slice(x, 2, 0, x.shape[2] - x.shape[2] % merged or x.shape[2])
        batch, _, width, depth = x.shape
        x = self.pad(x, (1, 0, left, -(width + left) % merged + merged * self.pick(0, 1)))
        x = self.reshape(x, batch, x.shape[1], -1, merged * depth)
        weights, before = self.noise((8, 2, min(taps, x.shape[2]), merged * depth)), self.pick(0, 0, 1)
        weights[:, :, -1, depth * self.rng.randint(1, merged) :] = 0
        return self.convolution(x, 8, weights=weights, pad=(0, 0, min(before, weights.shape[2] - 1), 0))

    def binary(self, op, a, b):
        shift = (self.scalar(0),) if op is Op.MUL else ()
        wide = self.add(op, self.rescale(a, 0, I32), self.rescale(b, 0, I32), *shift)
        return self.rescale(wide, 6 if shift else 1)

    def residual(self, x):
        gap = self.pick(1, 1, 2)
        y = self.convolution(self.convolution(x, 48), None, (3, 3), pad=[gap] * 4, dilation=(gap, gap))
        return self.binary(Op.ADD, *self.rng.sample([x, self.convolution(y, x.shape[3])], 2))

    def squeeze_excite(self, x):
        x = self.convolution(x, 32)
        if max(x.shape[1:3]) > 64:
            return x
        means = self.convolution(self.convolution(x, None, (1, x.shape[2])), None, (x.shape[1], 1))
        gains = self.add(Op.TABLE, self.convolution(means, 32), self.graph.const(self.noise(256)))
        return self.convolution(self.binary(Op.MUL, *self.rng.sample([x, gains], 2)), 4)

    def branches(self, x):
        axis, wide = self.pick(1, 2, 3, 3), self.convolution(x, 32)
        parts = [self.convolution(self.slice(wide, 3, i, i + 16), 4, (3, 1), pad=(1, 1, 0, 0)) for i in (0, 16)]
        return self.add(Op.CONCAT, *parts, axis=axis)

    def resize(self, x):
        factor, mode = self.pick(2, 2, 4), self.pick(ResizeMode.NEAREST, ResizeMode.BILINEAR)
        shapes = map(self.graph.shape, ([2 * factor, 2] * 2, [1 - factor] * 2, [factor - 1] * 2))
        y = self.add(
            Op.RESIZE, self.convolution(x, 3), *shapes, mode=mode, out=I8 if mode is ResizeMode.NEAREST else I32
        )
        return y if y.dtype is I8 else self.rescale(y, 2 + factor)

    def pixel_shuffle(self, x):
        batch, height, width, _ = x.shape
        phases = self.reshape(self.convolution(x, 12), batch * height, width, 2, 6)
        return self.reshape(self.add(Op.TRANSPOSE, phases, perms=(0, 2, 1, 3)), batch, 2 * height, 2 * width, 3)

    def rows(self, x):
        """Pointwise work in a shape that shares few edges with the image's, as the layout stage may choose."""
        batch, height, width, _ = x.shape
        y = self.reshape(self.convolution(x, 24), batch, width, height, 24)
        y = self.binary(Op.SUB, y, self.add(Op.REDUCE_MAX, y, axis=3))
        return self.convolution(self.reshape(y, batch, height, width, 24), 4)

    def attention(self, x):
        batch, height, width, _ = x.shape
        if height * width > 300:
            return self.window(x)
        q, k, v = (self.reshape(self.convolution(x, 8), batch, -1, 2, 4) for _ in "qkv")
        heads, zeros = [], (self.scalar(0), self.scalar(0))
        for head in range(2):
            queries, keys, values = (self.reshape(self.slice(y, 2, head, head + 1), batch, -1, 4) for y in (q, k, v))
            scores = self.rescale(
                self.add(Op.MATMUL, queries, self.add(Op.TRANSPOSE, keys, perms=(0, 2, 1)), *zeros), 7
            )
            scores = self.binary(Op.SUB, scores, self.add(Op.REDUCE_MAX, scores, axis=2))
            heads.append(self.rescale(self.add(Op.MATMUL, scores, values, *zeros), 11))
        return self.reshape(self.add(Op.CONCAT, *heads, axis=2), batch, height, width, 8)
