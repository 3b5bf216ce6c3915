"""Where each value of a matrix lies in an uncompressed weight stream, as strided copies.

The convolution has one tap for each term of a weight. Its stream holds, outermost first: blocks of output channels,
steps of input channels, groups of output channels, taps, eights of input channels, and then a cell of one group's
output channels by eight input channels. Wherever that is wider than the matrix, the stream holds zeros.

A slice of a stream has a header of 36 bits, and at most 32,768 weights. So each segment of the stream starts with a
slice of one weight, and another header: ten bytes in all, after which each weight is a whole byte.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

LANES = 8
HEADER_BYTES = 10
FIRST_WEIGHT_BYTE, FIRST_WEIGHT_SHIFT = 4, 4
"""Where the first weight's code lies in the header."""

_ALIGNMENT = 16
_LONGEST_SLICE = 1 << 15
_HEADER_BITS = 36
# No zero runs, uncompressed weights, and a new palette that is empty and has eight bits.
_UNCOMPRESSED = 6 | 7 << 18 | 1 << 22 | 6 << 33


class Axis(NamedTuple):
    """One loop of a copy, with its strides in the matrix and in the stream."""

    extent: int
    source: int
    target: int


class Copy(NamedTuple):
    """Runs of `length` bytes, on a grid. It copies the first term, and the others lie at multiples of `term_stride`."""

    source: int
    target: int
    rows: Axis
    columns: Axis
    length: int


class Segment(NamedTuple):
    """Two slices, which start at byte `start` and hold those steps of those output channels."""

    start: int
    weights: int
    outputs: range
    steps: range

    @property
    def data(self) -> int:
        """Where the first weight would lie, if it were a whole byte too. That is the header's last byte."""
        return self.start + HEADER_BYTES - 1

    @property
    def header(self) -> bytes:
        """With a first weight of zero."""
        second = _UNCOMPRESSED | self.weights - 2 << 3
        return (_UNCOMPRESSED | second << _HEADER_BITS + 8).to_bytes(HEADER_BYTES, "little")


@dataclass(frozen=True)
class Stream:
    """The stream that one core reads, for a matrix with a row of `depth` bytes for each output channel."""

    outputs: int
    depth: int
    row_stride: int
    terms: int
    block: int
    group: int
    is_part_kernel: bool

    @property
    def term_stride(self) -> int:
        return self._step * self.group

    @cached_property
    def segments(self) -> list[Segment]:
        steps = -(-self.depth // self._step)
        steps_that_fit = _LONGEST_SLICE // self._step_bytes(min(self.block, self.outputs))
        channels = max(steps_that_fit // steps, 1) * self.block
        segments, start = [], 0
        for outputs, own in product(_parts(self.outputs, channels), _parts(steps, steps_that_fit)):
            weights = len(own) * sum(self._step_bytes(len(block)) for block in _parts(len(outputs), self.block))
            segments.append(Segment(start, weights, outputs, own))
            start = segments[-1].data + weights
        return segments

    @property
    def end(self) -> int:
        """Where the weights end. At least one byte of all ones follows, to end the stream."""
        return self.segments[-1].data + self.segments[-1].weights

    @property
    def size(self) -> int:
        return self.end + _ALIGNMENT - self.end % _ALIGNMENT

    def padded_parts(self) -> list[range]:
        """Runs of bytes among which lies all the filler."""
        parts: list[range] = []
        for segment in self.segments:
            start, ends_early = segment.data, segment.steps.stop * self._step > self.depth
            for block in _parts(len(segment.outputs), self.block):
                stop = start + len(segment.steps) * self._step_bytes(len(block))
                if self.is_part_kernel or len(block) % self.group:
                    parts.append(range(parts.pop().start if parts and parts[-1].stop == start else start, stop))
                elif ends_early:
                    parts.append(range(stop - self._step_bytes(len(block)), stop))
                start = stop
        return parts

    def copies(self) -> Iterator[Copy]:
        """An operation has two loops besides its channels. It takes the longest two, and is repeated for the others."""
        for source, target, axes, length in (nest for segment in self.segments for nest in self._nests(segment)):
            *outer, rows, columns = sorted(axes, key=lambda axis: (axis.extent, -axis.target))
            for place in product(*(range(axis.extent) for axis in outer)):
                down = sum(index * axis.source for index, axis in zip(place, outer, strict=True))
                along = sum(index * axis.target for index, axis in zip(place, outer, strict=True))
                yield Copy(source + down, target + along, rows, columns, length)

    @property
    def _step(self) -> int:
        """The input channels that each tap takes before the next tap's turn."""
        return LANES if self.is_part_kernel else 4 * LANES

    @property
    def _group_bytes(self) -> int:
        """Of one group in one step. The part-kernel order always has four taps."""
        return self.term_stride * (4 if self.is_part_kernel else self.terms)

    def _step_bytes(self, outputs: int) -> int:
        return -(-outputs // self.group) * self._group_bytes

    def _nests(self, segment: Segment) -> Iterator[tuple[int, int, list[Axis], int]]:
        """The segment's weights as regular nests of loops: the whole blocks, groups, steps and eights, and the rest."""
        row, cell, first_input = self.row_stride, LANES * self.group, segment.steps.start * self._step
        depth = min(self.depth - first_input, len(segment.steps) * self._step)
        block_bytes = len(segment.steps) * self._step_bytes(self.block)
        for block, blocks, outputs in _whole_and_rest(len(segment.outputs), self.block):
            step_bytes = self._step_bytes(outputs)
            for group, groups, channels in _whole_and_rest(outputs, self.group):
                output = segment.outputs.start + block * self.block + group * self.group
                across = [Axis(blocks, self.block * row, block_bytes), Axis(channels, row, LANES)]
                across.append(Axis(groups, self.group * row, self._group_bytes))
                for step, steps, inputs in _whole_and_rest(depth, self._step):
                    for eight, eights, length in _whole_and_rest(inputs, LANES):
                        source = output * row + first_input + step * self._step + eight * LANES
                        target = block * block_bytes + step * step_bytes + group * self._group_bytes + eight * cell
                        along = [Axis(steps, self._step, step_bytes), Axis(eights, LANES, cell)]
                        yield source, segment.data + target, across + along, length


def _parts(total: int, most: int) -> list[range]:
    return [range(start, min(start + most, total)) for start in range(0, total, most)]


def _whole_and_rest(total: int, size: int) -> list[tuple[int, int, int]]:
    """The first index, the number and the size of the whole parts, and then of the one that is left."""
    whole, rest = divmod(total, size)
    return [part for part in ((0, whole, size), (whole, 1, rest)) if part[1] and part[2]]
