"""Which calls may compute in 64 bits, on a device that has TOSA's int64 extension."""

from collections.abc import Collection, Mapping

import torch
from torch.fx import Node

from arm_passes.ir.call import Range
from arm_passes.ir.nodes import aten, is_float, is_tensor, target_of
from arm_passes.lowering.integer_ranges import fits_int32, is_unbounded
from arm_passes.lowering.operands import Refused

_OF_ANY_WIDTH = {
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor_mode, aten.remainder.Tensor),
    *(aten.maximum.default, aten.minimum.default, aten.sum.dim_IntList, aten.amax.default, aten.amin.default),
    *(aten.eq.Tensor, aten.ne.Tensor, aten.gt.Tensor, aten.lt.Tensor, aten.ge.Tensor, aten.le.Tensor, aten.where.self),
    *(aten.bitwise_and.Tensor, aten.bitwise_or.Tensor, aten.bitwise_xor.Tensor, aten.bitwise_not.default),
    *(aten.bitwise_left_shift.Tensor, aten.bitwise_right_shift.Tensor, aten._to_copy.default),
    *(aten.reshape.default, aten.permute.default, aten.expand.default, aten.flip.default, aten.slice.Tensor),
    aten.cat.default,
}
"""The built-in rules that compute in whatever width their operands have."""


def needs_64_bits(node: Node, is_builtin: bool, narrowed: Collection[Node], ranges: Mapping[Node, Range]) -> bool:
    """Whether the call reads or makes an int64 that is not narrowed. Raises Refused if its rule cannot do that."""
    values = (node, *node.all_input_nodes)
    if not any(is_tensor(value, torch.int64) and value not in narrowed for value in values):
        return False
    if target_of(node) not in _OF_ANY_WIDTH or not is_builtin or any(map(is_float, values)):
        raise Refused("it has no rule in 64 bits, and the values are not proven to fit in int32")
    if node in narrowed and not fits_int32(ranges[node]):
        raise Refused("it makes an index from int64 values, which could wrap around in int32")
    if target_of(node) is aten.sum.dim_IntList and is_unbounded(node, ranges[node]):
        raise Refused("the sum could overflow int64, where PyTorch wraps around and TOSA has no result")
    return True
