"""The standard weight format, which all three NPUs decode as they run.

A stream is a series of slices. A slice codes each weight as an index into a palette of the commonest values, or past
it into all values. The index is a Golomb-Rice code: a quotient in unary, and a remainder of a fixed width. In sparse
slices, the number of zeros after each weight is a second such code.

So that hardware can decode twelve codes in a cycle, their bits are regrouped into chunks: first the unary parts, and
one chunk later the remainders. Only finding the chunks is sequential here; NumPy then decodes all of them at once.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.errors import DamagedPayloadError

_SLOTS = 12
_CHUNKS_AT_ONCE = 4096
_NO_ZERO_RUNS, _END = 6, 7
_UNCOMPRESSED = 7
_ONES = [bin(bits).count("1") for bits in range(1 << _SLOTS)]
_MASKS = [(1 << width) - 1 for width in range(_SLOTS + 1)]
# How many codes a chunk ends, by whether quotients stop at 2, by how many second bits it has, and by those bits.
_ENDED = {
    False: [bytes(_SLOTS - _ONES[bits] for bits in range(mask + 1)) * ((1 << _SLOTS) // (mask + 1)) for mask in _MASKS],
    True: [bytes([_SLOTS]) * (1 << _SLOTS)] * len(_MASKS),
}


def unfold(codes: Array) -> Array:
    """A value is stored as its magnitude above a sign bit."""
    return np.where(codes & 1, -(codes >> 1), codes >> 1).astype(np.int16)


def _steps_by_half() -> Array:
    """A weight's slot adds 0, 1 or 2 to its quotient: a first bit, and only where that is set, a second one.

    This table gives six slots' steps, for their six first bits and the second bits that follow.
    """
    first, second = np.arange(1 << 12)[:, None] & 63, np.arange(1 << 12)[:, None] >> 6
    is_set = first >> np.arange(6) & 1
    return np.asarray(is_set + (is_set & second >> np.cumsum(is_set, 1) - is_set), np.uint8)


_STEPS = _steps_by_half()
_VALUES = unfold(np.arange(1024))


@dataclass(frozen=True)
class _Chunks:
    """One slice's chunks of one kind of code."""

    unary: Array
    """Each chunk's first bits, and above them its second bits."""
    remainders: Array
    """The bit at which each chunk's remainders start."""
    count: int
    width: int
    slots: int
    continuing: int
    """The step after which a quotient goes on into the next slot."""


@dataclass(frozen=True)
class _Slice:
    palette: Array
    is_sparse: bool
    indices: Array | None = None
    """None where they have yet to be decoded from chunks."""


class _Reader:
    def __init__(self, stream: bytes) -> None:
        padded = stream + bytes(32)
        self.length, self.position = 8 * len(stream), 0
        self.octets = np.frombuffer(stream, np.uint8)
        self.wide: Array = np.ndarray(len(stream) + 25, "<u8", padded, strides=(1,))
        self.window = np.ndarray(len(stream) + 1, "<u4", padded, strides=(1,)).astype(np.uint32).data
        self.weights, self.zeros = list[_Chunks](), list[_Chunks]()

    def take(self, width: int) -> int:
        start, self.position = self.position, self.position + width
        return self.window[start >> 3] >> (start & 7) & (1 << width) - 1

    def palette(self) -> tuple[Array, int]:
        """The weight for each index, and the width of an uncompressed index."""
        offset, size, bits = self.take(5), self.take(5), self.take(3) + 2
        entries = [self.take(bits) for _ in range(size and size + 1)]
        return np.concatenate((_VALUES[entries], _VALUES[offset:]))[:512], size.bit_length() or bits

    def plain_slice(self, count: int, width: int) -> Array:
        """The indices of an uncompressed slice without zero runs. They simply follow each other."""
        start, self.position = self.position, self.position + count * width
        if width == 8 and start % 8 == 0:
            return self.octets[start // 8 : self.position // 8]
        starts = np.arange(start, self.position, width)
        return np.asarray(np.asarray(self.window)[starts >> 3] >> (starts & 7) & (1 << width) - 1)

    def dense_slice(self, count: int, width: int, truncated: bool) -> tuple[Array, Array]:
        """`sparse_slice` without zero runs. Most weights pass through here, so it notes only where chunks start."""
        window, position, ones_in, ended_by, starts = self.window, self.position, _ONES, _ENDED[truncated], array("q")
        note, pending = starts.append, 0
        while count > 0:
            note(position)
            bits = window[position >> 3] >> (position & 7)
            ones = ones_in[bits & 0xFFF]
            position += 12 + ones + pending
            ended = ended_by[ones][bits >> 12 & 0xFFF]
            pending = ended * width
            count -= ended
        self.position = position + pending + count * width
        firsts = np.frombuffer(starts, np.int64)
        unary = np.asarray(window)[firsts >> 3] >> (firsts & 7).astype(np.uint8)
        return unary, np.append((firsts + 12 + np.bitwise_count(unary & 0xFFF))[1:], position)

    def sparse_slice(
        self, count: int, width: int, slots: int, kind: str, runs: int, run_width: int
    ) -> tuple[Array, Array]:
        """Chunks of weights and of zero runs take turns, so that neither gets far ahead. The latter are noted here.

        For the former, it returns what `_Chunks` holds.
        """
        window, position = self.window, self.position
        unary, starts, runs_unary, runs_starts = (list[int]() for _ in range(4))
        run_slots, found, runs_found, pending, runs_pending = _SLOTS if run_width < 3 else 8, 0, 0, -1, -1
        while True:
            has_weights, has_runs = found < count and found - runs_found < 8, runs_found <= min(found, runs - 1)
            first = second = 0
            ended = runs_ended = -1
            if has_weights and kind != "plain":
                first = window[position >> 3] >> (position & 7) & 0xFFF
                position += 12
            if has_runs:
                bits = window[position >> 3] >> (position & 7) & _MASKS[run_slots]
                position += run_slots
                runs_unary.append(bits)
                runs_ended = min(run_slots - _ONES[bits], runs - runs_found)
                runs_found += runs_ended
            if has_weights:
                second = window[position >> 3] >> (position & 7) & _MASKS[_ONES[first]]
                position += _ONES[first]
                unary.append(first | second << 12)
                ended = min(slots - _ONES[second] * (kind == "full"), count - found)
                found += ended
            if pending >= 0:
                starts.append(position)
                position += pending * width
            if runs_pending >= 0:
                runs_starts.append(position)
                position += runs_pending * run_width
            pending, runs_pending = ended, runs_ended
            if not (has_weights or has_runs):
                break
        self.position = position
        self.zeros.append(
            _Chunks(np.array(runs_unary, np.uint32), np.array(runs_starts), runs, run_width, run_slots, 1)
        )
        return np.array(unary, np.uint32), np.array(starts)

    def codes(self, slices: list[_Chunks]) -> Iterator[Array]:
        """The numbers that each slice's chunks hold. Several slices at a time suit both NumPy and the cache."""
        size, first = 0, 0
        for end, chunks in enumerate(slices, 1):
            size += len(chunks.unary)
            if size >= _CHUNKS_AT_ONCE or end == len(slices):
                yield from self._codes(slices[first:end])
                size, first = 0, end

    def _codes(self, slices: list[_Chunks]) -> list[Array]:
        lengths, counts, *columns = np.array(
            [(len(s.unary), s.count, s.width, s.slots, s.continuing) for s in slices]
        ).T
        width, slots, continuing = (np.repeat(column.astype(np.uint8), lengths) for column in columns)
        unary, ends = np.concatenate([chunks.unary for chunks in slices]), lengths.cumsum()
        low, second = unary & 63, unary >> 12
        halves = low | (second & 63) << 6, unary >> 6 & 63 | (second >> np.bitwise_count(low) & 63) << 6
        steps = _STEPS.take(np.stack(halves, 1), axis=0).reshape(-1, _SLOTS)

        is_end = steps != np.repeat(continuing, _SLOTS).reshape(-1, _SLOTS)
        is_end[slots < _SLOTS, 8:] = False
        is_end[ends - 1, -1] = True  # what pads a slice must not run on into the next
        quotients = np.diff(steps.cumsum(dtype=np.int32)[is_end.ravel()], prepend=np.int32(0))
        ended = np.bitwise_count(is_end.view(np.uint32)).astype(np.intp) @ np.ones(3, np.intp)

        starts = np.concatenate([chunks.remainders for chunks in slices])
        remainders = np.empty((_SLOTS, len(unary)), np.uint16)
        for half in (0, 6):
            start = starts + half * width
            bits = self.wide[start >> 3] >> (start & 7).astype(np.uint8)
            for slot in range(half, half + 6):
                remainders[slot] = bits
                bits >>= width
        remainders &= (np.uint16(1) << width) - np.uint16(1)
        is_used = (np.arange(_SLOTS) < np.arange(_SLOTS + 1)[:, None]).take(ended, axis=0)
        numbers = quotients << np.repeat(width, ended) | remainders.T[is_used]
        firsts = (ended.cumsum() - ended)[ends - lengths]
        return [numbers[first : first + count] for first, count in zip(firsts.tolist(), counts.tolist(), strict=True)]


def decode_standard(stream: bytes, count: int) -> Array:
    """The stream's weights, of which there must be `count`."""
    reader = _Reader(stream)
    try:
        slices = _find_slices(reader, count)
        indices, runs = reader.codes(reader.weights), reader.codes(reader.zeros)
        weights, position = np.zeros(count, np.int16), 0
        for part in slices:
            palette, index = part.palette, next(indices) if part.indices is None else part.indices
            if part.is_sparse:
                zeros = next(runs)
                leading = int(zeros[0]) if len(zeros) > len(index) else 0
                following = zeros[-len(index) :]
                ends = (following + 1).cumsum() + (position + leading)
                weights[ends - following - 1], position = palette.take(index), int(ends[-1])
            else:
                weights[position : position + len(index)] = palette.take(index)
                position += len(index)
    except (IndexError, ValueError):
        raise DamagedPayloadError(
            f"a weight stream is damaged, or does not have the kernel's {count} weights"
        ) from None
    if position != count:
        raise DamagedPayloadError(f"a weight stream has {position} weights, but the kernel takes {count}")
    return weights


def _find_slices(reader: _Reader, most: int) -> list[_Slice]:
    """The slices, whose chunks it leaves with the reader. Raises IndexError or ValueError for what makes no sense."""
    slices: list[_Slice] = []
    palette, plain_width = None, 0
    while reader.length - reader.position >= 3:
        if (run_width := reader.take(3)) == _END:
            reader.position += -reader.position % 8
            continue
        count, width, truncated, is_new = reader.take(15) + 1, reader.take(3), reader.take(1), reader.take(1)
        if is_new:
            palette, plain_width = reader.palette()
        if palette is None or run_width in (4, 5) or width == 6 or (most := most - count) < 0:
            raise ValueError
        kind = "plain" if width == _UNCOMPRESSED else "truncated" if truncated else "full"
        width = plain_width if kind == "plain" else width
        slots = 8 if width > 5 else _SLOTS
        if run_width != _NO_ZERO_RUNS:
            found = reader.sparse_slice(count, width, slots, kind, count + is_new, run_width)
        elif kind == "plain":
            slices.append(_Slice(palette, is_sparse=False, indices=reader.plain_slice(count, width)))
            continue
        else:
            found = reader.dense_slice(count, width, kind == "truncated")
        reader.weights.append(_Chunks(*found, count, width, slots, continuing=2 if kind == "full" else 3))
        slices.append(_Slice(palette, is_sparse=run_width != _NO_ZERO_RUNS))
    if reader.position > reader.length:
        raise IndexError
    return slices
