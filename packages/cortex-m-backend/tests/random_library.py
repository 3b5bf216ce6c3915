"""Seeded random uses of tosa-spec's library operators."""

import numpy as np
from random_networks import I8, I16, I32, Network

from tosa_spec import DType, NonMaxSuppression, Op, RealFft, TensorType, TopK

F32 = DType.FP32


class Library(Network):
    def given(self, array):
        self.arrays.append(array)
        return self.graph.input(f"x{len(self.arrays)}", array.shape, DType.of(array.dtype))

    def call(self, operator, inputs, *results):
        types = [TensorType(*each) for each in results]
        self.graph.outputs += self.graph.add_multi(Op.CUSTOM, *inputs, out=types, **operator.attrs)

    def top_k(self, dtype):
        shape = self.rng.randint(1, 3), self.pick(1, 2, 7, 100)
        few = [-np.inf, -0.0, 0.0, 1.5, np.inf, np.nan] if dtype is F32 else self.noise(self.pick(3, 200), dtype)
        x = self.given(self.numbers.choice(few, shape).astype(dtype.numpy))
        count = self.pick(shape[1], self.rng.randint(1, shape[1]))
        self.call(TopK(self.pick(False, True)), [x], ((shape[0], count), I32))

    def suppression(self, dtype):
        length, unit = self.pick(1, 30, 90), 1 if dtype is F32 else self.pick(1, 650)
        corners = self.numbers.integers(-50, 10, (length, 2))
        boxes = np.hstack([corners, corners + self.numbers.integers(0, 41, (length, 2)) - 3 * (corners > -40)]) * unit
        operands = [self.given(each.astype(dtype.numpy)) for each in (boxes, self.numbers.integers(-4, 9, length))]
        iou = self.pick(0, 0.125, 0.5) * (1 if dtype is F32 else NonMaxSuppression.IOU_ONE)
        operands.append(self.const([self.pick(-9, 0, 8), iou], F32 if dtype is F32 else I32))
        if self.pick(False, True):
            operands.append(self.given(self.numbers.integers(0, 3, length).astype(np.int32)))
        self.call(NonMaxSuppression(), operands, ((self.pick(2, 6, 100),), I32))

    def fft(self, dtype, size, rows, frames):
        hop, window = self.rng.randint(1, size), self.numbers.uniform(-0.2, 1, size)
        x = self.noise((rows, size + hop * frames - self.rng.randint(1, hop)), I16)
        if dtype is F32:
            fft, x, factors = RealFft(hop), x.astype(np.float32) / 2**15, F32
        else:
            (fft, window, _), factors = RealFft.in_fixed_point(window, hop, self.pick(0.3, 2) / size**0.5), I32
        constants = self.const(window, factors), self.const(RealFft.twiddles(size, factors), factors)
        self.call(fft, [self.given(x), *constants], ((2, rows, frames, size // 2 + 1), dtype))


def random_library(seed):
    """A graph with each operator in integers and in floats, and its inputs."""
    net = Library(seed)
    for dtype in I16, F32:
        net.top_k(net.pick(I8, I16, I32) if dtype is I16 else dtype)
        net.suppression(dtype)
        net.fft(dtype, net.pick(4, 12, 64, 80, 112, 256, 360), net.pick(1, 2), net.pick(1, 3, 5))
    return net.graph, net.arrays
