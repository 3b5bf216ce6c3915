"""The wording that the text and the page share."""

from collections.abc import Iterator

from tosac.pipeline import Port
from tosac.report.records import Content, PlacedLayer

_VERIFIED = "verified: in the simulator they give the bits of their TOSA graphs"
_NOT_VERIFIED = "not verified: they have not been executed"


def size(count: int) -> str:
    return f"{count:,} bytes" if count < 1024 else f"{count / 1024:,.1f} KiB"


def decibels(sqnr: float | None) -> str:
    return "unknown" if sqnr is None else f"{sqnr:.1f} dB"


def place(layer: PlacedLayer) -> str:
    return "CPU" if layer.delegate is None else f"delegate {layer.delegate}"


def slowest(report: Content) -> list[PlacedLayer]:
    return sorted((layer for layer in report.operators if layer.cycles), key=lambda layer: -layer.cycles)


def overview(report: Content) -> Iterator[tuple[str, str]]:
    speed = report.speed
    on_cpu = sum(layer.delegate is None for layer in report.operators)
    yield "Target", report.target + (f" ({speed.system_config}, {speed.memory_mode})" if speed else "")
    yield "Delegates", str(len(report.delegates))
    if report.verified is not None:
        yield "Payloads", _VERIFIED if report.verified else _NOT_VERIFIED
    yield "On the CPU", f"{on_cpu} of {len(report.operators)} operators"
    yield "CPU kernels", ", ".join(report.cpu_kernels) or "none"
    if speed:
        bound = f", {speed.cycles / speed.mac_bound:.1f} times the MAC bound" if speed.mac_bound else ""
        yield "Cycles", f"{speed.cycles:,} ({speed.seconds * 1000:,.3f} ms{bound}), by Vela's estimate"
        yield "SRAM", f"{size(report.memory.npu_sram)} for the NPU"
    yield "Flash", size(report.memory.flash)
    if report.sqnr_db is not None:
        kind = "evaluation" if report.sqnr_unseen else "example or calibration"
        samples = f"{report.sqnr_samples} {kind} sample{'s' * (report.sqnr_samples != 1)}"
        yield "SQNR", f"{decibels(report.sqnr_db)} against the float model, on {samples}"
    yield from (("Input", _port(port)) for port in report.inputs)
    yield from (("Output", _port(port)) for port in report.outputs)
    yield from (("Repair", repair) for repair in report.repairs)
    yield from (("Note", note) for note in report.notes)


def reservations(report: Content) -> Iterator[tuple[str, int]]:
    memory = report.memory
    yield from ((f"Planned arena {number}", arena) for number, arena in enumerate(memory.planned_arenas, 1))
    if report.speed:
        yield "Vela's scratch", memory.scratch
        yield "Vela's fast scratch", memory.fast_scratch
    yield "Flash (the .pte)", memory.flash


def _port(port: Port) -> str:
    quantization = "" if port.scale is None else f", scale {port.scale:.9g}, zero point {port.zero_point}"
    return f"{port.name}: {port.dtype} {list(port.shape)}{quantization}"
