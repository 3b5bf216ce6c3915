"""Finds the buffers that are one state in several exported programs."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram

from arm_passes.canonical.overlap import place_of, refuse_overlaps
from arm_passes.canonical.signature import import_program, stored_tensors, used_tensors
from arm_passes.errors import ArmPassError

Sized = tuple[ExportedProgram, Mapping[str, Sequence[int]]]
"""An exported program, and the shapes of its dynamic inputs."""
Source = Literal["module", "program", "file"]
"""What a method was given as. A module's tensors are the model's own, a file's are copies, and a program's either."""

_NUMBERED = re.compile(r"(^|\.)lifted_tensor_\d+$")


class _Buffer(NamedTuple):
    method: str
    name: str
    data: Tensor

    @property
    def is_named(self) -> bool:
        """torch.export numbers the tensors that are no attribute of a module, differently in each export."""
        return not _NUMBERED.search(self.name)


def shared_buffers(
    methods: Mapping[str, Sized], sources: Mapping[str, Source] | None = None
) -> dict[str, dict[str, str]]:
    """For each method, and each of its buffers that any method changes, the name of the state.

    One tensor is one state, by whatever names the methods know it. So are buffers of one name, except between two
    methods whose `sources` are modules. By default all are files.
    """
    sources = dict.fromkeys(methods, "file") if sources is None else sources
    buffers = {
        (method, name): _Buffer(method, name, data)
        for method, (exported, _) in methods.items()
        for name, data in stored_tensors(exported).items()
    }
    alike: dict[Hashable, list[_Buffer]] = defaultdict(list)
    for buffer in buffers.values():
        alike[place_of(buffer.data)].append(buffer)
        if buffer.is_named:
            alike[buffer.name, sources[buffer.method] == "module"].append(buffer)
    with torch.no_grad():
        changed = [buffers[method, s.name] for method, sized in methods.items() for s in import_program(*sized).states]
    used = [buffers[method, name] for method, (exported, _) in methods.items() for name in used_tensors(exported)]
    refuse_overlaps(*([(f"{b.name} in {b.method}", b.data) for b in each] for each in (changed, [*changed, *used])))
    states: dict[str, dict[str, str]] = {method: {} for method in methods}
    taken: set[str] = set()
    for first in changed:
        found, pending = list[_Buffer](), [first]
        while pending:
            joined = [each for key in _keys(pending.pop(), sources) for each in alike.pop(key, ())]
            found += joined
            pending += joined
        if not found:
            continue
        name = next((each.name for each in found if each.is_named), first.name)
        while name in taken and sources[first.method] == "module":
            name = f"{first.method}.{name}"
        if name in taken:
            raise ArmPassError(
                f"{first.method} and another method each change a tensor that torch.export calls {name}, and nothing "
                "says whether it is the same one: make each state a buffer, with register_buffer"
            )
        taken.add(name)
        _check_related(name, found, methods, sources)
        for each in found:
            _check_alike(name, first, each)
            states[each.method][each.name] = name
    for written, read in itertools.product(changed, (each for each in used if each.name not in states[each.method])):
        if written.name == read.name and written.is_named and _are_equal(written.data, read.data):
            raise ArmPassError(
                f"{written.method} changes its buffer {read.name}, and {read.method} reads an equal buffer of that "
                "name in another module, which nothing changes. Register one tensor in both modules, or rename one"
            )
    return states


def _keys(buffer: _Buffer, sources: Mapping[str, Source]) -> list[Hashable]:
    """Of the buffers that are one state with this one. A name's key says whether it is that of modules' buffers."""
    kinds = (False,) if sources[buffer.method] == "module" else (False, True)
    return [place_of(buffer.data), *((buffer.name, of_modules) for of_modules in kinds if buffer.is_named)]


def _check_related(
    name: str, buffers: Iterable[_Buffer], methods: Mapping[str, Sized], sources: Mapping[str, Source]
) -> None:
    """Refuses a name that joins the buffers of what are plainly two models."""
    for a, b in itertools.combinations((each for each in buffers if sources[each.method] != "file"), 2):
        if place_of(a.data) != place_of(b.data) and (
            sources[a.method] == sources[b.method] == "module" or _differ(methods[a.method][0], methods[b.method][0])
        ):
            raise ArmPassError(
                f"{a.method} and {b.method} come from different modules, and each has a buffer {name}. If these are "
                "two states, give all methods as modules, or rename one buffer. If they are one, export both from "
                "modules that share the tensor, or give the paths of .pt2 files"
            )


def _differ(first: ExportedProgram, second: ExportedProgram) -> bool:
    """Whether a parameter of one name has other values in each."""
    others = dict(second.named_parameters())
    return any(name in others and not _are_equal(data, others[name]) for name, data in first.named_parameters())


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


def _check_alike(name: str, first: _Buffer, second: _Buffer) -> None:
    (method, _, a), (other, _, b) = first, second
    if place_of(a) == place_of(b):
        return
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        kinds = [f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in (a, b)]
        raise ArmPassError(
            f"the buffer {name} is {kinds[0]} in {method} but {kinds[1]} in {other}. Buffers of one name are one "
            "state: give them one shape and type, or different names"
        )
    if not _are_equal(a, b):
        raise ArmPassError(
            f"the buffer {name} starts with different values in {method} and in {other}. Buffers of one name are one "
            "state: export both from the same values, or give them different names"
        )
