"""What an operator needs of an integer operand. An NPU reports no error, so the CPU checks what is not proven."""

from typing import NamedTuple

import torch
from torch.fx import Node

from arm_passes.ir.call import Call, Copies, Range
from arm_passes.ir.nodes import dtype_of, is_float
from arm_passes.ir.operators import Cast, Mover, Pad


class Requirement(NamedTuple):
    """Every element of `node` lies within `bounds`. Without bounds, none is zero."""

    node: Node
    bounds: Range | None

    def holds_for(self, proven: Range) -> bool:
        low, high = proven
        return not low <= 0 <= high if self.bounds is None else self.bounds[0] <= low and high <= self.bounds[1]

    def before(self) -> "Requirement | None":
        """The same of the node's operand, if the node has all of its values and no others."""
        call = Call.of(self.node)
        if isinstance(call, Cast) and not is_float(call.x) and dtype_of(call.x) != torch.bool:
            is_same = dtype_of(call.x).itemsize < dtype_of(self.node).itemsize
        else:
            is_same = isinstance(call, Mover) and call.copies is Copies.ALL and not isinstance(call, Pad)
        return Requirement(call.data[0], self.bounds) if is_same else None
