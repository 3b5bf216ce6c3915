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
    fine_tables: frozenset[Node] = frozenset()
    """The functions whose small values need more than one 16-bit table gives them."""
    floats: frozenset[Node] = frozenset()
    """The operators for which 16 bits are too few."""
    long_sums: frozenset[Node] = frozenset()
    """The members of residual streams that are summed in 32 bits."""
    tight: frozenset[Node] = frozenset()
    """The 16-bit values that have no bits to spare for room."""

    @property
    def nodes(self) -> frozenset[Node]:
        return (
            self.values | self.readers | self.fine_layers | self.fine_tables | self.floats | self.long_sums | self.tight
        )

    def __add__(self, other: "Refinement") -> "Refinement":
        return Refinement(
            self.values | other.values,
            self.readers | other.readers,
            self.fine_layers | other.fine_layers,
            {**self.strengths, **other.strengths},
            self.fine_tables | other.fine_tables,
            self.floats | other.floats,
            self.long_sums | other.long_sums,
            self.tight | other.tight,
        )
