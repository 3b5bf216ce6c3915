"""Stored tensors that lie in the same memory. An exported graph takes each as an input of its own."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from arm_passes.errors import ArmPassError


def place_of(data: Tensor) -> Hashable:
    """Equal for tensors that show the same elements in the same way."""
    return (data.data_ptr(), data.shape, data.stride(), data.dtype) if data.numel() else id(data)


def refuse_overlaps(changed: Iterable[tuple[str, Tensor]], used: Iterable[tuple[str, Tensor]]) -> None:
    """A write to one tensor would not reach another that is a view of it."""
    neighbours: dict[int, list[tuple[str, Tensor]]] = defaultdict(list)
    for name, data in used:
        neighbours[data.untyped_storage().data_ptr()].append((name, data))
    for name, data in changed:
        for other_name, other in neighbours[data.untyped_storage().data_ptr()]:
            if place_of(other) != place_of(data) and _overlap(data, other):
                raise ArmPassError(
                    f"the model changes {name}, and {other_name} is another view of the same memory, which "
                    "torch.export takes for a separate tensor: keep one buffer, and take its views inside forward"
                )


def _overlap(a: Tensor, b: Tensor) -> bool:
    taken = torch.zeros(max(x.untyped_storage().nbytes() for x in (a, b)), dtype=torch.bool)

    def bytes_of(x: Tensor) -> Tensor:
        width = x.element_size()
        return taken.as_strided((*x.shape, width), (*(s * width for s in x.stride()), 1), x.storage_offset() * width)

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())
