"""The values that leave the NPU as they are, and so must hold more than calibration saw."""

from collections.abc import Collection, Sequence

import numpy as np
from torch.fx import Node

from arm_passes.canonical.suppression import NMS
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import is_float, source_of
from arm_passes.ir.operators import ArgMax, ChannelAffine, Linear, Matmul, Softmax
from arm_passes.ir.pointwise import Pointwise
from arm_passes.ir.rankings import Ranked
from arm_passes.quantize.structure import passes_on

_RANKINGS = {*ArgMax.targets, *Ranked.targets, NMS}
_FAR = np.array([-1e4, -30.0, 0.0, 30.0, 1e4])


class Results:
    """A program's results, by their kind. Each set holds a value together with those that only move it on."""

    def __init__(self, nodes: Sequence[Node], outputs: Collection[Node]) -> None:
        self._floats = floats = [node for node in nodes if is_float(node) and node.op != "get_attr"]
        self.leaving = _before(floats, [n for n in floats if n in outputs or any(map(_is_outside, n.users))])
        """Those that the model returns, that the CPU reads, or that are ranked."""
        self.probabilities = _after(
            floats, [n for n in floats if n.target in Softmax.targets or (n in self.leaving and _is_sigmoid(n))]
        )
        self.odds = {source_of(node) for node in self.probabilities & self.leaving if _is_sigmoid(node)}
        """The operands of sigmoids that leave."""
        products = [node for node in floats if node.target in Linear.targets | Matmul.targets or _ends_a_layer(node)]
        ranked = [node for node in floats if any(self._ranks(user) for user in node.users)]
        self.logits = (_after(floats, products) & self.leaving) | _before(floats, ranked)
        """Those whose order may matter. Their largest values are rare, and count the most."""

    def leading_to(self, outputs: Collection[Node]) -> set[Node]:
        return _before(self._floats, outputs)

    def _ranks(self, node: Node) -> bool:
        return node.target in _RANKINGS or (node.target in Softmax.targets and node in self.leaving)


def _ends_a_layer(node: Node) -> bool:
    """Whether it applies the scales and the bias of a layer that is written as a matmul."""
    matmul = Matmul.match(affine.x) if (affine := ChannelAffine.match(node)) else None
    return matmul is not None and matmul.y.op == "get_attr"


def _is_outside(user: Node) -> bool:
    return user.op == "call_function" and (Meta(user).role is None or user.target in _RANKINGS)


def _is_sigmoid(node: Node) -> bool:
    """Whether it is a function that runs from 0 to 1, or from 1 to 0, without turning."""
    if (table := Pointwise.match(node)) is None:
        return False
    values = table.expression(_FAR)
    rising = values if values[0] < values[-1] else values[::-1]
    return bool(np.allclose(rising[[0, -1]], [0, 1]) and (np.diff(rising) >= 0).all() and 0 < rising[2] < 1)


def _before(floats: Sequence[Node], seeds: Collection[Node]) -> set[Node]:
    found = set(seeds)
    for node in reversed(floats):
        if any(user in found and passes_on(user) for user in node.users):
            found.add(node)
    return found


def _after(floats: Sequence[Node], seeds: Collection[Node]) -> set[Node]:
    found = set(seeds)
    for node in floats:
        if passes_on(node) and not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found
