"""What the layout stage asks of a back end. Without one, it counts the bytes that transposes move."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from math import inf
from typing import Protocol

from evt_layout import Frame
from tosa_opt.layout.operators import MAX_RANK, Shape
from tosa_spec import Device, Op


class LayoutCosts(Hashable, Protocol):
    """The cycles of the operators that depend on layout, on a device whose transposes have three axes.

    They only have to rank alternatives. Results are cached by this object's hash.
    """

    @property
    def device(self) -> Device: ...

    def transpose(self, shape: Shape, perms: Shape, itemsize: int) -> float:
        """One TRANSPOSE of rank 3, or infinity for a variant that is never the best."""

    def longest_axes(self, perms: Shape, itemsize: int) -> Shape:
        """The longest axes that such a TRANSPOSE takes."""

    def shuffle(self, pixels: int, rows: int, depth: int, itemsize: int) -> float:
        """A convolution that reorders `rows` by `depth` elements into each of `pixels` results."""

    def matmul(self, batch: int, rows: int, columns: int, depth: int, zero_point: int) -> float:
        """The part of a MATMUL's cost that depends on which operand comes first. The zero point is the second's."""

    def frame(self, op: Op, proposed: Frame) -> Frame | None:
        """The frame as the device needs or prefers it, with the same order of elements; None if it cannot run."""

    def operator(self, op: Op, frame: Frame, itemsize: int) -> float:
        """An operator that works in any layout, in a frame that `frame` gave."""


def target_frame(costs: LayoutCosts | None, op: Op, proposed: Frame) -> Frame | None:
    frame = costs.frame(op, proposed) if costs else proposed
    return frame if frame and len(frame.shapes[0]) <= MAX_RANK else None


@lru_cache(maxsize=256)
def operator_cost(costs: LayoutCosts | None, op: Op, itemsize: int) -> Callable[[Frame], float]:
    """What an operator that works in any layout costs in each."""

    @lru_cache(maxsize=1024)
    def cost(proposed: Frame) -> float:
        if (frame := target_frame(costs, op, proposed)) is None:
            return inf
        return costs.operator(op, frame, itemsize) if costs else 0

    return cost


def round_up(extent: int, unit: int) -> int:
    return -(-extent // unit) * unit
