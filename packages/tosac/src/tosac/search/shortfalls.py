"""What to tell a user whose program is beyond a limit on memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

from arm_passes import Origin, origin_of
from arm_passes.program import constant_of
from tosa_opt import location_behind
from tosac.errors import ShortfallError, shortfall
from tosac.guard import about
from tosac.options import Options
from tosac.pipeline import CompiledParts
from tosac.search.builds import Build

_NAMED = 5
_NEAR_THE_PEAK = 0.98
_STOCK_FAST_SCRATCH = 384 * 1024


def check_memory(build: Build, options: Options) -> None:
    """Raises `TosacError` if a limit is exceeded, or if the runtime cannot run the program."""
    limits = ("SRAM", "sram", options.max_sram), ("RAM", "ram", options.max_ram), ("flash", "flash", options.max_flash)
    _ = build.footprint
    exceeded = [
        (memory, attrgetter(cost), most) for memory, cost, most in limits if most and getattr(build, cost) > most
    ]
    if not exceeded:
        return
    alone = {method: build.part([method.method.name]) for method in build.builder.project.methods}
    for memory, cost, most in exceeded:
        for method, own in alone.items():
            if cost(own) > most:
                with about(method.label):
                    advice = _advice(memory, own, options)
                    raise ShortfallError(" ".join([shortfall(memory, cost(own), most), *advice]), memory)
    memory, cost, most = exceeded[0]
    needs = ", ".join(f"{method.method.name} {cost(own):,}" for method, own in alone.items())
    raise ShortfallError(
        f"{shortfall(memory, cost(build), most)} Alone, the methods need: {needs}. "
        "Use fewer methods or sizes, or smaller ones.",
        memory,
    )


def memory_warnings(build: Build, options: Options) -> Iterator[str]:
    """Says where the program needs RAM that the user may not expect."""
    if build.sram and options.max_sram and not options.max_ram and build.ram > options.max_sram:
        yield (
            f"The NPU's SRAM is within the limit of {options.max_sram:,} bytes, but firmware must reserve "
            f"{build.ram:,} bytes of RAM in all. max_ram (--max-ram) bounds that total."
        )
    is_plain = (options.memory_mode or "").lower() == "dedicated_sram" and not options.max_sram
    if is_plain and build.fast_scratch > _STOCK_FAST_SCRATCH:
        yield (
            f"The program needs {build.fast_scratch:,} bytes of fast scratch, but ExecuTorch's stock firmware "
            f"supplies {_STOCK_FAST_SCRATCH:,} and does not check. Supply more, or use Dedicated_Sram_384KB."
        )


def _advice(memory: str, alone: Build, options: Options) -> Iterable[str]:
    if memory == "SRAM":
        return _peak(alone.compiled[0]), "Use a smaller input, or a memory mode that keeps the arena elsewhere."
    return _advice_on_ram(alone, options) if memory == "RAM" else _advice_on_flash(alone, options)


def _advice_on_flash(alone: Build, options: Options) -> Iterator[str]:
    owned = Counter[Origin | str]()
    for owner, size in _constants(alone.compiled[0]):
        owned[owner] += size
    if owned:
        largest = "; ".join(f"{size:,} bytes for {owner}" for owner, size in owned.most_common(_NAMED))
        yield f"Before compression, the largest constants are {largest}."
    if not alone.estimates:
        yield "Use a smaller model, or compile for an Ethos-U, whose weights are quantized and compressed."
    elif options.weight_bits == "auto":
        yield "The weights are as coarse as they can be, so use a smaller model."
    else:
        yield "Try coarser weights (--weight-bits auto or --weight-bits 4), or a smaller model."


def _advice_on_ram(alone: Build, options: Options) -> Iterator[str]:
    if scratch := alone.scratch + alone.fast_scratch:
        rest = alone.ram - scratch
        yield f"Of that, {rest:,} are for the inputs, the outputs and the kernels, and {scratch:,} for the delegates."
        yield _peak(alone.compiled[0])
    has_float_io = scratch and options.io == "float" and not options.ports
    yield "Use integer inputs and outputs (--io int8), or a smaller input." if has_float_io else "Use a smaller input."


def _peak(method: CompiledParts) -> str:
    estimate = max((p.estimate for p in method.partitions if p.estimate), key=lambda estimate: estimate.scratch)
    origins, most = method.origins, max((layer.sram for layer in estimate.layers), default=0)
    nodes = (location_behind(layer.name) for layer in estimate.layers if layer.sram >= most * _NEAR_THE_PEAK)
    layers = [*dict.fromkeys(str(origins[node]) for node in nodes if node in origins)][:_NAMED]
    largest = _largest(method, ((location_behind(use.name), use.size) for use in estimate.tensors))
    setters = f" Its peak is set by {'; '.join(layers)}." if layers else ""
    return f"The largest tensors are {largest}. That is the least of all schedules and tilings tried.{setters}"


def _constants(method: CompiledParts) -> Iterator[tuple[Origin | str, int]]:
    """The size of each constant, with an operator that reads it."""
    origins = method.origins
    for partition in method.partitions:
        readers = {value: operator.label for operator in partition.graph.operators for value in operator.inputs}
        yield from (
            (origins.get(node, node), value.data.nbytes) for value, node in readers.items() if value.data is not None
        )
    for node in method.lowered.program.module.graph.nodes:
        if node.users and (data := constant_of(node)) is not None:
            yield origin_of(next(iter(node.users))), data.nbytes


def _largest(method: CompiledParts, tensors: Iterable[tuple[str, int]]) -> str:
    origins = method.origins
    owned = dict.fromkeys((origins.get(node, node), size) for node, size in tensors)
    ranked = sorted(owned, key=lambda tensor: tensor[1], reverse=True)
    return "; ".join(f"{size:,} bytes for {owner}" for owner, size in ranked[:_NAMED])
