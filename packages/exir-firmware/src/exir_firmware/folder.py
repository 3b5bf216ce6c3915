"""Writes the firmware folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from exir_firmware.areas import Area, default_areas, placed_areas
from exir_firmware.c_delegates import c_delegates, user_files
from exir_firmware.c_header import port_constants
from exir_firmware.cache_lines import whole_lines
from exir_firmware.constants import Constants
from exir_firmware.delegates import npu_name, scratch_sizes
from exir_firmware.footprint import footprint
from exir_firmware.hardware.placement import Placement
from exir_firmware.hardware.ports import NpuPorts
from exir_firmware.manifest import Manifest, describe
from exir_firmware.ownership import replace_firmware
from exir_firmware.plain import PlainProgram
from exir_firmware.plain.numbers import literal
from exir_firmware.project_files import project_context, project_templates
from exir_firmware.rendering import render
from exir_firmware.replaceable import ReplaceableProgram, check_is_replaceable
from exir_firmware.self_test import SelfTest
from exir_firmware.signatures import MethodSignature, signatures_for
from exir_firmware.states import initial_states
from exir_firmware.statuses import STATUSES
from exir_firmware.stock import StockProgram
from exir_firmware.stored_calls import StoredCall, stored_calls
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
    ports: NpuPorts | None = None,
    placement: Placement | None = None,
    cycles: Mapping[str, int] | None = None,
    replaceable: bool = False,
    spare_ram: int = 0,
) -> Manifest:
    """Writes a folder of C with the program, its functions and a self-test. The folder's name starts their names.

    `runtime` is "executorch" for the stock runtime, or "none" for plain C that needs only Arm's driver. `target` and
    `weights_in` are words for the folder's comments and README. What is not given is found from the program.
    `placement` puts it on a board, `ports` are those of its memory mode, and `cycles` each method's estimate.
    A `replaceable` program is a file of its own, and `spare_ram` is for its successors.
    """
    check_is_suitable(program)
    if replaceable:
        check_is_replaceable(program, runtime, placement)
    path, signatures = expanded(folder), signatures_for(program, signatures)
    scratch, fast_scratch = scratch_sizes(program, scratch, fast_scratch)
    ram, npu = footprint(program, runtime, overlap_io, scratch, fast_scratch).ram, npu_name(program)
    ports = ports or (placement.ports if placement else None)
    manifest = describe(path.resolve().name, runtime, target or npu or "a CPU without an NPU", signatures)
    manifest = replace(manifest, ram=ram, overlap_io=overlap_io, npu=npu, ports=ports)
    self_test = self_test or SelfTest.synthetic(program, signatures=signatures)
    calls = stored_calls(program, signatures, self_test.calls)
    constants, samples = Constants("program"), _samples(() if replaceable else calls)
    in_c = list(c_delegates(program))
    files = {each.file: each.source.encode() for each in in_c}
    manifest = replace(manifest, cpu=next((each.core for each in in_c), None), delegate_sources=tuple(files))
    own = user_files(in_c, manifest.source)
    files, manifest = files | own, replace(manifest, user_sources=tuple(own), layers=tuple(each.names for each in in_c))
    code: PlainProgram | StockProgram | ReplaceableProgram
    if replaceable:
        code = ReplaceableProgram(program, signatures[0], calls, ports, fast_scratch, spare_ram)
        constants.add(code.file)
        files[manifest.program_file] = code.file
        manifest = replace(manifest, ram=code.ram, overlap_io=True, is_replaceable=True)
    elif runtime == "none":
        code = PlainProgram(program, constants, overlap_io)
    else:
        code = StockProgram(program, constants, scratch, manifest.name)
    arenas = code.memory.arenas_size if isinstance(code, StockProgram) else None
    areas = default_areas(constants.size, code.memory_size, whole_lines(fast_scratch), arenas, samples.size)
    manifest, areas = _placed(manifest, areas, placement)
    context = {
        **project_context(manifest, areas),
        "c_delegates": in_c,
        "needs_libm": any(each.needs_libm for each in in_c) or (isinstance(code, PlainProgram) and code.needs_libm),
        "cycles": cycles or {},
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
        "c_float": literal,
    }
    templates = manifest.templates | project_templates(manifest)
    files |= {file: render(template, **context).encode() for file, template in templates.items()}
    return replace_firmware(path, manifest, files)


def _samples(calls: Sequence[StoredCall]) -> Constants:
    samples = Constants("samples")
    for call in calls:
        for tensor in *call.inputs, *call.outputs:
            for data in [tensor.data, tensor.extents] if tensor.extents else [tensor.data]:
                samples.add(data)
    return samples


def _placed(
    manifest: Manifest, areas: dict[str, Area], placement: Placement | None
) -> tuple[Manifest, dict[str, Area]]:
    """The manifest with the areas' sizes, and both on the board if there is one."""
    if placement:
        areas = placed_areas(areas, placement, bool(manifest.npu))
        program, fast = areas["PROGRAM"].size, areas["FAST_SCRATCH"].size if "FAST_SCRATCH" in areas else 0
        ram = manifest.ram + program * placement.copies_program
        placement.check(manifest.npu, program, ram, fast)
        manifest = replace(manifest, ram=ram, placement=placement, cpu=placement.board.cpu)
    return replace(manifest, areas={key.lower(): area.size for key, area in areas.items()}), areas
