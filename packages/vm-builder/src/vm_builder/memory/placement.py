"""Placing groups of blocks, each at the lowest offset at which it overlaps nothing that is live at the same time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from vm_builder.errors import UsageError

Member: TypeAlias = tuple[int, int, int, int, int]
"""A block's size and offset, its group's lowest start and alignment, and the number of the group's next block.

The blocks of a group form a ring, so one that is alone is its own next.
"""


class Block(NamedTuple):
    """`size` bytes that lie `offset` bytes into their group. Bit `t` of `lifetime` is set if time `t` needs them."""

    size: int
    lifetime: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size

    def collides(self, other: "Block") -> bool:
        """Whether the two would hold the same byte at the same time, if they were in one group."""
        return self.offset < other.end and other.offset < self.end and bool(self.lifetime & other.lifetime)


class Group(NamedTuple):
    """Blocks that keep their offsets from one start, which is a multiple of `alignment`."""

    blocks: Sequence[Block]
    alignment: int = 16


def place_groups(groups: Sequence[Group]) -> list[int]:
    """The start of each group in one pool. The largest goes first, and of equal ones the earlier."""
    members: list[Member] = []
    rings: list[range] = []
    for group in groups:
        if not group.blocks or group.alignment < 1 or min(map(min, group.blocks)) < 0:
            raise UsageError(f"a group needs a block, a positive alignment and no negative number, unlike {group}")
        rings.append(ring := range(len(members), len(members) + len(group.blocks)))
        nexts = zip(group.blocks, [*ring[1:], ring[0]], strict=True)
        members += [(block.size, block.offset, 0, group.alignment, following) for block, following in nexts]
    order = sorted(range(len(groups)), key=lambda index: -max(block.end for block in groups[index].blocks))
    # A block has to avoid only those of the groups that are placed before its own.
    conflicts: list[list[int]] = [[] for _ in members]
    earlier: list[tuple[int, int]] = []
    for index in order:
        own = [(number, block.lifetime) for number, block in zip(rings[index], groups[index].blocks, strict=True)]
        for number, lifetime in own:
            conflicts[number] = [other for other, times in earlier if times & lifetime]
        earlier += own
    starts, _ = lowest_fit(members, conflicts, (rings[index][0] for index in order))
    return [starts[ring[0]] - group.blocks[0].offset for ring, group in zip(rings, groups, strict=True)]


def lowest_fit(
    members: Sequence[Member], conflicts: Sequence[Sequence[int]], order: Iterable[int]
) -> tuple[list[int], list[int]]:
    """Where each block starts and ends, if the groups are placed in `order`, which names one block of each.

    `conflicts` lists, for each block, those of other groups that it must not overlap.
    """
    # A block that is not yet placed counts as an empty one at offset 0.
    starts, ends = [0] * len(members), [0] * len(members)
    start_of = starts.__getitem__
    for number in order:
        size, offset, base, alignment, following = members[number]
        # Each block pushes its group up to its own next gap, until a whole round leaves the group where it is.
        last_to_push = number
        while True:
            start = base + offset
            for other in sorted(conflicts[number], key=start_of):
                if start + size <= starts[other]:
                    break
                if ends[other] > start:
                    start = ends[other] + (offset - ends[other]) % alignment
                    last_to_push = number
            starts[number], ends[number] = start, start + size
            if following == last_to_push:
                break
            base, number = start - offset, following
            size, offset, _, _, following = members[number]
    return starts, ends
