"""The entries of top-k and sort, which give values and their positions."""

from collections.abc import Sequence

from torch import Tensor

from arm_passes.ir.call import Range
from arm_passes.ir.encoding import Role
from arm_passes.ir.nodes import aten, shape_of
from arm_passes.ir.operators import OnTensor
from arm_passes.ir.symbols import largest


def first_sorted(x: Tensor, count: int, axis: int, descending: bool) -> list[Tensor]:
    """Like `topk`, but equal values keep their order. A sort takes all of them."""
    return [each.narrow(axis, 0, count) for each in x.sort(stable=True, dim=axis, descending=descending)]


class Ranked(OnTensor, ops=[aten.topk.default, first_sorted]):
    """The first `count` values along an axis, once it is sorted."""

    count: int
    axis: int = -1
    descending: bool = True
    role, is_core = Role.AMPLIFIES, False

    def result_range(self, position: int, ranges: Sequence[Range]) -> Range:
        return (0, largest(shape_of(self.x)[self.axis]) - 1) if position else ranges[0]
