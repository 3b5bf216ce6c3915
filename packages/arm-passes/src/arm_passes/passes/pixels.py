"""Programs that take an image's pixels, and normalize them themselves."""

from dataclasses import dataclass

import torch
from torch import Tensor

from arm_passes.errors import ArmPassError
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.graph import add_call, add_constant, placeholders_of
from arm_passes.ir.nodes import aten, dtype_of, shape_of
from arm_passes.ir.program import Program

PIXELS = Encoding.covering(0, 1, 8)
"""As uint8, each integer is its own pixel value."""


@dataclass(frozen=True)
class Normalization:
    """How pixels become a model's input.

    The model takes `(pixel / 255 - mean) / std`. Each has one value, or one for each channel on axis 1.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, image: Tensor) -> Tensor:
        return (image - _by_channel(self.mean, image.dim())) / _by_channel(self.std, image.dim())

    def undo(self, x: Tensor) -> Tensor:
        return x * _by_channel(self.std, x.dim()) + _by_channel(self.mean, x.dim())


def normalize_input(program: Program, name: str, normalization: Normalization) -> None:
    """Makes the input an image of values from 0 to 1, in place."""
    node, graph = program.inputs[program.input_names.index(name)], program.module.graph
    shape, users = shape_of(node), list(node.users)
    if dtype_of(node) != torch.float32:
        raise ArmPassError(f"input {name} is {dtype_of(node)}, but only a float32 input can be normalized")
    channels = shape[1] if len(shape) > 1 else 1
    if wrong := {len(normalization.mean), len(normalization.std)} - {1, channels}:
        raise ArmPassError(
            f"input {name} has {channels} channels on axis 1, but its normalization has {min(wrong)} values: "
            "give one, or one for each channel"
        )
    if not users:
        return
    mean, std = (_by_channel(values, len(shape)) for values in (normalization.mean, normalization.std))
    with graph.inserting_before(placeholders_of(program.module)[-1].next):
        scaled = add_call(graph, aten.mul.Tensor, node, add_constant(graph, 1 / std), like=users[0])
        normalized = add_call(graph, aten.add.Tensor, scaled, add_constant(graph, -mean / std), like=users[0])
    for user in users:
        user.replace_input_with(node, normalized)


def _by_channel(values: tuple[float, ...], rank: int) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).reshape([1, -1, *[1] * (rank - 2)] if len(values) > 1 else [])
