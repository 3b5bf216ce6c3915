"""Torch tensors as the arrays of a TOSA graph, and back. NumPy has bfloat16 only through ml_dtypes."""

import numpy as np
import torch
from torch import Tensor

from arm_passes.ir.encoding import Array
from tosa_spec import DType


def to_array(x: Tensor) -> Array:
    x = x.detach()
    return x.view(torch.int16).numpy().view(DType.BF16.numpy) if x.dtype == torch.bfloat16 else x.numpy()


def to_tensor(array: Array) -> Tensor:
    if array.dtype == DType.BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
