"""The operators of a canonical program. Any other operator in it could not be reduced, and is left for the host."""

import operator

from arm_passes.canonical.operators.broadcasting import COMPARISONS
from arm_passes.canonical.operators.functions import UNARY_FUNCTIONS
from arm_passes.ir.nodes import COND, WHILE_LOOP, Operator, aten

CORE_OPERATORS: frozenset[Operator] = UNARY_FUNCTIONS.union(
    [aten.convolution.default, aten.linear.default, aten.bmm.default],
    [aten.avg_pool2d.default, aten.max_pool2d.default],
    [aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default],
    [aten.layer_norm.default, aten.rms_norm.default, aten._softmax.default],
    [aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.pow.Tensor_Tensor],
    [aten.div.Tensor_mode, aten.remainder.Tensor, aten.maximum.default, aten.minimum.default],
    [*COMPARISONS, aten.where.self, aten._to_copy.default, aten.fake_quantize_per_tensor_affine.default],
    [aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default, aten.logical_not.default],
    [aten.bitwise_and.Tensor, aten.bitwise_or.Tensor, aten.bitwise_xor.Tensor, aten.bitwise_not.default],
    [aten.bitwise_left_shift.Tensor, aten.bitwise_right_shift.Tensor],
    [aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default],
    [aten.any.dims, aten.all.dims, aten.argmax.default],
    [aten.reshape.default, aten.permute.default, aten.expand.default, aten.cat.default, aten.slice.Tensor],
    [aten.flip.default, aten.constant_pad_nd.default],
    [aten.index_select.default, aten.gather.default, aten.index_copy.default],
    [COND, WHILE_LOOP, operator.getitem],
)
