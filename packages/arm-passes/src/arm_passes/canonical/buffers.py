"""Finds the buffers that are one state in several exported programs."""

from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch.export import ExportedProgram

from arm_passes.canonical.signature import import_program, stored_tensors
from arm_passes.errors import ArmPassError

Sized = tuple[ExportedProgram, Mapping[str, Sequence[int]]]
"""An exported program, and the shapes of its dynamic inputs."""


def shared_buffers(methods: Mapping[str, Sized]) -> dict[str, str]:
    """For each name of a buffer that any of the methods changes, the name of its state.

    Buffers of one name are one state. So is one tensor that the methods know by different names.
    """
    tensors = {method: stored_tensors(exported) for method, (exported, _) in methods.items()}
    with torch.no_grad():
        changed = [state.name for sized in methods.values() for state in import_program(*sized).states]
    entries = [(method, name, data) for method, own in tensors.items() for name, data in own.items()]
    states: dict[str, str] = {}
    for state in changed:
        found, pending = list[tuple[str, str, Tensor]](), [state]
        while pending:
            if (name := pending.pop()) not in states:
                states[name] = state
                found += (named := [entry for entry in entries if entry[1] == name])
                places = {_place(data) for _, _, data in named}
                pending += [other for _, other, data in entries if _place(data) in places]
        for other in found[1:]:
            _check_alike(found[0], other)
    return states


def _place(data: Tensor) -> Hashable:
    return (data.data_ptr(), data.shape, data.stride(), data.dtype) if data.numel() else id(data)


def _check_alike(first: tuple[str, str, Tensor], second: tuple[str, str, Tensor]) -> None:
    (method, name, a), (other, _, b) = first, second
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        kinds = [f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in (a, b)]
        raise ArmPassError(
            f"the buffer {name} is {kinds[0]} in {method} but {kinds[1]} in {other}. Buffers of one name are one "
            "state: give them one shape and type, or different names"
        )
    if not torch.allclose(a, b, rtol=0, atol=0, equal_nan=True):
        raise ArmPassError(
            f"the buffer {name} starts with different values in {method} and in {other}. Buffers of one name are one "
            "state: export both from the same values, or give them different names"
        )
