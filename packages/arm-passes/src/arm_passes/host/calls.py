"""The calls that stand around a delegate in a lowered program."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.fx.node import has_side_effect

from arm_passes.errors import ArmPassError


def quantize_per_tensor(
    x: torch.Tensor, scale: float, zero_point: int, qmin: int, qmax: int, dtype: torch.dtype
) -> torch.Tensor:
    """Quantizes `x` to the same bits as ExecuTorch's kernel of this name. A NaN gives 0."""
    # The kernel multiplies by a float32 reciprocal. Dividing would round some values the other way.
    reciprocal = float(np.float32(1) / np.float32(scale))
    steps = (x * reciprocal).float().round() + zero_point
    return steps.double().clamp(qmin, qmax).nan_to_num(0).to(dtype)


def dequantize_per_tensor(
    x: torch.Tensor, scale: float, zero_point: int, qmin: int, qmax: int, dtype: torch.dtype
) -> torch.Tensor:
    """Gives the float32 values that `x` stands for. As in ExecuTorch, the last three arguments only describe `x`."""
    return (x.int() - zero_point).float() * scale


@has_side_effect
def check_values(x: torch.Tensor, bounds: Sequence[int] | None) -> torch.Tensor:
    """Ends the call unless the indices in `x` are within `bounds`. Without bounds they are divisors, and not zero."""
    if bounds is None and not x.all():
        raise ArmPassError("an integer is divided by zero")
    if bounds is not None and not bounds[0] <= int(x.min()) <= int(x.max()) <= bounds[1]:
        raise ArmPassError(f"an index is out of range: it must be from {bounds[0]} to {bounds[1]}")
    return x


def call_delegate(index: int, *inputs: torch.Tensor) -> list[torch.Tensor]:
    """Marks the place where delegate `index` runs. Its results are taken with `operator.getitem`."""
    raise ArmPassError(f"Delegate {index} cannot be evaluated as part of an FX graph. Build the program and run that.")
