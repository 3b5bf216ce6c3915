"""Writes the firmware folder."""

from collections.abc import Sequence
from dataclasses import replace

from exir_firmware.c_header import port_constants
from exir_firmware.cache_lines import whole_lines
from exir_firmware.constants import Constants
from exir_firmware.delegates import processor_name, scratch_sizes
from exir_firmware.footprint import footprint
from exir_firmware.manifest import Manifest, describe
from exir_firmware.ownership import replace_firmware
from exir_firmware.plain import PlainProgram
from exir_firmware.plain.kernels import c_float
from exir_firmware.rendering import render
from exir_firmware.self_test import SelfTest
from exir_firmware.signatures import MethodSignature, signatures_for
from exir_firmware.states import initial_states
from exir_firmware.statuses import STATUSES
from exir_firmware.stock import StockProgram
from exir_firmware.stored_calls import stored_calls
from exir_firmware.suitability import check_is_suitable
from exir_schema import Program, StrPath, expanded


def write_firmware(
    program: Program,
    folder: StrPath,
    runtime: str = "executorch",
    *,
    self_test: SelfTest | None = None,
    signatures: Sequence[MethodSignature] | None = None,
    overlap_io: bool = True,
    scratch: int | None = None,
    fast_scratch: int | None = None,
    target: str | None = None,
    weights_in: str | None = None,
) -> Manifest:
    """Writes a folder of C with the program, its functions and a self-test. The folder's name starts their names.

    `runtime` is "executorch" for the stock runtime, or "none" for plain C that needs only Arm's driver. `target` and
    `weights_in` are words for the folder's comments and README. What is not given is found from the program.
    """
    check_is_suitable(program)
    path, signatures = expanded(folder), signatures_for(program, signatures)
    scratch, fast_scratch = scratch_sizes(program, scratch, fast_scratch)
    ram = footprint(program, runtime, overlap_io, scratch, fast_scratch).ram
    manifest = describe(path.resolve().name, runtime, target or processor_name(program), signatures)
    manifest = replace(manifest, ram=ram, overlap_io=overlap_io)
    constants, samples = Constants("program"), Constants("samples")
    code: PlainProgram | StockProgram
    if runtime == "none":
        code = PlainProgram(program, constants, overlap_io)
    else:
        code = StockProgram(program, constants, scratch)
    self_test = self_test or SelfTest.synthetic(program, signatures=signatures)
    calls = stored_calls(program, signatures, self_test.calls)
    for call in calls:
        for data in *call.inputs, *(output.data for output in call.outputs):
            samples.add(data)
    context = {
        "firmware": manifest,
        "code": code,
        "constants": constants,
        "fast_scratch": whole_lines(fast_scratch),
        "weights_in": weights_in or "flash",
        "has_state": bool(initial_states(program)),
        "calls": calls,
        "samples": samples,
        "is_synthetic": self_test.is_synthetic,
        "statuses": STATUSES,
        "port_constants": port_constants,
        "c_float": c_float,
    }
    files = {file: render(template, **context).encode() for file, template in manifest.templates.items()}
    return replace_firmware(path, manifest, files)
