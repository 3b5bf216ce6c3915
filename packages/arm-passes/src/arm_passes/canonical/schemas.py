"""What ATen's schemas say about an operator: its defaults, and its other spellings."""

import functools
from collections.abc import Sequence
from typing import cast

import torch
from torch._ops import OpOverload
from torch.fx.node import Argument

from arm_passes.ir.nodes import Keywords, Operator


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float64, torch.float16, torch.bfloat16) else dtype


def has_tag(op: Operator, tag: torch.Tag) -> bool:
    return isinstance(op, OpOverload) and tag in op.tags


def is_view(op: object) -> bool:
    """Whether the result may share memory with the first argument."""
    return isinstance(op, OpOverload) and op.is_view


def is_mutating(op: object) -> bool:
    return isinstance(op, OpOverload) and op._schema.is_mutable


@functools.cache
def parameters_of(op: Operator) -> list[torch.Argument]:
    """The parameters that may be passed by position."""
    return [p for p in op._schema.arguments if not p.kwarg_only] if isinstance(op, OpOverload) else []


@functools.cache
def _defaults(op: Operator) -> list[tuple[str, Argument, int | None]]:
    return [(parameter.name, parameter.default_value, getattr(parameter, "N", None)) for parameter in parameters_of(op)]


def bind(op: Operator, args: Sequence[Argument], kwargs: Keywords) -> tuple[list[Argument], dict[str, Argument]]:
    """The arguments with all but the keyword-only ones by position, defaults filled in and int lists at full length."""
    bound, keywords = list(args), dict(kwargs)
    for position, (name, default, length) in enumerate(_defaults(op)):
        if position >= len(bound):
            bound.append(keywords.pop(name, default))
        if length:
            value = bound[position]
            if isinstance(value, int):
                bound[position] = [value] * length
            elif isinstance(value, list | tuple) and len(value) == 1 and name != "dim":
                bound[position] = [value[0]] * length
    return bound, keywords


def _overload_like(op: OpOverload, name: str, parameters: Sequence[torch.Argument]) -> Operator | None:
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    wanted = [str(parameter.type) for parameter in parameters]
    for overload in packet.overloads() if packet is not None else ():
        candidate = getattr(packet, overload)
        types = [str(parameter.type) for parameter in parameters_of(candidate)]
        if types == wanted and not is_mutating(candidate) and torch._C._dispatch_has_kernel(candidate.name()):
            return cast(Operator, candidate)
    return None


@functools.cache
def functional_spelling(op: Operator) -> Operator | None:
    """`add` for `add_` or `add.out`, and `__and__` for `__iand__`; None if the operator writes anything else."""
    assert isinstance(op, OpOverload)
    name = op.overloadpacket.__name__
    written = [p.name for p in op._schema.arguments if p.alias_info is not None and p.alias_info.is_write]
    if written == ["self"]:
        name = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    elif written != ["out"]:
        return None
    return _overload_like(op, name, parameters_of(op))


@functools.cache
def plain_spelling(op: Operator) -> Operator:
    """`permute` for `permute_copy`: in a functional graph they are the same."""
    if isinstance(op, OpOverload) and has_tag(op, torch.Tag.view_copy):
        return _overload_like(op, op.overloadpacket.__name__.removesuffix("_copy"), parameters_of(op)) or op
    return op
