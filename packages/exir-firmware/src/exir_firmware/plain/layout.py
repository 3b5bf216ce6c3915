"""Places every buffer in one pool. A value lives where the NPU reads or writes it, unless that would destroy it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exir_firmware.cache_lines import CACHE_LINE, whole_lines
from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.liveness import lifetimes
from exir_firmware.plain.steps import Body

_ALIGNMENT = 16


class _Member(NamedTuple):
    """`offset` counts from the start of its group."""

    offset: int
    size: int
    lifetime: int

    def collides(self, other: "_Member") -> bool:
        overlaps = self.offset < other.offset + other.size and other.offset < self.offset + self.size
        return overlaps and bool(self.lifetime & other.lifetime)


@dataclass(frozen=True)
class Layout:
    offsets: dict[Buffer, int]
    size: int


def plan_layout(bodies: Sequence[Body], states: Collection[Buffer], overlap_io: bool) -> Layout:
    """A state inside one scratch pushes every other scratch aside, so it is also tried with the states apart."""
    times = lifetimes(bodies, states, overlap_io)
    return min((_placed(_groups(bodies, times, apart)) for apart in ((), states)), key=lambda layout: layout.size)


def _groups(bodies: Sequence[Body], times: dict[Buffer, int], apart: Collection[Buffer]) -> list[dict[Buffer, _Member]]:
    """Each scratch with its ports, and with the values that can take a port's place. Any other buffer is alone."""
    groups: dict[Buffer, dict[Buffer, _Member]] = {}
    for buffer, lifetime in times.items():
        owner, offset = buffer.port or (buffer, 0)
        groups.setdefault(owner, {})[buffer] = _Member(offset, buffer.size, lifetime)
    copies = [(*step.reads, *step.writes) for body in bodies for step in body.steps if step.is_copy]
    for pair in sorted(copies, key=lambda pair: -pair[0].size):
        for port, value in pair, pair[::-1]:
            if port.port and value in groups and value not in apart:
                group, member = groups[port.port[0]], _Member(port.port[1], value.size, times[value])
                if not any(map(member.collides, group.values())):
                    group[value] = member
                    del groups[value]
    return list(groups.values())


def _placed(groups: Sequence[dict[Buffer, _Member]]) -> Layout:
    """The largest first, each at the lowest address at which none of its members meets a live one."""
    placed: dict[Buffer, _Member] = {}
    for group in sorted(groups, key=lambda group: -max(member.offset + member.size for member in group.values())):
        alignment = CACHE_LINE if any(buffer.is_scratch for buffer in group) else _ALIGNMENT
        forbidden = sorted(
            (other.offset - member.offset - member.size, other.offset + other.size - member.offset)
            for member in group.values()
            for other in placed.values()
            if member.lifetime & other.lifetime
        )
        base = 0
        for low, high in forbidden:
            if low < base < high:
                base = high + -high % alignment
        placed |= {buffer: member._replace(offset=base + member.offset) for buffer, member in group.items()}
    size = max((member.offset + member.size for member in placed.values()), default=0)
    return Layout({buffer: member.offset for buffer, member in placed.items()}, whole_lines(size))
