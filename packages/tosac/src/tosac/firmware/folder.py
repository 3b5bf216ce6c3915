"""Writes the firmware folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tosac.c_header import port_constants
from tosac.cache_lines import whole_lines
from tosac.firmware.constants import Constants
from tosac.firmware.manifest import Manifest, describe
from tosac.firmware.ownership import replace_firmware
from tosac.firmware.plain import PlainProgram
from tosac.firmware.plain.kernels import c_float
from tosac.firmware.rendering import render
from tosac.firmware.self_test import sample_calls
from tosac.firmware.statuses import STATUSES
from tosac.firmware.stock import StockProgram
from tosac.pipeline import Outcome
from tosac.report import Report


def write_firmware(
    folder: Path, runtime: str, ram: int, self_test: str, outcomes: Sequence[Outcome], report: Report
) -> Manifest:
    """`ram` is the footprint on that runtime."""
    program, memory, constants = outcomes[0].program, report.memory, Constants("program")
    manifest = describe(folder.resolve().name, runtime, report.target, report.methods)
    manifest = replace(manifest, ram=ram, overlap_io=memory.overlap_io)
    code: PlainProgram | StockProgram
    if runtime == "none":
        code = PlainProgram(program, constants, memory.overlap_io)
    else:
        code = StockProgram(program, constants, memory.scratch)
    calls, samples = sample_calls(outcomes, self_test), Constants("samples")
    for call in calls:
        for data in *call.inputs, *(output.data for output in call.outputs):
            samples.add(data)
    context = {
        "firmware": manifest,
        "code": code,
        "constants": constants,
        "fast_scratch": whole_lines(memory.fast_scratch),
        "memory": memory,
        "has_state": any(outcome.states for outcome in outcomes),
        "calls": calls,
        "samples": samples,
        "self_test": self_test,
        "statuses": STATUSES,
        "port_constants": port_constants,
        "c_float": c_float,
    }
    files = {file: render(template, **context).encode() for file, template in manifest.templates.items()}
    return replace_firmware(folder, manifest, files)
