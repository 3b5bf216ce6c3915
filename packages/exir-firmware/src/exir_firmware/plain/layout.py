"""Groups the buffers for vm-builder to place. A value lives where the NPU reads or writes it, if it is safe there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from exir_firmware.cache_lines import CACHE_LINE, whole_lines
from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.liveness import lifetimes
from exir_firmware.plain.steps import Body
from vm_builder import Block, Group, place_groups

_ALIGNMENT = 16


@dataclass(frozen=True)
class Layout:
    """The offset of each buffer, in a pool of `size` bytes."""

    offsets: dict[Buffer, int]
    size: int


def plan_layout(bodies: Sequence[Body], states: Collection[Buffer], overlap_io: bool) -> Layout:
    """Places buffers in one pool. A state in one scratch pushes the others aside, so states are also tried apart."""
    times = lifetimes(bodies, states, overlap_io)
    return min((_layout(_groups(bodies, times, apart)) for apart in ((), states)), key=lambda layout: layout.size)


def _groups(bodies: Sequence[Body], times: dict[Buffer, int], apart: Collection[Buffer]) -> list[dict[Buffer, Block]]:
    """Each scratch with its ports, and with the values that can take a port's place. Any other buffer is alone."""
    groups: dict[Buffer, dict[Buffer, Block]] = {}
    for buffer, lifetime in times.items():
        owner, offset = buffer.port or (buffer, 0)
        groups.setdefault(owner, {})[buffer] = Block(buffer.size, lifetime, offset)
    copies = [(*step.reads, *step.writes) for body in bodies for step in body.steps if step.is_copy]
    for pair in sorted(copies, key=lambda pair: -pair[0].size):
        for port, value in pair, pair[::-1]:
            if port.port and value in groups and value not in apart:
                group, block = groups[port.port[0]], Block(value.size, times[value], port.port[1])
                if not any(map(block.collides, group.values())):
                    group[value] = block
                    del groups[value]
    return list(groups.values())


def _layout(groups: Sequence[dict[Buffer, Block]]) -> Layout:
    alignments = [CACHE_LINE if any(buffer.is_scratch for buffer in group) else _ALIGNMENT for group in groups]
    starts = place_groups([Group(list(g.values()), alignment) for g, alignment in zip(groups, alignments, strict=True)])
    offsets = {
        buffer: start + block.offset
        for group, start in zip(groups, starts, strict=True)
        for buffer, block in group.items()
    }
    return Layout(offsets, whole_lines(max((offset + buffer.size for buffer, offset in offsets.items()), default=0)))
