"""The user's limits on memory: how far an attempt exceeds them, and what to say about that."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from arm_passes import Origin
from exir_schema import Program, serialize_program
from tosac.errors import TosacError
from tosac.host_memory import host_ram
from tosac.options import Options
from tosac.pipeline.delegates import Attempt
from tosac.pipeline.outcome import node_behind

_NAMED = 5
_NEAR_THE_PEAK = 0.98
_STOCK_FAST_SCRATCH = 384 * 1024


@dataclass(frozen=True)
class Limits:
    options: Options
    build: Callable[[Attempt], Program]
    counts_flash: bool = True

    def ram(self, attempt: Attempt) -> int:
        return host_ram(self.build(attempt)) + attempt.scratch + attempt.fast_scratch

    def flash(self, attempt: Attempt) -> int:
        return len(serialize_program(self.build(attempt), verify=False))

    def room(self, attempt: Attempt) -> int | None:
        """What `max_ram` leaves for the delegates."""
        return self.options.max_ram and max(self.options.max_ram - host_ram(self.build(attempt)), 0)

    def ram_excess(self, attempt: Attempt) -> int:
        total, sram = self.options.max_ram, self.options.max_sram
        return max(self.ram(attempt) - total if total else 0, attempt.sram - sram if sram else 0, 0)

    def flash_excess(self, attempt: Attempt) -> int:
        limit = self.options.max_flash
        return max(self.flash(attempt) - limit, 0) if limit and self.counts_flash else 0

    def check(self, attempt: Attempt) -> None:
        """Raises `TosacError` if a limit is exceeded."""
        options = self.options
        if options.max_sram and attempt.sram > options.max_sram:
            raise TosacError(
                f"{shortfall('SRAM', attempt.sram, options.max_sram)} {_peak(attempt)} "
                "Use a smaller input, or a memory mode that keeps the arena elsewhere."
            )
        if options.max_ram and (ram := self.ram(attempt)) > options.max_ram:
            raise TosacError(f"{shortfall('RAM', ram, options.max_ram)} {' '.join(self._advice_on_ram(attempt))}")
        if options.max_flash and (flash := self.flash(attempt)) > options.max_flash:
            largest = _largest(
                attempt,
                (
                    (operator.location, value.data.nbytes)
                    for partition in attempt.partitions
                    for operator in partition.graph.operators
                    for value in operator.inputs
                    if value.data is not None
                ),
            )
            advice = (
                "The weights are as coarse as they can be, so use a smaller model."
                if options.weight_bits == "auto"
                else "Try coarser weights (--weight-bits auto or --weight-bits 4), or a smaller model."
            )
            raise TosacError(
                f"{shortfall('flash', flash, options.max_flash)} The largest tensors are {largest or 'on the CPU'}. "
                f"{advice}"
            )

    def warnings(self, attempt: Attempt) -> Iterator[str]:
        """Of RAM that the user may not expect."""
        options = self.options
        if attempt.sram and options.max_sram and not options.max_ram and (ram := self.ram(attempt)) > options.max_sram:
            yield (
                f"The NPU's SRAM is within the limit of {options.max_sram:,} bytes, but firmware must reserve {ram:,} "
                "bytes of RAM in all. max_ram (--max-ram) bounds that total."
            )
        is_plain = (options.memory_mode or "").lower() == "dedicated_sram" and not options.max_sram
        if is_plain and attempt.fast_scratch > _STOCK_FAST_SCRATCH:
            yield (
                f"The program needs {attempt.fast_scratch:,} bytes of fast scratch, but ExecuTorch's stock firmware "
                f"supplies {_STOCK_FAST_SCRATCH:,} and does not check. Supply more, or use Dedicated_Sram_384KB."
            )

    def _advice_on_ram(self, attempt: Attempt) -> Iterator[str]:
        if npu := attempt.scratch + attempt.fast_scratch:
            host = self.ram(attempt) - npu
            yield f"Of that, {host:,} are for the inputs, the outputs and the CPU, and {npu:,} for the NPU."
            yield _peak(attempt)
        has_float_io = npu and self.options.io == "float" and not self.options.ports
        yield (
            "Use integer inputs and outputs (--io int8), or a smaller input."
            if has_float_io
            else "Use a smaller input."
        )


def shortfall(memory: str, needed: int, limit: int) -> str:
    return f"The program needs {needed:,} bytes of {memory}, {needed - limit:,} more than the limit of {limit:,}."


def _peak(attempt: Attempt) -> str:
    estimate = max((p.estimate for p in attempt.partitions if p.estimate), key=lambda estimate: estimate.scratch)
    origins, most = _origins(attempt), max((layer.sram for layer in estimate.layers), default=0)
    nodes = (node_behind(layer.name) for layer in estimate.layers if layer.sram >= most * _NEAR_THE_PEAK)
    layers = [*dict.fromkeys(str(origins[node]) for node in nodes if node in origins)][:_NAMED]
    largest = _largest(attempt, ((node_behind(use.name), use.size) for use in estimate.tensors))
    setters = f" Its peak is set by {'; '.join(layers)}." if layers else ""
    return f"The largest tensors are {largest}. That is the least of all schedules and tilings tried.{setters}"


def _origins(attempt: Attempt) -> dict[str, Origin]:
    return {placement.name: placement.origin for placement in attempt.lowered.placements}


def _largest(attempt: Attempt, tensors: Iterable[tuple[str, int]]) -> str:
    origins = _origins(attempt)
    owned = dict.fromkeys((origins.get(node, node), size) for node, size in tensors)
    ranked = sorted(owned, key=lambda tensor: tensor[1], reverse=True)
    return "; ".join(f"{size:,} bytes for {owner}" for owner, size in ranked[:_NAMED])
