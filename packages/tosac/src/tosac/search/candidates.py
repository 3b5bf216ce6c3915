"""What the search chooses among. A candidate is a frozen value, and says all that is needed to compile it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from arm_passes import Rejection, Strategy
from arm_passes.accuracy import Refinement
from tosa_opt import Budget


class Numbers(NamedTuple):
    """The choices that decide a method's results."""

    widening: Refinement
    weight_level: float
    """Of `WeightSteps`. Level 0 is that of 8 bits."""
    pools_all: bool
    """Whether a layer has the same weights as in other methods even where that costs accuracy."""


@dataclass(frozen=True)
class Choices:
    """All choices for one method."""

    numbers: Numbers
    forms: Strategy
    budget: Budget
    """Under which its delegates are compiled."""
    room: Budget | None = None
    """What they are then fitted into, by other schedules and by tiling."""
    rejections: tuple[Rejection, ...] = ()
    """The nodes that go to a later back end than they could, or to the CPU."""


@dataclass(frozen=True)
class Candidate:
    """Choices for a whole program, with its methods in their order."""

    methods: tuple[Choices, ...]
    overlap_io: bool
    is_proven: bool
    """Whether its payloads are executed. One that only serves to learn a cost need not be."""

    @property
    def numbers(self) -> tuple[Numbers, ...]:
        return tuple(each.numbers for each in self.methods)

    def changed(self, change: Callable[[Choices], Choices], only: Collection[int] | None = None) -> "Candidate":
        """The candidate with that change in every method, or `only` in those at these places."""
        methods = (change(each) if only is None or place in only else each for place, each in enumerate(self.methods))
        return replace(self, methods=tuple(methods))

    def unfitted(self) -> "Candidate":
        return self.changed(lambda each: replace(each, room=None))

    def as_probe(self) -> "Candidate":
        """The quickest one to compile that has about this one's cycles and flash."""
        return replace(self.unfitted(), is_proven=False)

    def at_level(self, level: float, only: Collection[int] | None = None) -> "Candidate":
        """The candidate with those steps for the weights, which are compressed so that coarse steps save flash."""

        def coarser(each: Choices) -> Choices:
            budget, room = (
                replace(each.budget, fast_weights=False),
                each.room and replace(each.room, fast_weights=False),
            )
            return replace(each, numbers=each.numbers._replace(weight_level=level), budget=budget, room=room)

        return self.changed(coarser, only)
