"""Fits a model to a board: tries the board's placements, fastest first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from exir_firmware import BoardDefinition, NpuPorts, Placement, placements, read_board
from tosac.errors import ShortfallError, TosacError
from tosac.guard import translated
from tosac.kernels import c_sources
from tosac.options import Options
from tosac.pipeline import Outcome, Project
from tosac.report import Report, build_report
from tosac.search import search
from tosac.targets import USUAL_CPU, Target, TargetChoice, Unnamed, parse_target


@dataclass(frozen=True)
class Setting:
    """A target, and the options with the limits that its placement on a board sets."""

    target: Target
    options: Options

    @property
    def placement(self) -> Placement:
        assert self.target.placement
        return self.target.placement

    @property
    def program_room(self) -> int:
        placement = self.placement
        return min(placement.program.room, placement.weights.room)

    def holds(self, report: Report) -> bool:
        assert report.board and self.options.max_ram
        is_idle_copy = self.placement.copies_program and not report.delegates
        fits = all(use.used <= use.room for use in report.board.memories)
        return fits and report.memory.ram <= self.options.max_ram and not is_idle_copy


def settings_of(given: TargetChoice, options: Options) -> list[Setting]:
    """The settings that agree with what the user gave. Without a board there is one."""
    if options.board is None:
        return [Setting(_checked_target(given, options), options)]
    with translated():
        board = read_board(options.board)
    named = parse_target(given := board.target if isinstance(given, Unnamed) else given)
    if lacking := [name for name in named.name.split(", ") if name not in (board.target, board.cpu, "portable")]:
        raise TosacError(f"{board.name} has no {lacking[0]}, but {board.target}. Leave the target out.")
    if options.cpu not in ("auto", board.cpu, "portable"):
        raise TosacError(f"{board.name} has no {options.cpu}, but {board.cpu}. Leave cpu out.")
    settings = [Setting(target, _limited(options, target)) for target in _targets(board, given, options)]
    _check_limits(board, options, [each.placement for each in settings])
    return settings


def search_settings(project: Project, settings: Sequence[Setting]) -> tuple[list[Outcome], Setting]:
    """The outcomes in the first setting that holds them. The program is made smaller only if none does."""
    if not project.target.placement:
        return search(project), replace(settings[0], target=project.target)
    is_bounded = project.target.compresses_weights and project.options.weight_bits == 8
    least, left, failure = project.least_flash() if is_bounded else 0, list(settings), None
    for setting in (each for each in settings if each in left and least <= each.program_room):
        try:
            outcomes, report = _search(project, setting)
        except ShortfallError as error:
            left, failure = [each for each in left if each.placement.scratch != setting.placement.scratch], error
            continue
        if setting.holds(report):
            return outcomes, setting
    if failure and not left:
        raise failure
    return _squeezed(project, max(left, key=lambda each: (not each.placement.copies_program, each.program_room)))


def _squeezed(project: Project, roomiest: Setting) -> tuple[list[Outcome], Setting]:
    """Searches with the board's flash as a limit too, and then with the RAM that a copy of the program leaves."""
    options = roomiest.options
    setting = replace(roomiest, options=replace(options, max_flash=_least(options.max_flash, roomiest.program_room)))
    outcomes, report = _search(project, setting)
    if (copy := report.memory.program_copy) and options.max_ram and not setting.holds(report):
        tiled = replace(setting, options=replace(setting.options, max_ram=max(options.max_ram - copy, 1)))
        outcomes, report = _search(project, tiled)
    assert report.board
    for use in (each for each in report.board.memories if each.used > each.room):
        raise TosacError(
            f"Firmware needs {use.used:,} bytes of {use.name}, {use.used - use.room:,} more than {report.board.name} "
            "has for it. Use a smaller model or input, or coarser weights (--weight-bits 4)."
        )
    return outcomes, setting


def _search(project: Project, setting: Setting) -> tuple[list[Outcome], Report]:
    try:
        outcomes = search(project.retargeted(setting.target, setting.options))
    except ShortfallError as error:
        if getattr(project.options, f"max_{error.memory.lower()}"):
            raise  # The limit is the user's own.
        placement = setting.placement
        memories = {"flash": placement.program, "SRAM": placement.fast_scratch}
        name = (memories.get(error.memory) or placement.scratch).name
        raise ShortfallError(
            f"The model does not fit {name} on {placement.board.name}. {error}", error.memory
        ) from None
    return outcomes, build_report(outcomes, setting.target, setting.options)


def _checked_target(given: TargetChoice, options: Options, placement: Placement | None = None) -> Target:
    """The target with that placement, in the system that the placement implies unless the user has named one."""
    system_config, memory_mode, sections = options.system_config, options.memory_mode, ""
    if placement and _uses_npu(placement.board, given):
        system_config = system_config or placement.system_config
        memory_mode, sections = memory_mode or placement.ports.memory_mode, placement.vela_ini
    for_vela, cpu_hz = (system_config, memory_mode, options.vela_config), placement and placement.board.mhz * 1e6
    functions = c_sources(options.kernels)
    target = parse_target(
        given, *for_vela, options.runtime_weights, options.stack_traces, sections, cpu_hz or None, functions
    )
    target.check()
    if core := _core_beside(target, options, placement.board if placement else None):
        is_for_firmware = options.cpu != "auto" or options.runtime == "none" or bool(placement or functions)
        target = target.followed_by(core, cpu_hz or None, functions, is_optional=not is_for_firmware)
    if functions and not any(backend.device.has_library for backend in target.backends):
        raise TosacError(f"kernels are C for a Cortex-M's delegate, which {target.name} lacks with these options.")
    return replace(target, placement=placement)


def _core_beside(target: Target, options: Options, board: BoardDefinition | None) -> str | None:
    """The Cortex-M that takes what the NPU lacks, if any does."""
    if options.cpu == "auto":
        return (board.cpu if board else USUAL_CPU) if target.is_npu_alone and options.fallback else None
    if options.cpu == "portable":
        return None
    if not target.is_npu_alone:
        raise TosacError(f"cpu names the Cortex-M beside an Ethos-U. Drop it for {target.name}.")
    return options.cpu


def _uses_npu(board: BoardDefinition, given: TargetChoice) -> bool:
    return bool(board.npu and board.npu.name in parse_target(given).name)


def _targets(board: BoardDefinition, given: TargetChoice, options: Options) -> list[Target]:
    if not _uses_npu(board, given):
        return [_checked_target(given, options, each) for each in placements(board) if not each.copies_program]
    if not (targets := list(_npu_targets(board, given, options))):
        _checked_target(given, options, placements(board)[0])  # A mistaken name has a message of its own.
        modes = ", ".join(dict.fromkeys(each.ports.memory_mode for each in placements(board)))
        raise TosacError(
            f"{board.name} has no memories for {options.memory_mode}. Leave it out, or choose from {modes}."
        )
    return targets


def _npu_targets(board: BoardDefinition, given: TargetChoice, options: Options) -> Iterator[Target]:
    """A limit on SRAM says that it is scarce, so then the program is copied there only for a mode that is named."""
    for placement in placements(board):
        if placement.copies_program and options.max_sram and not options.memory_mode:
            continue
        with suppress(TosacError):  # What the user named may suit only some placements.
            target = _checked_target(given, options, placement)
            if target.system and target.system.ports and NpuPorts(*target.system.ports) == placement.ports:
                yield target


def _limited(options: Options, target: Target) -> Options:
    placement = target.placement
    assert placement
    cache = placement.fast_scratch.room if placement.fast_scratch and target.has_fast_scratch else 0
    ram = _least(options.max_ram, placement.scratch.room + cache)
    return replace(options, max_ram=ram, max_sram=_least(options.max_sram, cache) if cache else options.max_sram)


def _least(given: int | None, room: int) -> int:
    return min(given or room, room)


def _check_limits(board: BoardDefinition, options: Options, usable: Sequence[Placement]) -> None:
    sizes = {
        "max_ram": max(each.scratch.size + (each.fast_scratch.size if each.fast_scratch else 0) for each in usable),
        "max_sram": max((each.fast_scratch or each.scratch).size for each in usable),
        "max_flash": max(each.program.size for each in usable),
    }
    for name, size in sizes.items():
        if (limit := getattr(options, name) or 0) > size:
            raise TosacError(
                f"{name} is {limit:,} bytes, but {board.name} has {size:,} for that. Lower it, or drop it."
            )
