"""The user's limits on memory: how far an attempt exceeds them, and what to say about that."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from arm_passes import Origin, origin_of
from arm_passes.program import constant_of
from exir_firmware import CACHE_LINE, Footprint, footprint
from exir_schema import Program, serialize_program
from tosac.errors import TosacError
from tosac.guard import translated
from tosac.options import Options
from tosac.pipeline.delegates import Attempt
from tosac.pipeline.outcome import node_behind

_NAMED = 5
_NEAR_THE_PEAK = 0.98
_STOCK_FAST_SCRATCH = 384 * 1024


@dataclass(frozen=True)
class Limits:
    options: Options
    build: Callable[[Attempt, bool], Program]
    """Makes an attempt's program, in which inputs and outputs may share memory or not."""
    counts_flash: bool = True

    def ram(self, attempt: Attempt) -> int:
        return self._footprint(attempt).ram

    def flash(self, attempt: Attempt) -> int:
        return len(serialize_program(self._program(attempt), verify=False))

    def room(self, attempt: Attempt) -> int | None:
        """What `max_ram` leaves for the delegates, in whole cache lines."""
        limit = self.options.max_ram
        return limit and max(limit - self._footprint(attempt).others, 0) // CACHE_LINE * CACHE_LINE

    def _program(self, attempt: Attempt) -> Program:
        return self.build(attempt, self.options.overlap_io)

    def _footprint(self, attempt: Attempt) -> Footprint:
        runtime, overlap_io = self.options.runtime, self.options.overlap_io
        with translated():
            return footprint(self._program(attempt), runtime, overlap_io, attempt.scratch, attempt.fast_scratch)

    def ram_excess(self, attempt: Attempt) -> int:
        total, sram = self.options.max_ram, self.options.max_sram
        return max(self.ram(attempt) - total if total else 0, attempt.sram - sram if sram else 0, 0)

    def flash_excess(self, attempt: Attempt) -> int:
        limit = self.options.max_flash
        return max(self.flash(attempt) - limit, 0) if limit and self.counts_flash else 0

    def is_exceeded(self, attempt: Attempt) -> bool:
        return bool(self.ram_excess(attempt) or self.flash_excess(attempt))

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
            raise TosacError(
                f"{shortfall('flash', flash, options.max_flash)} {' '.join(self._advice_on_flash(attempt))}"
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

    def _advice_on_flash(self, attempt: Attempt) -> Iterator[str]:
        owned = Counter[Origin | str]()
        for owner, size in _constants(attempt):
            owned[owner] += size
        if owned:
            largest = "; ".join(f"{size:,} bytes for {owner}" for owner, size in owned.most_common(_NAMED))
            yield f"Before compression, the largest constants are {largest}."
        if not any(partition.estimate for partition in attempt.partitions):
            yield "Use a smaller model, or compile for an Ethos-U, whose weights are quantized and compressed."
        elif self.options.weight_bits == "auto":
            yield "The weights are as coarse as they can be, so use a smaller model."
        else:
            yield "Try coarser weights (--weight-bits auto or --weight-bits 4), or a smaller model."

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


def _constants(attempt: Attempt) -> Iterator[tuple[Origin | str, int]]:
    """The size of each, with an operator that reads it."""
    origins = _origins(attempt)
    for partition in attempt.partitions:
        readers = {value: operator.location for operator in partition.graph.operators for value in operator.inputs}
        yield from (
            (origins.get(node, node), value.data.nbytes) for value, node in readers.items() if value.data is not None
        )
    for node in attempt.lowered.program.module.graph.nodes:
        if node.users and (data := constant_of(node)) is not None:
            yield origin_of(next(iter(node.users))), data.nbytes


def _origins(attempt: Attempt) -> dict[str, Origin]:
    return {placement.name: placement.origin for placement in attempt.lowered.placements}


def _largest(attempt: Attempt, tensors: Iterable[tuple[str, int]]) -> str:
    origins = _origins(attempt)
    owned = dict.fromkeys((origins.get(node, node), size) for node, size in tensors)
    ranked = sorted(owned, key=lambda tensor: tensor[1], reverse=True)
    return "; ".join(f"{size:,} bytes for {owner}" for owner, size in ranked[:_NAMED])
