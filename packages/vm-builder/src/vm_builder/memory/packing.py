"""The search for the order in which an arena's tensors, each live for one interval, take the least room."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from vm_builder.memory.placement import Member, lowest_fit

# The search for a better order stops after looking at this many blocks and conflicts, so results are repeatable.
SEARCH_BUDGET = 300_000
MAX_ATTEMPTS = 60


class Request(NamedTuple):
    """`size` bytes, needed from instruction `first` to `last`, both included, at the offset `floor` or above.

    Those that are `pinned` lie exactly there, so they must not overlap each other.
    """

    size: int
    first: int
    last: int
    floor: int = 0
    pinned: bool = False


def peak(requests: Sequence[Request]) -> int:
    """The most bytes that are live at once, which no packing can go below."""
    changes = [(each.first, each.size) for each in requests] + [(each.last + 1, -each.size) for each in requests]
    return max(accumulate((change for _, change in sorted(changes)), initial=0))


def pack(requests: Sequence[Request]) -> list[int]:
    """The offsets of the smallest packing found. Each is a sum of sizes, so aligned sizes give aligned offsets."""
    bound = max([peak(requests), *(each.floor + each.size for each in requests)])
    best_height, best = 0, None
    for height, offsets in _attempts(requests, bound):
        if best is None or height < best_height:
            best_height, best = height, offsets
        if height == bound:
            break
    return best or []


def _attempts(requests: Sequence[Request], bound: int) -> Iterator[tuple[int, list[int]]]:
    """Packs in several greedy orders. Each is then retried with the blocks that ended too high going first."""
    conflicts = _conflicts(requests)
    priorities: list[Callable[[Request], tuple[int, int]]] = [
        lambda each: (-each.size, each.first),
        lambda each: (each.first, -each.size),
        lambda each: (-each.size * (each.last - each.first + 1), each.first),
    ]
    members: list[Member] = [(each.size, 0, each.floor, 1, index) for index, each in enumerate(requests)]
    is_free = [not each.pinned for each in requests]
    orders: list[list[int]] = []
    cost = len(requests) + sum(map(len, conflicts)) + 1
    for attempt in range(min(max(SEARCH_BUDGET // cost, len(priorities)), MAX_ATTEMPTS)):
        if attempt < len(priorities):
            orders.append(sorted(range(len(requests)), key=list(map(priorities[attempt], requests)).__getitem__))
        order = orders[attempt % len(priorities)]
        offsets, ends = lowest_fit(members, conflicts, sorted(order, key=is_free.__getitem__))
        yield max(ends, default=0), offsets
        order.sort(key=[end <= bound for end in ends].__getitem__)


def _conflicts(requests: Sequence[Request]) -> list[list[int]]:
    conflicts: list[list[int]] = [[] for _ in requests]
    live: list[int] = []
    for index, request in sorted(enumerate(requests), key=lambda item: item[1].first):
        live = [other for other in live if requests[other].last >= request.first]
        conflicts[index] = live.copy()
        for other in live:
            conflicts[other].append(index)
        live.append(index)
    return conflicts
