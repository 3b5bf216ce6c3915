"""Where a program needs more precision than its options give it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch.fx import Node


@dataclass(frozen=True)
class Refinement:
    values: frozenset[Node] = frozenset()
    """To make in 16 bits."""
    readers: frozenset[Node] = frozenset()
    """The operators that read 16 bits."""
    fine_layers: frozenset[Node] = frozenset()
    """The layers that need more than 8 bits for each weight."""
    strengths: Mapping[Node, float] = field(default_factory=dict)
    """SmoothQuant's alpha, for the values that have their own."""

    def __add__(self, other: "Refinement") -> "Refinement":
        sets = self.values | other.values, self.readers | other.readers, self.fine_layers | other.fine_layers
        return Refinement(*sets, {**self.strengths, **other.strengths})
