"""Which rows and columns of its input a convolution or a pool reads."""

from dataclasses import dataclass

from tosa_opt.queries import is_multiplied
from tosa_spec import Op, Operator, Value

__all__ = ["PADDED", "dilation_of", "is_split"]

PADDED = (Op.CONV2D, Op.DEPTHWISE_CONV2D, Op.MAX_POOL2D)
"""The windows whose own padding is the same as a PAD before them."""
WINDOWS = (*PADDED, Op.AVG_POOL2D)
SIDES = (1, 2)
"""The axes of an NHWC image along which a window slides."""


@dataclass(frozen=True)
class Slide:
    """A window's movement along one side. `span` is the kernel's extent with its dilation."""

    stride: int
    span: int
    before: int
    after: int

    @staticmethod
    def of(window: Operator, axis: int) -> "Slide":
        side = axis - 1
        span = (kernel_of(window)[side] - 1) * dilation_of(window)[side] + 1
        before, after = window.integers("pad")[2 * side : 2 * side + 2]
        return Slide(window.integers("stride")[side], span, before, after)

    def covered(self, outputs: range) -> range:
        """The positions under those outputs' windows. Those outside the input are padding."""
        return range(outputs.start * self.stride - self.before, outputs[-1] * self.stride - self.before + self.span)


def kernel_of(window: Operator) -> tuple[int, ...]:
    if "kernel" in window.attrs:
        return window.integers("kernel")
    weights = window.inputs[1].shape
    return weights[:2] if window.op is Op.DEPTHWISE_CONV2D else weights[1:3]


def dilation_of(window: Operator) -> tuple[int, ...]:
    return window.integers("dilation") if "dilation" in window.attrs else (1, 1)


def is_split(window: Operator, longest_stride: int, widest_dilation: int) -> bool:
    """Whether a device with those limits runs it as several operations, each with its own offsets and padding."""
    is_beyond = max(window.integers("stride")) > longest_stride or max(dilation_of(window)) > widest_dilation
    return window.inputs[0].shape[0] > 1 or is_beyond or is_multiplied(window) or window.op is Op.AVG_POOL2D


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def margins(inner: range, outer: range) -> tuple[int, int]:
    return inner.start - outer.start, outer.stop - inner.stop


def integers_of(constant: Value) -> list[int]:
    assert constant.data is not None
    return [int(number) for number in constant.data.flat]


def unsliced(value: Value) -> tuple[Value, list[range]]:
    """The value before any slices, and the part of each of its axes that they keep."""
    starts, source = [0] * len(value.shape), value
    while source.producer is not None and source.producer.op is Op.SLICE:
        starts = [start + more for start, more in zip(starts, integers_of(source.producer.inputs[1]), strict=True)]
        source = source.producer.inputs[0]
    return source, [range(start, start + size) for start, size in zip(starts, value.shape, strict=True)]
