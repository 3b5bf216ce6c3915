"""Finds the buffers that are one state in several exported programs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram

from arm_passes.canonical.signature import import_program, stored_tensors
from arm_passes.errors import ArmPassError

Sized = tuple[ExportedProgram, Mapping[str, Sequence[int]]]
"""An exported program, and the shapes of its dynamic inputs."""

_NUMBERED = re.compile(r"(^|\.)lifted_tensor_\d+$")


class _Buffer(NamedTuple):
    method: str
    name: str
    data: Tensor

    @property
    def is_named(self) -> bool:
        """torch.export numbers the tensors that are no attribute of a module, differently in each export."""
        return not _NUMBERED.search(self.name)


def shared_buffers(methods: Mapping[str, Sized]) -> dict[str, dict[str, str]]:
    """For each method, and each of its buffers that any method changes, the name of the state.

    Buffers of one name are one state. So is one tensor that the methods know by different names.
    """
    buffers = {
        (method, name): _Buffer(method, name, data)
        for method, (exported, _) in methods.items()
        for name, data in stored_tensors(exported).items()
    }
    alike: dict[Hashable, list[_Buffer]] = defaultdict(list)
    for buffer in buffers.values():
        for key in _keys(buffer):
            alike[key].append(buffer)
    with torch.no_grad():
        changed = [buffers[method, s.name] for method, sized in methods.items() for s in import_program(*sized).states]
    states: dict[str, dict[str, str]] = {method: {} for method in methods}
    taken: set[str] = set()
    for first in changed:
        found, pending = list[_Buffer](), [first]
        while pending:
            joined = [each for key in _keys(pending.pop()) for each in alike.pop(key, ())]
            found += joined
            pending += joined
        if not found:
            continue
        name = next((each.name for each in found if each.is_named), first.name)
        if name in taken:
            raise ArmPassError(
                f"{first.method} and another method each change a tensor that torch.export calls {name}, and nothing "
                "says whether it is the same one: make each state a buffer, with register_buffer"
            )
        taken.add(name)
        for each in found:
            _check_alike(name, first, each)
            states[each.method][each.name] = name
    return states


def _keys(buffer: _Buffer) -> list[Hashable]:
    return [_place(buffer.data), *[buffer.name] * buffer.is_named]


def _place(data: Tensor) -> Hashable:
    return (data.data_ptr(), data.shape, data.stride(), data.dtype) if data.numel() else id(data)


def _check_alike(name: str, first: _Buffer, second: _Buffer) -> None:
    (method, _, a), (other, _, b) = first, second
    if _place(a) == _place(b):
        return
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
