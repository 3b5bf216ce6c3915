"""The spectra of a real signal's frames, as one operator for a device that has an FFT."""

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import calls_of
from arm_passes.ir.operators import OnTensor
from arm_passes.ir.program import Program


def real_spectra(x: Tensor, window: Tensor, hop: int) -> Tensor:
    """From (rows, samples) to (2, rows, frames, bins), real parts first."""
    return torch.view_as_real(torch.fft.rfft(x.unfold(1, window.shape[0], hop) * window)).permute(3, 0, 1, 2)


def uses_fft(program: Program) -> bool:
    return any(node.target is real_spectra for node in calls_of(program.module))


class RealSpectra(OnTensor, ops=[real_spectra]):
    """The window is a constant, and includes any normalization."""

    window: Node
    hop: int
    role, channel_axis, is_core = Role.AMPLIFIES, -1, False
