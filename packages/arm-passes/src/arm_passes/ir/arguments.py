"""Typed access to the arguments of a canonical node."""

from collections.abc import Sequence
from typing import cast

from torch.fx import Node


def node_arg(node: Node, index: int = 0) -> Node:
    return cast(Node, node.args[index])


def nodes_arg(node: Node, index: int = 0) -> list[Node]:
    return list(cast(Sequence[Node], node.args[index]))


def int_arg(node: Node, index: int) -> int:
    return cast(int, node.args[index])


def ints_arg(node: Node, index: int = 1) -> list[int]:
    return list(cast(Sequence[int], node.args[index]))


def float_arg(node: Node, index: int, default: float = 0.0) -> float:
    given = node.args[index] if index < len(node.args) else None
    return default if given is None else cast(float, given)
