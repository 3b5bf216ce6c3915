"""Typed access to the arguments of a canonical node."""

from collections.abc import Sequence
from typing import cast

import torch
from torch.fx import Node

from arm_passes.program import Operator, constant_of, value_of


def target_of(node: Node) -> Operator:
    return cast(Operator, node.target)


def node_arg(node: Node, index: int = 0) -> Node:
    return cast(Node, node.args[index])


def nodes_arg(node: Node, index: int = 0) -> list[Node]:
    return list(cast(Sequence[Node], node.args[index]))


def int_arg(node: Node, index: int) -> int:
    return cast(int, node.args[index])


def ints_arg(node: Node, index: int) -> list[int]:
    return list(cast(Sequence[int], node.args[index]))


def float_arg(node: Node, index: int, default: float = 0.0) -> float:
    given = node.args[index] if index < len(node.args) else None
    return default if given is None else cast(float, given)


def shape_of(node: Node) -> tuple[int, ...]:
    return tuple(value_of(node).shape)


def is_float(node: Node) -> bool:
    """Whether the node is one float32 tensor. Other float types occur only at a program's edges, before a cast."""
    return getattr(node.meta.get("val"), "dtype", None) == torch.float32


def variable_inputs(node: Node) -> list[Node]:
    """The inputs that are neither constants nor bodies."""
    return [source for source in node.all_input_nodes if source.op != "get_attr"]


def scalar_of(arg: object) -> float | None:
    """The value of a constant with one element."""
    constant = constant_of(arg)
    return constant.item() if constant is not None and constant.numel() == 1 else None


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None
