"""The fake quantizers of quantization-aware training, which hold their scales in buffers."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import Operator, aten, shape_of

FUSED = aten.fused_moving_avg_obs_fake_quant.default
PER_TENSOR = aten.fake_quantize_per_tensor_affine.tensor_qparams
PER_CHANNEL = aten.fake_quantize_per_channel_affine.default


def without_observer(
    args: Sequence[Argument], known: Callable[[Node], Tensor]
) -> tuple[Operator, list[Argument | Tensor]]:
    """The plain call that a fused quantizer makes, given all of its arguments and the values of its buffers."""
    x = cast(Node, args[0])
    observes, rounds, *buffers = (known(cast(Node, arg)).clone() for arg in args[1:7])
    rate, low, high, axis, per_channel, symmetric = cast(tuple[float, int, int, int, bool, bool], args[7:])
    if observes.any():
        raise ArmPassError(
            "the model's observers are still on: compile the module itself, or export it after "
            "model.apply(torch.ao.quantization.disable_observer), or in the PT2E flow after convert_pt2e"
        )
    if not rounds.any():
        return aten.alias.default, [x]
    least, _, scale, zero_point = buffers
    if not least.numel() or not least.isfinite().all():
        raise ArmPassError("this fake quantizer has seen no data, so it has no scale: train or calibrate the model")
    # The operator works its scales out anew from the observed range, so those in the buffers may be stale.
    FUSED(torch.zeros(shape_of(x)), observes, rounds, *buffers, rate, low, high, axis, per_channel, symmetric)
    if per_channel:
        return PER_CHANNEL, [x, scale, zero_point, axis, low, high]
    return PER_TENSOR, [x, scale, zero_point, low, high]
