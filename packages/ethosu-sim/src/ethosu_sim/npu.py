"""The eleven configurations, and what sets them apart."""

from dataclasses import dataclass
from typing import Literal

from ethosu_sim.errors import DamagedPayloadError

Family = Literal["u55", "u65", "u85"]

TABLE_RAM = 2048

_FAMILIES: dict[int, Family] = {0: "u55", 1: "u65", 2: "u85"}
_SIZES: dict[Family, tuple[int, ...]] = {
    "u55": (32, 64, 128, 256),
    "u65": (256, 512),
    "u85": (128, 256, 512, 1024, 2048),
}


@dataclass(frozen=True)
class Npu:
    """One configuration. As a string it is Vela's name for it, such as `ethos-u55-128`."""

    family: Family
    macs: int

    @classmethod
    def from_config_word(cls, word: int) -> "Npu":
        family, macs = _FAMILIES.get(word >> 28), 1 << (word & 15)
        if family is None or macs not in _SIZES[family]:
            raise DamagedPayloadError(f"the configuration word {word:#010x} names no Ethos-U")
        return cls(family, macs)

    def __str__(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def weight_decoders(self) -> int:
        """Each has a weight stream of its own. Those of a U65 belong to its two cores."""
        return min(max(self.macs // 256, 1), 4)

    @property
    def dmas_in_flight(self) -> int:
        return {"u55": 1, "u65": 2, "u85": 4}[self.family]

    @property
    def table_address(self) -> int:
        """Where look-up tables start. The U85 has a RAM for them; the others use the end of their working RAM."""
        return 0 if self.family == "u85" else {32: 16, 64: 16, 128: 24}.get(self.macs, 48) * 1024 - TABLE_RAM

    @property
    def keeps_tables(self) -> bool:
        """The smallest NPUs put their accumulators there whenever an operation has no table."""
        return self.macs > 64
