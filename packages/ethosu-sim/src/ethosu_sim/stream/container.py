"""The driver's wrapping of a command stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ethosu_sim.errors import DamagedPayloadError
from ethosu_sim.npu import Npu
from ethosu_sim.payload import Bytes

_CONFIGURE, _COMMANDS, _FILLER = 1, 2, 5
_TWO_WORDS = 0x4000


@dataclass(frozen=True)
class CommandStream:
    """The words that the NPU reads, and the NPU that they were made for."""

    npu: Npu
    words: memoryview

    @classmethod
    def read(cls, data: Bytes) -> "CommandStream":
        """`data` is `COP1`, then actions for the driver, each tagged by its low byte."""
        return cls._found(data)[0]

    @classmethod
    def rewrapped(cls, data: Bytes, words: Sequence[int]) -> bytes:
        """`data` with other words for the NPU."""
        stream, start = cls._found(data)
        if len(words) >> 24:
            raise DamagedPayloadError("the commands are too many for the driver's header")
        action = _COMMANDS | len(words) >> 16 << 8 | (len(words) & 0xFFFF) << 16
        before, after = bytes(data[: 4 * (start - 1)]), bytes(data[4 * (start + len(stream.words)) :])
        return before + np.array([action, *words], "<u4").tobytes() + after

    @classmethod
    def _found(cls, data: Bytes) -> tuple["CommandStream", int]:
        """The stream, and the word at which it starts."""
        if bytes(data[:4]) != b"COP1" or len(data) % 4:
            raise DamagedPayloadError("the commands are not whole words that start with COP1")
        words, position, npu = np.frombuffer(data, "<u4").astype(np.uint32).data, 1, None
        while position < len(words):
            action, position = words[position], position + 1
            if action & 0xFF == _CONFIGURE and position < len(words):
                npu, position = Npu.from_config_word(words[position]), position + 2
            elif action & 0xFF == _COMMANDS and npu is not None:
                length = action >> 16 | (action & 0xFF00) << 8
                if position + length > len(words):
                    break
                return cls(npu, words[position : position + length]), position
            elif action & 0xFF != _FILLER:
                raise DamagedPayloadError(f"the driver's action {action:#010x} is unknown or out of place")
        raise DamagedPayloadError("the commands are cut short")

    def commands(self, start: int = 0) -> Iterator[tuple[int, int, int]]:
        """The byte offset, code and value of each command. A second word lies above the 16 bits of the first."""
        words = enumerate(self.words[start // 4 :], start // 4)
        for position, word in words:
            value = word >> 16
            if word & _TWO_WORDS:
                if (second := next(words, None)) is None:
                    raise DamagedPayloadError("the last command is cut short")
                value |= second[1] << 16
            yield 4 * position, word & 0xFFFF, value
