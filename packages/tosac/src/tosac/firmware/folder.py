"""Writes the firmware folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tosac.c_header import port_constants
from tosac.errors import TosacError
from tosac.firmware.cache_lines import whole_lines
from tosac.firmware.constants import Constants
from tosac.firmware.manifest import MANIFEST, Manifest, check_firmware, describe, read_manifest
from tosac.firmware.plain import PlainProgram
from tosac.firmware.plain.kernels import c_float
from tosac.firmware.rendering import render
from tosac.firmware.self_test import sample_calls
from tosac.firmware.stock import StockProgram
from tosac.output import write_file, writing
from tosac.pipeline import Outcome
from tosac.report import Report
from tosac.targets import Target


def write_firmware(folder: Path, runtime: str, outcomes: Sequence[Outcome], report: Report, target: Target) -> Manifest:
    manifest = describe(folder.resolve().name, check_firmware(target, runtime), target.name, report.methods)
    program, names = outcomes[0].program, [method.name for method in manifest.methods]
    constants, fast_scratch = (
        Constants("program"),
        whole_lines(report.memory.fast_scratch),
    )
    code: PlainProgram | StockProgram
    if manifest.runtime == "none":
        code = PlainProgram(program, names, constants)
        templates = {manifest.source: "plain.c"}
    else:
        code = StockProgram(program, names, constants, report.memory.scratch)
        templates = {manifest.source: "executorch.cpp", "executorch.cmake": "executorch.cmake"}
        templates["tosac_unboxing.h"] = "unboxing.h"
    manifest = replace(manifest, ram=code.ram + fast_scratch)
    templates |= {f"{manifest.name}.h": "api.h", "CMakeLists.txt": "CMakeLists.txt", "README.md": "README.md"}
    context = {
        "firmware": manifest,
        "code": code,
        "constants": constants,
        "fast_scratch": fast_scratch,
        "memory": report.memory,
        "has_state": any(outcome.states for outcome in outcomes),
        "calls": list(sample_calls(outcomes)),
        "port_constants": port_constants,
        "c_float": c_float,
    }
    texts = {file: render(template, **context, samples=Constants("samples")) for file, template in templates.items()}
    _replace_folder(folder, {MANIFEST: manifest.to_json(), **texts})
    return manifest


def _replace_folder(folder: Path, texts: dict[str, str]) -> None:
    """Only the files of an earlier firmware are ever overwritten."""
    with writing(folder / MANIFEST):
        if (folder / MANIFEST).exists():
            old = read_manifest(folder)
            for stale in {old.source, f"{old.name}.h", "executorch.cmake", "tosac_unboxing.h"} - texts.keys():
                (folder / stale).unlink(missing_ok=True)
        elif taken := [file for file in texts if (folder / file).exists()]:
            raise TosacError(f"Firmware would overwrite {folder / taken[0]}. Give it a folder of its own.")
    for file, text in texts.items():
        write_file(folder / file, text.encode())
