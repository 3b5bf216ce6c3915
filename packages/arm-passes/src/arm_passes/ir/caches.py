"""States of which a call writes only some rows."""

from torch.fx import Node

from arm_passes.ir.nodes import source_of
from arm_passes.ir.operators import IndexCopy, Reshape


def row_writes(old: Node, new: Node) -> list[Node]:
    """The calls that lead from a state's old value to its new one, if they only write rows and reshape. Else none."""
    chain: list[Node] = []
    while new.target in IndexCopy.targets | Reshape.targets:
        chain.append(new)
        new = source_of(new)
    return chain[::-1] if new is old and any(node.target in IndexCopy.targets for node in chain) else []
