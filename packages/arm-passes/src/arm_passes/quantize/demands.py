"""Demands: where a program needs more precision than its options give it, and why."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import chain

from torch.fx import Node


class Need(Enum):
    """What a node can need beyond 8-bit values and weights."""

    WIDE_RESULT = auto()
    """It is made in 16 bits."""
    WIDE_OPERANDS = auto()
    """It reads 16 bits."""
    WIDE_IF_SMALL = auto()
    """It reads and makes 16 bits if it is small, without widening the large values before it."""
    FINE_WEIGHTS = auto()
    """Its weights have 15 bits."""
    FINE_TABLE = auto()
    """Its small values get more than one 16-bit table gives them."""

    SMOOTHING = auto()
    """Its channels get scales of their own. The amount is SmoothQuant's alpha."""
    ROOM = auto()
    """Its range holds what calibration saw, times the amount."""
    TIGHT_RANGE = auto()
    """Its 16 bits are all spent on steps, and none on spare room."""

    LONG_RESULT = auto()
    """It gives 32 bits, in a range that holds its result for any input."""
    LONG_SUM = auto()
    """Likewise, as a member of a residual stream."""
    LONG_JOIN = auto()
    """It joins or moves values in 32 bits."""
    LONG_PROBABILITY = auto()
    """It makes, pools or moves probabilities in 32 bits."""
    LONG_CELL = auto()
    """It is a recurrent cell, or a term of one, in 32 bits that reach to the amount."""
    LONG_POWER = auto()
    """It is positive, and computed in 32 bits."""
    END_OF_POWERS = auto()
    """It brings such values back to 16 bits."""

    FLOAT = auto()
    """The operator runs in float. Its operands and its result keep their encodings for others."""
    NO_SCALE = auto()
    """The value has no encoding, so what makes it and what reads it run in float."""
    FLOAT_VALUE = auto()
    """Likewise, and this overrules a demand that it be summed or joined in 32 bits."""


LONG = (Need.LONG_POWER, Need.LONG_PROBABILITY, Need.LONG_CELL, Need.LONG_RESULT, Need.LONG_SUM, Need.LONG_JOIN)
"""The needs for 32 bits."""


@dataclass(frozen=True, slots=True)
class Demand:
    """A node needs this, for a reason that the report shows. Demands that differ only in their reasons are equal."""

    node: Node
    need: Need
    reason: str = field(compare=False)
    amount: float = 0.0


def demand(need: Need, nodes: Iterable[Node], reason: str) -> list[Demand]:
    """The same demand for each of the nodes."""
    return [Demand(node, need, reason) for node in nodes]


@dataclass(frozen=True)
class Refinement:
    """A frozen set of demands. In a sum, a demand keeps its first reason, and a value its last smoothing."""

    demands: frozenset[Demand] = frozenset()

    @staticmethod
    def of(*demands: Iterable[Demand]) -> "Refinement":
        return Refinement(frozenset(chain(*demands)))

    def __add__(self, other: "Refinement") -> "Refinement":
        if not self or not other:
            return self or other
        kept = self.demands
        if smoothed := other.needing(Need.SMOOTHING):
            kept = kept.difference([each for each in kept if each.need is Need.SMOOTHING and each.node in smoothed])
        return Refinement(kept | other.demands)

    def __bool__(self) -> bool:
        return bool(self.demands)

    def needing(self, need: Need) -> Mapping[Node, Demand]:
        """The demands of one kind, by node."""
        return self._by_need.get(need, {})

    def amounts(self, need: Need) -> dict[Node, float]:
        return {node: each.amount for node, each in self.needing(need).items()}

    def reason(self, node: Node, *needs: Need) -> str | None:
        """Why the node has the first of these needs that it has."""
        return next((found.reason for need in needs if (found := self.needing(need).get(node))), None)

    @cached_property
    def nodes(self) -> frozenset[Node]:
        """Those that get more than a scale for each channel."""
        return frozenset(each.node for each in self.demands if each.need is not Need.SMOOTHING)

    @property
    def values(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.WIDE_RESULT))

    @property
    def readers(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.WIDE_OPERANDS))

    @property
    def fine_layers(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.FINE_WEIGHTS))

    @property
    def fine_tables(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.FINE_TABLE))

    @property
    def long_sums(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.LONG_SUM))

    @property
    def tight(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.TIGHT_RANGE))

    @property
    def floats(self) -> frozenset[Node]:
        return frozenset(self.needing(Need.FLOAT))

    @cached_property
    def _by_need(self) -> dict[Need, dict[Node, Demand]]:
        found: dict[Need, dict[Node, Demand]] = {}
        for each in self.demands:
            found.setdefault(each.need, {})[each.node] = each
        return found
