"""The instructions of each layer of the delegates that are C, from what `sources/board_layers.c` records."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from exir_firmware.board.link import Link
from exir_firmware.board.machines import Machine

_ROUNDS = 256  # as in board_layers.c
_EMPTY_CALL = 3  # an argument, a branch and a return
_WORDS_PER_SLOT = 4


@dataclass(frozen=True)
class Layer:
    """A layer of C, or neighbouring ones of one `name`, which is the user's text. In a loop it has several `runs`."""

    name: str
    instructions: int
    runs: int


class LayerCounter:
    """Reads the board's records, and takes the hooks' own instructions out of them. It first reads what those are."""

    def __init__(self, names: Sequence[Sequence[str]], link: Link, machine: Machine) -> None:
        self._names, self._link, self._machine = names, link, machine
        self.layers: tuple[Layer, ...] = ()
        self.overhead = 0
        """The instructions that the hooks added to the latest call."""
        if names:
            empty, *hooks = link.receive_words(3)
            self._before, self._after = (round(machine.instructions(t - empty) / _ROUNDS) + _EMPTY_CALL for t in hooks)

    def receive(self) -> None:
        layers, self.overhead = [], 0
        for names in self._names:
            (_, starts), *slots = (self._slot() for _ in range(1 + len(names)))
            self.overhead += starts * self._before + sum(runs for _, runs in slots) * self._after
            each = [
                Layer(name, max(instructions - runs * self._after, 0), runs)
                for name, (instructions, runs) in zip(names, slots, strict=True)
                if runs
            ]
            layers += [_merged(list(alike)) for _, alike in groupby(each, lambda layer: layer.name)]
        self.layers = tuple(layers)

    def _slot(self) -> tuple[int, int]:
        low, high, runs, _ = self._link.receive_words(_WORDS_PER_SLOT)
        return self._machine.instructions(high << 32 | low), runs


def _merged(alike: Sequence[Layer]) -> Layer:
    return Layer(alike[0].name, sum(layer.instructions for layer in alike), alike[0].runs)
