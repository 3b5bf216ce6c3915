"""The one budget that every build is judged against."""

from dataclasses import dataclass

from exir_firmware import CACHE_LINE
from tosac.options import Options
from tosac.search.builds import Build


@dataclass(frozen=True)
class Limits:
    """What the user allows of each cost, and which of the others to spend least of."""

    ram: int | None
    sram: int | None
    flash: int | None
    sqnr_db: float
    prefers_size: bool
    adapts_weights: bool
    """Whether the weights' steps will meet the limit on flash, so that no cycles need be given for it."""

    @staticmethod
    def of(options: Options) -> "Limits":
        memory = options.max_ram, options.max_sram, options.max_flash
        goals = options.optimize == "size", options.weight_bits == "auto"
        return Limits(*memory, options.min_sqnr_db, *goals)

    def ram_excess(self, build: Build) -> int:
        return max(build.ram - self.ram if self.ram else 0, build.sram - self.sram if self.sram else 0, 0)

    def flash_excess(self, build: Build) -> int:
        return max(build.flash - self.flash, 0) if self.flash else 0

    def are_exceeded(self, build: Build) -> bool:
        return bool(self.ram_excess(build) or self.flash_excess(build))

    def room(self, build: Build) -> int | None:
        """What the limit on RAM leaves for the delegates, in whole cache lines."""
        return self.ram and max(self.ram - build.footprint.others, 0) // CACHE_LINE * CACHE_LINE

    def rank(self, build: Build) -> tuple[int, ...]:
        """Of builds with the same numbers, the lowest is the best.

        Work on the CPU has no estimate of its cycles, so it must never look like a gain.
        """
        on_host = sum(node.delegate is None for method in build.compiled for node in method.lowered.placements)
        excess = self.ram_excess(build) + (0 if self.adapts_weights else self.flash_excess(build))
        return on_host, excess, build.sram if self.prefers_size else 0, build.cycles
