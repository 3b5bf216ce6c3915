"""A factor that a device turns into weights is read twice as fast without a zero point, which weights lack."""

from collections.abc import Iterable, Iterator

from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import constant_of, is_float, size_of
from arm_passes.ir.operators import Matmul

_MOST_COARSENING = 1.06  # half a decibel more noise in this one value


def likely_weights(nodes: Iterable[Node]) -> Iterator[Node]:
    """The smaller factor of each product of two activations."""
    for node in nodes:
        if (matmul := Matmul.match(node)) and is_float(node):
            left, right = matmul.data
            if constant_of(smaller := min(right, left, key=size_of)) is None:
                yield smaller


def centred(encoding: Encoding) -> Encoding:
    """The encoding of the same range from -127 to 127, if that is nearly as fine."""
    reach = max(-encoding.low, encoding.high)
    without_zero_point = Encoding.covering(-reach * 128 / 127, reach, 8)
    return without_zero_point if without_zero_point.scale <= _MOST_COARSENING * encoding.scale else encoding
