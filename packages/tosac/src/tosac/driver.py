"""`tosac.compile`: reads what the user gives, and runs the pipeline on it."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from arm_passes import ArmPass, Rule, is_prequantized
from tosac.backends import check_backend
from tosac.compiled import CompiledModel
from tosac.errors import AccuracyWarning, MemoryWarning
from tosac.guard import guarded, old_objects_ignored
from tosac.inputs import Data, ModelSource, Samples, open_model, signature_of
from tosac.options import Options
from tosac.output import StrPath
from tosac.pipeline import run_pipeline
from tosac.progress import Tracked, show_progress
from tosac.targets import DEFAULT_TARGET, parse_target


def compile(
    model: ModelSource,
    example_inputs: object = None,
    target: str = DEFAULT_TARGET,
    calibration: Data | None = None,
    precision: str = Options.precision,
    *,
    evaluation: Data | None = None,
    min_sqnr_db: float | None = None,
    weight_bits: int | str = Options.weight_bits,
    overrides: Mapping[str, str] | None = None,
    io: str = Options.io,
    channels_last_io: bool = False,
    fallback: bool = True,
    optimize: str = Options.optimize,
    max_ram: int | None = None,
    max_sram: int | None = None,
    max_flash: int | None = None,
    tune: float = 0,
    sizes: Mapping[str, Sequence[int]] | None = None,
    passes: Sequence[ArmPass] = (),
    rules: Sequence[Rule] = (),
    dump_passes: StrPath | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    vela_config: StrPath | None = None,
    verify: bool = True,
    progress: bool | None = None,
) -> CompiledModel:
    """Compile a PyTorch model into an ExecuTorch program for `target`. Raises `TosacError` for a user's mistake.

    Warns with `AccuracyWarning` if the program's results cannot be trusted. The model is left as it is.

    Args:
        model: an `nn.Module`, an `ExportedProgram`, or the path of a .pt2 or of a .py file that defines `build()`.
        example_inputs: for a module, a tuple of its arguments, or a dictionary of its keyword arguments.
        target: an NPU such as "ethos-u55-128", "vgf", a TOSA specification string, or "portable".
        calibration: any iterable of input tuples, or the path of an .npz, .npy or .pt file or of a folder of them.
        precision: "int8", "a16w8", or "auto" with `min_sqnr_db`.
        weight_bits: 8, 4, or "auto" with `max_flash` or `min_sqnr_db`.
        evaluation: other samples than calibration's, on which the report's errors are measured.
        max_ram: the bytes that firmware may reserve in all. Layers are tiled if that is needed to fit.
        verify: whether to execute each Ethos-U payload, and repair it where it differs from its TOSA graph.
        progress: whether to show progress on standard error; by default, only on a terminal.

    docs/options.md describes the other keywords.
    """
    chosen = parse_target(target)
    options = Options(
        precision=precision,
        min_sqnr_db=min_sqnr_db,
        weight_bits=weight_bits,
        overrides=overrides or {},
        io=io,
        channels_last_io=channels_last_io,
        fallback=fallback,
        optimize=optimize,
        max_ram=max_ram,
        max_sram=max_sram,
        max_flash=max_flash,
        tune=tune,
        sizes=sizes,
        passes=passes,
        rules=rules,
        dump_passes=Path(dump_passes).expanduser() if dump_passes else None,
        system_config=system_config,
        memory_mode=memory_mode,
        vela_config=Path(vela_config).expanduser() if vela_config else None,
        verify=verify,
    )
    check_backend(chosen, options)
    with guarded(), old_objects_ignored(), show_progress(progress) as display, ExitStack() as stack:
        display.stage("Reading the model")
        opened = stack.enter_context(open_model(model, example_inputs))
        exported = opened.exported
        signature = signature_of(exported, sizes or {}, channels_last_io)
        streams = [
            None if data is None else Tracked(Samples(data, signature, purpose), display)
            for purpose, data in (("calibration", calibration), ("evaluation", evaluation))
        ]
        outcome = run_pipeline(exported, chosen, options, streams[0], streams[1], display.stage, opened.eager)
        outcome.notes += [note for stream in streams if stream for note in stream.samples.notes]
    if calibration is None and chosen.spec and not chosen.spec.support_float() and not is_prequantized(exported):
        warnings.warn("No calibration data was given, so the example inputs set every range.", stacklevel=2)
    for message in outcome.warnings:
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    for message in outcome.memory_warnings:
        warnings.warn(message, MemoryWarning, stacklevel=2)
    return CompiledModel(outcome, chosen, options)
