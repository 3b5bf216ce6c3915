"""The wording that the text and the page share."""

import math
from collections import Counter
from collections.abc import Iterator

from arm_passes.checks import TaskAccuracy, listed
from cortex_m_backend import DELEGATE as C_DELEGATE
from exir_firmware import CpuShare
from exir_schema import ScalarType
from tosac.pipeline import CompiledSize, Port
from tosac.report.records import BoardFit, Content, Method, PlacedLayer, SaturatedLayer, ScoredOutput

_VERIFIED = "verified: when executed, they give the bits of their TOSA graphs"
_WEIGHTS = {
    "Sram": ", besides the .pte: this memory mode reads its weights from SRAM too",
    "Dram": "; the weights are read from DRAM",
    "OnChipFlash": "; the weights are read from flash",
    "OffChipFlash": "; the weights are read from flash",
}
_COPIED = ", with a copy of the program, which the NPU reads faster there"
_FIRMWARE = {"executorch": "on ExecuTorch", "none": "in plain C"}
_NOT_VERIFIED = "not verified: they have not been executed"
_REFERENCES = {"eager": "the eager float model", "export": "the exported float model"}
_PARTS = {"joined": "joined part", "quiet": "small channels", "noisy": "noisy channels", "centered": "values"}
_MATCHES = {
    "values": "equal values",
    "rare_values": "equal rare values",
    "set": "same set",
    "top_class": "same top class",
}


def size(count: int) -> str:
    return f"{count:,} bytes" if count < 1024 else f"{count / 1024:,.1f} KiB"


def decibels(sqnr: float | None) -> str:
    return "unknown" if sqnr is None else f"{sqnr:.1f} dB"


def printable(text: str) -> str:
    """The text without control characters, so that a name in the user's model cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def place(layer: PlacedLayer) -> str:
    return "CPU" if layer.delegate is None else f"delegate {layer.delegate}"


def is_left_on_cpu(report: Content, layer: PlacedLayer) -> bool:
    """Whether it runs in a kernel, or in the Cortex-M's delegate because the NPU does not take it."""
    return layer.delegate is None or bool(layer.reason and report.delegates[layer.delegate].backend == C_DELEGATE)


def slowest(report: Content) -> list[PlacedLayer]:
    return sorted((layer for layer in report.operators if layer.cycles), key=lambda layer: -layer.cycles)


def overview(report: Content) -> Iterator[tuple[str, str]]:
    speed = report.speed
    on_cpu = sum(is_left_on_cpu(report, layer) for layer in report.operators)
    yield "Target", report.target + (f" ({speed.system_config}, {speed.memory_mode})" if speed else "")
    yield from _board(report.board) if report.board else ()
    weights = _COPIED if report.memory.program_copy else _WEIGHTS.get(report.memory.weights_in or "", "")
    firmware = _FIRMWARE[report.memory.runtime] + weights
    yield "RAM", f"{size(report.memory.ram)} for firmware {firmware}"
    if report.memory.overlap_io:
        yield "Overlap", "to save RAM, inputs and outputs share memory: writing an input destroys the outputs"
    yield "Delegates", str(len(report.delegates))
    if report.verified is not None:
        yield "Payloads", _VERIFIED if report.verified else _NOT_VERIFIED
    yield "On the CPU", f"{on_cpu} of {len(report.operators)} operators"
    yield "CPU kernels", ", ".join(report.cpu_kernels) or "none"
    if speed and len(report.methods) < 2:
        bound = f", {speed.cycles / speed.mac_bound:.1f} times the MAC bound" if speed.mac_bound else ""
        yield "Cycles", f"{speed.cycles:,} ({speed.seconds * 1000:,.3f} ms{bound}), by {_estimator(report)} estimate"
    for method in report.methods:
        yield ("Method", _method(method, report)) if report.methods[1:] else ("CPU's share", _cpu_share(method.cpu))
        yield from (("Size", _size(each)) for each in method.sizes)
    if speed:
        yield from (("Estimate", note) for note in speed.notes)
        user = "NPU" if report.has_npu and not _has_c(report) else "layers"
        yield "SRAM", f"{size(report.memory.npu_sram)} for the {user}"
    yield "Flash", size(report.memory.flash)
    if (memory := report.memory).shared_weights:
        stored = size(memory.weights - memory.shared_weights)
        yield "Weights", f"{stored}; the delegates would need {size(memory.weights)} if they shared none"
    if report.sqnr_db is not None:
        yield "SQNR", f"{decibels(report.sqnr_db)} {measured_on(report)}{caveat(report)}"
    if parts := [(part.sqnr_db or 0, output.name, part.where) for output in report.accuracy for part in output.parts]:
        sqnr, name, where = min(parts)
        yield "Worst part", f"{decibels(sqnr)} in {name} {where}"
    yield from _task(report.task) if report.task else ()
    yield from (("Input", _port(port)) for port in report.inputs)
    yield from (("Output", _port(port)) for port in report.outputs)
    if report.states:
        total = sum(math.prod(s.shape) * ScalarType.from_dtype_name(s.dtype).itemsize for s in report.states)
        yield "State", f"{size(total)} in {len(report.states)} buffer{'s' * (len(report.states) != 1)}"
    yield from (("Repair", repair) for repair in report.repairs)
    yield from (("Note", note) for note in report.notes)
    yield from (("Warning", warning) for warning in report.warnings)


def _task(task: TaskAccuracy) -> Iterator[tuple[str, str]]:
    searched = ". The search chose the program on these, so other inputs can give less" * task.searched
    for each in task.figures:
        both = f"{each.shown(each.program)} for the program, {each.shown(each.reference)} for the float model"
        allowed = "" if each.max_drop is None else f"; it may lose {each.shown(each.max_drop)}"
        yield "Task", f"{each.name} is {both}, on {task.samples:,} evaluation samples{allowed}{searched}"
    if task.output:
        lost = sum(each.reference == each.label for each in task.changed)
        won = sum(each.program == each.label for each in task.changed)
        which = f": {lost:,} became wrong, and {won:,} right" if task.changed else ""
        yield "Changed", f"{len(task.changed):,} of those samples get another class from the program{which}"
    if named := [f"{name} is {index}" for name, index in task.classes.items() if name != str(index)]:
        yield "Classes", listed(named, 12)
    if task.doubt:
        yield "Labels", task.doubt


def changed_samples(report: Content) -> list[tuple[str, ...]]:
    """A sample's file or number, its label, and the classes that the float model and the program give it."""
    if not (task := report.task):
        return []
    names = {index: name for name, index in task.classes.items()}
    return [
        (
            each.file or f"sample {each.sample}",
            *(names.get(i, str(i)) for i in (each.label, each.reference, each.program)),
        )
        for each in sorted(task.changed, key=lambda each: each.reference != each.label)
    ]


def _board(board: BoardFit) -> Iterator[tuple[str, str]]:
    yield "Board", f"{board.name}: {board.description}"
    for time in board.times:
        delegates, cpu = time.delegate_seconds * 1000, time.cpu_seconds * 1000
        method = f"{time.method}: " * (len(board.times) > 1)
        yield (
            "Time",
            f"{method}about {delegates + cpu:,.3f} ms: {delegates:,.3f} in delegates, and {cpu:,.3f} around them",
        )
    for use in board.memories:
        reserved = f", of which {size(use.size - use.room)} are reserved" * (use.room < use.size)
        yield "Memory", f"{use.name}: {size(use.used)} of {size(use.size)}{reserved}"
    if board.unconfirmed:
        yield "Unconfirmed", "; ".join(board.unconfirmed)


def _estimator(report: Content) -> str:
    return "our" if not report.has_npu else "Vela's and our" if _has_c(report) else "Vela's"


def _has_c(report: Content) -> bool:
    return any(delegate.backend == C_DELEGATE for delegate in report.delegates)


def _method(method: Method, report: Content) -> str:
    time = f"{method.cycles or 0:,} cycles ({(method.seconds or 0) * 1000:,.3f} ms) by {_estimator(report)} estimate; "
    return f"{method.name}: {'' if method.cycles is None else time}the CPU {_cpu_share(method.cpu)}"


def _size(compiled: CompiledSize) -> str:
    cycles = "" if compiled.cycles is None else f"{compiled.cycles:,} cycles, "
    return f"up to {', '.join(str(list(shape)) for shape in compiled.inputs)}: {cycles}{decibels(compiled.sqnr_db)}"


def _cpu_share(cpu: CpuShare) -> str:
    elements = sum(kernel.elements for kernel in cpu.kernels)
    return f"copies {size(cpu.copied)}, converts {size(cpu.converted)}, and runs kernels on {elements:,} elements"


def cpu_kernels(report: Content) -> list[tuple[str, str, str]]:
    """A kernel's name, its calls and its elements, in one call of its method. The most elements come first."""
    uses = [(method.name, kernel) for method in report.methods for kernel in method.cpu.kernels]
    return [
        (f"{method}: {use.name}" if len(report.methods) > 1 else use.name, f"{use.calls:,}", f"{use.elements:,}")
        for method, use in sorted(uses, key=lambda pair: -pair[1].elements)
    ]


def reasons_for_widths(report: Content) -> list[tuple[str, str]]:
    """How many operators are wider than the precision for each reason. The most common reason comes first."""
    operators = dict.fromkeys((each.name, each.operator, each.source, each.reason) for each in report.widths)
    return [(f"{count:,}", reason) for reason, count in Counter(each[-1] for each in operators).most_common()]


def measured_on(report: Content) -> str:
    kind = (
        "evaluation"
        if report.sqnr_unseen
        else "held-out calibration"
        if report.sqnr_held_out
        else "example or calibration"
    )
    samples = f"{report.sqnr_samples} {kind} sample{'s' * (report.sqnr_samples != 1)}"
    return f"against {_REFERENCES[report.reference]}, on {samples}"


def caveat(report: Content) -> str:
    """How far the figure of a quantized program holds for real inputs."""
    if report.sqnr_unseen or not report.quantized:
        return ""
    if report.sqnr_held_out:
        return ". They set no range, but come from the calibration data's own distribution: other inputs can give less"
    return ". They also set the ranges, so other inputs can give less"


def accuracy(report: Content, parts: int | None = None) -> Iterator[tuple[str, str, str]]:
    """An output's name, what was measured, and the figure. Each output lists at most `parts` of its parts."""
    for output in report.accuracy:
        for row, figure in enumerate(_figures(output, report.sqnr_samples, parts)):
            yield "" if row else output.name, *figure


def _figures(output: ScoredOutput, samples: int, parts: int | None) -> Iterator[tuple[str, str]]:
    if output.sqnr_db is not None:
        yield "all values", decibels(output.sqnr_db)
        if samples > 1:
            yield "median sample", decibels(output.typical_db)
            yield f"worst sample, {output.worst_file or f'number {output.worst_sample}'}", decibels(output.worst_db)
    if channel := output.worst_channel:
        yield f"worst channel {channel.where}", decibels(channel.sqnr_db)
    yield from ((f"{_PARTS[part.kind]} {part.where}", decibels(part.sqnr_db)) for part in output.parts[:parts])
    yield from ((_MATCHES[match.kind], f"{match.same:,} of {match.count:,}") for match in output.agreement)


def saturation(report: Content) -> list[tuple[str, str, str, str]]:
    """A layer's name and operator, how many of its values were clipped, and the SQNR that this leaves. Worst first."""

    def row(layer: SaturatedLayer) -> tuple[str, str, str, str]:
        share = f"{layer.saturated:,} of {layer.count:,}"
        return layer.input or layer.name, layer.operator, share, decibels(layer.sqnr_db)

    return list(map(row, sorted(report.saturation or (), key=lambda layer: layer.sqnr_db or 0)))


def reservations(report: Content) -> Iterator[tuple[str, int]]:
    memory = report.memory
    parts = {"The delegates' scratch": memory.scratch} if report.speed else {}
    if report.has_npu:
        parts = {
            **(parts if _has_c(report) else {"Vela's scratch": memory.scratch}),
            "Vela's fast scratch": memory.fast_scratch,
        }
    rest = "Tensors beside the scratch"
    if memory.runtime != "none":
        arenas = {f"Planned arena {number}": arena for number, arena in enumerate(memory.planned_arenas, 1)}
        parts, rest = arenas | parts, "The runtime's own memory"
        if memory.kernel_scratch > memory.scratch:  # kernels and delegates take turns in one allocator
            parts["Kernels' temporary memory"] = memory.kernel_scratch - memory.scratch
    parts |= {"The program's copy": memory.program_copy} if memory.program_copy else {}
    yield from parts.items()
    yield rest, memory.ram - sum(parts.values())
    yield "RAM in all", memory.ram
    yield "Flash (with an estimate of the C code)" if _has_c(report) else "Flash (the .pte)", memory.flash


def _port(port: Port) -> str:
    quantization = "" if port.scale is None else f", scale {port.scale:.9g}, zero point {port.zero_point}"
    raw = "; raw integers, which the program normalizes" if port.mean else ""
    ends = zip(port.smallest or port.shape, port.shape, strict=True)
    shape = ", ".join(str(high) if low == high else f"{low}..{high}" for low, high in ends)
    return f"{port.name}: {port.dtype} [{shape}]{quantization}{raw}"
