"""The squared distances between two sets of points, as one operator that never holds their differences."""

import torch
from torch import Tensor

from arm_passes.ir.call import Data
from arm_passes.ir.encoding import Role
from arm_passes.ir.operators import OnTensor


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """From (batch, rows, depth) and (batch, columns, depth) to (batch, rows, columns)."""
    if x.is_meta:
        return x.new_empty(*x.shape[:2], y.shape[1])
    return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square()


class SquaredDistances(OnTensor, ops=[squared_distances]):
    """The squared distance from each point of `x` to each point of `y`."""

    y: Data
    role, channel_axis, is_core = Role.AMPLIFIES, -1, False
