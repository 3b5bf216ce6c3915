"""The choices that shape one compilation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tosac.errors import TosacError, choose

if TYPE_CHECKING:
    from arm_passes import ArmPass, Rule

PRECISIONS = ("int8", "a16w8", "auto")
OVERRIDES = ("int8", "a16w8", "a16w16", "int4", "float")
WEIGHT_BITS: tuple[int | str, ...] = (8, 4, "auto")
IO_TYPES = ("float", "int8", "int16", "uint8")
GOALS = ("performance", "size")
ALL_PORTS = "*"

Sizes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
"""For each dynamic input, a shape or several."""
MeanAndStd: TypeAlias = tuple[float | Sequence[float], float | Sequence[float]]


@dataclass(frozen=True)
class Options:
    """The keywords of `tosac.compile`, checked, with every choice in lower case. docs/options.md explains them."""

    precision: str = "int8"
    min_sqnr_db: float | None = None
    weight_bits: int | str = 8
    overrides: Mapping[str, str] = field(default_factory=dict)
    io: str = "float"
    channels_last_io: bool = False
    fallback: bool = True
    optimize: str = "performance"
    max_sram: int | None = None
    max_flash: int | None = None
    tune: float = 0
    sizes: Sizes | None = None
    passes: Sequence[ArmPass] = ()
    rules: Sequence[Rule] = ()
    dump_passes: Path | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    vela_config: Path | None = None
    verify: bool = True
    max_ram: int | None = None
    fast_weights: bool = True
    """No keyword. Whether a U85 may store weights uncompressed to read them faster; a search for flash forbids it."""
    ports: Mapping[str, str] = field(default_factory=dict)
    """What `io` says of single ports: a type, or the input to which an output is tied."""
    normalize: Mapping[str, MeanAndStd] = field(default_factory=dict)

    @property
    def asks_for_size(self) -> bool:
        return self.optimize == "size" or self.max_flash is not None

    def __post_init__(self) -> None:
        normalized = {
            "precision": choose("precision", self.precision, PRECISIONS),
            "weight_bits": _weight_bits(self.weight_bits),
            "io": choose("I/O type", self.io, IO_TYPES),
            "optimize": choose("optimization goal", self.optimize, GOALS),
            "overrides": {key: choose(f"precision for {key}", to, OVERRIDES) for key, to in self.overrides.items()},
        }
        for name, value in normalized.items():
            object.__setattr__(self, name, value)
        has_target, chooses_weights = self.min_sqnr_db is not None, self.weight_bits == "auto"
        if (self.precision == "auto") != has_target and not (has_target and chooses_weights):
            raise TosacError(
                "Precision auto and an accuracy target go together: give both precision='auto' and min_sqnr_db "
                "(--precision auto --min-sqnr-db N), or neither. weight_bits='auto' can take the target too."
            )
        if chooses_weights and not has_target and self.max_flash is None:
            raise TosacError(
                "weight_bits='auto' needs something to aim for. Give max_flash (--max-flash), min_sqnr_db "
                "(--min-sqnr-db) or both."
            )
        if self.min_sqnr_db is not None and not math.isfinite(self.min_sqnr_db):
            raise TosacError(f"The accuracy target is {self.min_sqnr_db} dB. Give a finite number, such as 30.")
        if not 0 <= self.tune < math.inf:
            raise TosacError(f"The tuning budget is {self.tune} seconds. Give a positive number, or 0 for no tuning.")
        for memory, limit in (("RAM", self.max_ram), ("SRAM", self.max_sram), ("flash", self.max_flash)):
            if limit is not None and not (isinstance(limit, int) and limit > 0):
                raise TosacError(f"The {memory} limit is {limit!r}. Give a positive whole number of bytes.")


def _weight_bits(given: int | str) -> int | str:
    for choice in WEIGHT_BITS:
        if given == choice or str(given).strip().lower() == str(choice):
            return choice
    raise TosacError(f"Weights cannot have {given!r} bits. Choose 8 or 4, or auto.")


def split_io(io: str | Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The type of all ports, and what is said of single ones."""
    ports = dict(io) if isinstance(io, Mapping) else {ALL_PORTS: io}
    return ports.pop(ALL_PORTS, Options.io), ports
