"""`tosac.compile`: reads what the user gives, and runs the pipeline on it."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from arm_passes import ArmPass, Rule
from arm_passes.checks import Metric
from arm_passes.eager import Model
from tosac.boards import search_settings, settings_of
from tosac.collector import old_objects_ignored
from tosac.compiled import CompiledModel
from tosac.errors import AccuracyWarning, MemoryWarning, UnusedOptionWarning
from tosac.guard import guarded
from tosac.inputs import (
    Calls,
    Data,
    FileInputs,
    MethodSources,
    ModelSource,
    Preprocess,
    Reading,
    Samples,
    methods_of,
    open_methods,
)
from tosac.options import MeanAndStd, Options, Sizes, options_from
from tosac.output import StrPath
from tosac.pipeline import about_each, prepare
from tosac.pipeline.unused import unused_options
from tosac.progress import Tracked, show_progress
from tosac.report import AccuracyError
from tosac.targets import DEFAULT_TARGET, TargetChoice

_WAY_ROUND = (
    "No program was made. If you only want the cycles and memory of an untrained model, give accept_loss=True "
    "(--accept-loss)."
)


def compile(
    model: ModelSource | MethodSources,
    example_inputs: object = None,
    target: TargetChoice = DEFAULT_TARGET,
    calibration: Data | None = None,
    precision: str | None = None,
    *,
    board: StrPath | None = None,
    evaluation: Data | None = None,
    preprocess: Preprocess | StrPath | None = None,
    sample_rate: int | None = None,
    classes: Sequence[str] | StrPath | None = None,
    metric: Metric | StrPath | None = None,
    max_metric_drop: float | None = None,
    min_sqnr_db: float | None = Options.min_sqnr_db,
    accept_loss: bool = False,
    weight_bits: int | str = Options.weight_bits,
    overrides: Mapping[str | type, str] | Mapping[str, str] | None = None,
    io: str | Mapping[str, str] = Options.io,
    normalize: Mapping[str, MeanAndStd] | None = None,
    channels_last_io: bool = False,
    fallback: bool = True,
    optimize: str = Options.optimize,
    runtime: str = Options.runtime,
    overlap_io: bool = False,
    max_ram: int | None = None,
    max_sram: int | None = None,
    max_flash: int | None = None,
    sizes: Sizes | None = None,
    passes: Sequence[ArmPass] = (),
    rules: Sequence[Rule] = (),
    dump_passes: StrPath | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
    vela_config: StrPath | None = None,
    verify: bool = True,
    progress: bool | None = None,
    trust_pickle: bool = False,
    runtime_weights: bool = True,
    stack_traces: bool = False,
    dynamic: bool = False,
    constants: Mapping[str, object] | None = None,
    cpu: str = Options.cpu,
    kernels: Mapping[str, StrPath] | Mapping[Callable[..., object], StrPath] | None = None,
) -> CompiledModel:
    """Compile a model into an ExecuTorch program for `target`. Raises `TosacError` for a user's mistake.

    Raises `AccuracyError` if the program's results cannot be trusted. The model is left as it is.

    Args:
        model: an `nn.Module`, an `ExportedProgram`, or the path of a .pt2, .tflite or .onnx file, or of a .py file that
            defines `build()`. A dictionary of those, or of modules with their example inputs, gives several methods.
        example_inputs: for a module, a tuple of its arguments, or a dictionary of its keyword arguments.
        target: an NPU such as "ethos-u55-128", "vgf", a TOSA specification string, or "portable". Also a
            `tosa_opt.Backend`, or a list of either: each operator goes to the first that takes it.
        board: a name that `tosac boards` lists, or a .toml file. The program is fitted to its memories.
        calibration: any iterable of input tuples, or an .npz, .npy or .pt file, or a folder of those, images or sound.
            For several methods, (method name, inputs) pairs in the order of real use.
        precision: "int8" or "a16w8". By default, or with "auto", int8 is widened as far as the floor needs.
            On a target with floats also "fp16" or "bf16", which a model of that type gets by itself, and for layers
            and matmuls "fp8", "mxfp8" or "mxfp4".
        min_sqnr_db: the accuracy floor, for every output, part and sample.
        accept_loss: neither widen nor refuse, but warn with `AccuracyWarning`. It is for untrained models.
        weight_bits: 8, 4, or "auto": the finest that fit `max_flash`, or else the coarsest that hold the floor.
        evaluation: other samples than calibration's, on which the report's errors are measured. Labels give top-1.
        preprocess: turns the path of each file in a folder into a sample. By default the one in the model's .py.
        metric: from the outputs for all evaluation samples, and their labels, to a number. Higher is better.
        max_metric_drop: how much of `metric`, or else of top-1, the program may lose. It is part of the floor.
        runtime: what firmware will build on, "executorch" or "none". The RAM figure is that runtime's.
        max_ram: the bytes that firmware may reserve in all. Layers are tiled if that is needed to fit.
        verify: whether to execute each payload, and repair it where it differs from its TOSA graph.
        progress: whether to show progress on standard error; by default, only on a terminal.
        trust_pickle: whether to load a .pt2 that needs pickled objects or other code from the file to run.
        stack_traces: whether the program holds each instruction's file paths, lines and source text.
        dynamic: whether one method takes every size of an export's dynamic axes. A target with +shape implies it.
        constants: a number or an array for inputs of an .onnx file. They are then no inputs of the program.
        cpu: what takes the operators that an Ethos-U lacks: a Cortex-M such as "cortex-m55", or with "portable" only
            ExecuTorch's kernels. "auto" is the Cortex-M with `runtime="none"`, a board, `kernels` or a long FFT.
        kernels: for each of your own operators, the C file with the function that computes it on the Cortex-M.

    docs/options.md describes the other keywords.
    """
    options = options_from(
        board=board or None,
        precision=precision,
        min_sqnr_db=min_sqnr_db,
        preprocess=preprocess,
        sample_rate=sample_rate,
        classes=classes,
        metric=metric,
        max_metric_drop=max_metric_drop,
        accept_loss=accept_loss,
        weight_bits=weight_bits,
        overrides=overrides,
        io=io,
        normalize=normalize,
        channels_last_io=channels_last_io,
        fallback=fallback,
        optimize=optimize,
        runtime=runtime,
        overlap_io=overlap_io,
        max_ram=max_ram,
        max_sram=max_sram,
        max_flash=max_flash,
        sizes=sizes,
        passes=passes,
        rules=rules,
        dump_passes=dump_passes or None,
        system_config=system_config,
        memory_mode=memory_mode,
        vela_config=vela_config or None,
        verify=verify,
        trust_pickle=trust_pickle,
        runtime_weights=runtime_weights,
        stack_traces=stack_traces,
        dynamic=dynamic,
        constants=constants,
        cpu=cpu,
        kernels=kernels,
    )
    settings = settings_of(target, options)
    chosen = settings[0].target
    if options.runtime == "none":
        chosen.check_firmware()
    with guarded(), old_objects_ignored(), show_progress(progress) as display, ExitStack() as stack:
        display.stage("Reading the model")
        defined: dict[str, object] = {}
        inputs = FileInputs(options.sizes, options.constants, options.dynamic or chosen.has_shapes)
        opened = stack.enter_context(open_methods(model, example_inputs, options.trust_pickle, inputs, defined))
        methods = methods_of(opened, options.sizes, options.channels_last_io, inputs.dynamic)
        reading = Reading(methods, options, defined, stack)

        def read(given: Data | None, purpose: str) -> Tracked | Calls | None:
            if given is None:
                return None
            data = reading.opened(given, purpose)
            if isinstance(opened, Model) and len(methods) == 1:
                return Tracked(Samples(data, methods[0].signature, purpose, all_labels=bool(metric)), display)
            display.stage(f"Reading the {purpose} data")
            return Calls(data, methods, purpose, stack.enter_context(tempfile.TemporaryFile()))

        streams = read(calibration, "calibration"), read(evaluation, "evaluation")
        store = stack.enter_context(tempfile.TemporaryFile())
        project = prepare(methods, chosen, options, *streams, display, store, reading.goal)
        outcomes, setting = search_settings(project, settings)
        is_calibrated = any(each.is_calibrated for each in project.methods)
        for outcome in outcomes:
            outcome.notes += reading.notes(len(project.methods) > 1)
            outcome.notes += [note for stream in streams if stream for note in stream.notes]
    unused = unused_options(
        chosen, options, calibration is not None and not is_calibrated, any(each.axes for each in methods)
    )
    for message in (*unused, *reading.unused_options()):
        for outcome in outcomes:
            outcome.notes.append(message)
        warnings.warn(message, UnusedOptionWarning, stacklevel=2)
    compiled, distrust = (
        CompiledModel(outcomes, setting.target, setting.options),
        about_each(outcomes, lambda outcome: outcome.warnings),
    )
    if distrust and not options.accept_loss:
        raise AccuracyError("\n".join([*distrust, _WAY_ROUND]), compiled.report)
    for message in distrust:
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    for message in outcomes[0].memory_warnings:
        warnings.warn(message, MemoryWarning, stacklevel=2)
    return compiled
