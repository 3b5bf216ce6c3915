"""`tosac compile`."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosac.cli.arguments import (
    check_outputs,
    parse_bytes,
    parse_constants,
    parse_io,
    parse_normalizations,
    parse_pairs,
    parse_sizes,
)
from tosac.errors import AccuracyWarning, MemoryWarning, TosacError, UnusedOptionWarning, choose
from tosac.options import CPUS, GOALS, IO_TYPES, OVERRIDES, PRECISIONS, RUNTIMES, SELF_TESTS, Options
from tosac.output import saving
from tosac.targets import DEFAULT_TARGET, USUAL_CPU, parse_target


def compile_command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A .pt2, .tflite or .onnx, or a .py with build().")],
    target: Annotated[
        str | None, Option("--target", "-t", metavar="T", help=f"See `tosac targets`. By default {DEFAULT_TARGET}.")
    ] = None,
    board: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Fit this board, in place of a target. See `tosac boards`.")
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(metavar="DATA", help="Samples: an .npz, .npy or .pt file, or a folder of those, images or sound."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The program. By default MODEL's name with .pte.")
    ] = None,
    report: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Write the report as .json or .html. May be repeated.")
    ] = None,
    c_header: Annotated[Path | None, Option(metavar="FILE", help="Write the program as a C header too.")] = None,
    firmware: Annotated[Path | None, Option(metavar="DIR", help="Write a folder of C that runs the program.")] = None,
    runtime: Annotated[
        str, Option(metavar="|".join(RUNTIMES), help="What firmware builds on, and so whose RAM is counted.")
    ] = Options.runtime,
    cpu: Annotated[
        str, Option(metavar="auto|CORE|portable", help="What runs the operators that an Ethos-U lacks.")
    ] = Options.cpu,
    kernel: Annotated[
        list[str] | None, Option(metavar="OPERATOR=FILE.c", help="C for an operator of your own. May be repeated.")
    ] = None,
    self_test: Annotated[
        str | None, Option(metavar="|".join(SELF_TESTS), help="The inputs that firmware stores. By default synthetic.")
    ] = None,
    replaceable: Annotated[bool, Option("--replaceable", help="Firmware runs a file that is flashed apart.")] = False,
    spare_ram: Annotated[str | None, Option(metavar="SIZE", help="RAM for that file's successors.")] = None,
    overlap_io: Annotated[bool, Option("--overlap-io", help="Save RAM: writing an input may destroy outputs.")] = False,
    dump_tosa: Annotated[Path | None, Option(metavar="DIR", help="Save each delegate's TOSA file.")] = None,
    etrecord: Annotated[Path | None, Option(metavar="FILE", help="Write source lines for the Inspector.")] = None,
    etrecord_method: Annotated[str | None, Option(metavar="NAME", help="The method that those are for.")] = None,
    stack_traces: Annotated[bool, Option("--stack-traces", help="Put paths and source text in the program.")] = False,
    evaluation: Annotated[Path | None, Option("--eval", metavar="DATA", help="Measure the error on these.")] = None,
    preprocess: Annotated[
        str | None, Option(metavar="FILE.py[:NAME]", help="The function that turns a file's path into a sample.")
    ] = None,
    sample_rate: Annotated[int | None, Option(metavar="HZ", help="Convert sound files to this rate.")] = None,
    classes: Annotated[
        str | None, Option(metavar="FILE|A,B", help="The names of the classes, in the order of the model's scores.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="FILE.py[:NAME]", help="A function of outputs and labels, to measure beside top-1.")
    ] = None,
    max_metric_drop: Annotated[
        float | None, Option(metavar="LOSS", help="Lose at most this much of the metric or of top-1, such as 0.01.")
    ] = None,
    precision: Annotated[
        str,
        Option(metavar="|".join(PRECISIONS), help="Number format. auto is int8, widened as far as the floor needs."),
    ] = Options.precision,
    min_sqnr_db: Annotated[float, Option(metavar="DB", help="The accuracy floor.")] = Options.min_sqnr_db,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Neither widen nor refuse. For the cycles and memory of an untrained model.")
    ] = False,
    weight_bits: Annotated[str, Option(metavar="8|4|auto", help="Weight width.")] = str(Options.weight_bits),
    override: Annotated[
        list[str] | None,
        Option(metavar="NAME=" + "|".join(OVERRIDES), help="Precision of a module or operator. May be repeated."),
    ] = None,
    io: Annotated[
        list[str] | None,
        Option(
            metavar="[PORT=]" + "|".join(IO_TYPES),
            help="Type of all float inputs and outputs, or of one. OUTPUT=INPUT ties two. May be repeated.",
        ),
    ] = None,
    normalize: Annotated[
        list[str] | None,
        Option(metavar="INPUT=MEAN/STD", help="Take uint8 pixels, or the integers of --io INPUT=TYPE, as they are."),
    ] = None,
    channels_last_io: Annotated[bool, Option("--channels-last-io", help="Take and return NHWC.")] = False,
    no_fallback: Annotated[bool, Option("--no-fallback", help="Fail if an operator would run on the CPU.")] = False,
    verify: Annotated[bool, Option(help="Execute each payload, and repair what Vela got wrong.")] = True,
    optimize: Annotated[str, Option(metavar="|".join(GOALS), help="Fewest cycles or least SRAM.")] = Options.optimize,
    max_ram: Annotated[str | None, Option(metavar="SIZE", help="Fit this RAM in all, such as 512K, or fail.")] = None,
    max_sram: Annotated[str | None, Option(metavar="SIZE", help="Fit the NPU's share into this SRAM.")] = None,
    max_flash: Annotated[str | None, Option(metavar="SIZE", help="Fit this flash, such as 2M, or fail.")] = None,
    size: Annotated[
        list[str] | None, Option(metavar="INPUT=SHAPE", help="Fix a dynamic input's shape. Repeat it for several.")
    ] = None,
    dynamic: Annotated[bool, Option("--dynamic", help="Take every size of the export's dynamic axes.")] = False,
    constant: Annotated[
        list[str] | None, Option(metavar="INPUT=VALUE", help="Fix an input of an .onnx file. May be repeated.")
    ] = None,
    system_config: Annotated[str | None, Option(metavar="NAME", help="Vela's system configuration.")] = None,
    memory_mode: Annotated[str | None, Option(metavar="NAME", help="Vela's memory mode.")] = None,
    vela_config: Annotated[Path | None, Option(metavar="INI", help="The file that defines those two.")] = None,
    runtime_weights: Annotated[
        bool,
        Option(help="On a U55 or U65, multiply two activations on the MAC array. Without it, Vela's commands stay."),
    ] = True,
    dump_passes: Annotated[Path | None, Option(metavar="DIR", help="Save the graph after each pass.")] = None,
    trust_pickle: Annotated[
        bool, Option("--trust-pickle", help="Load a .pt2 even if that runs code from the file.")
    ] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Print the whole report.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Compile a PyTorch, TFLite or ONNX model into an ExecuTorch program."""
    target = DEFAULT_TARGET if target is None else target
    parsed = parse_target(target)  # A slip here is answered before torch is imported.
    if self_test and not firmware:
        raise TosacError("--self-test chooses the inputs that firmware stores. Give --firmware DIR too, or drop it.")
    spare = parse_bytes(spare_ram) or 0
    if (replaceable and not firmware) or (spare and not replaceable):
        raise TosacError("--spare-ram needs --replaceable, and that needs --firmware DIR.")
    if etrecord_method and not etrecord:
        raise TosacError("--etrecord-method chooses the method of an ETRecord. Give --etrecord FILE too, or drop it.")
    self_test = choose("self-test", self_test or SELF_TESTS[0], SELF_TESTS)
    if firmware:
        parsed.check_firmware()
    if choose("CPU", cpu, CPUS) == "auto" and parsed.is_npu_alone and not (kernel or no_fallback):
        # A firmware folder can hold C for the Cortex-M. A header and a replaceable program cannot.
        cpu = "portable" if c_header or replaceable else USUAL_CPU if firmware and not board else cpu
    kernels = parse_pairs("--kernel", kernel or (), "my::median=median.c")
    output = output or Path(f"{model.stem}.pte")
    check_outputs(
        [output, c_header, etrecord, *(report or ())],
        [model, calibration, evaluation, vela_config, *map(Path, kernels.values())],
    )
    sizes = parse_sizes(size or ())

    from tosac.driver import compile as compile_model
    from tosac.report.report import is_json_report
    from tosac.report.summary import printable

    for path in report or ():
        is_json_report(path)
    with warnings.catch_warnings(), _reporting_a_refusal(report or ()):
        warnings.filterwarnings("ignore", category=AccuracyWarning)  # They are printed last, below.
        warnings.filterwarnings("ignore", category=MemoryWarning)
        warnings.filterwarnings("ignore", category=UnusedOptionWarning)  # The report has them as notes.
        compiled = compile_model(
            model,
            target=target,
            board=board,
            calibration=calibration,
            evaluation=evaluation,
            preprocess=preprocess,
            sample_rate=sample_rate,
            classes=classes,
            metric=metric,
            max_metric_drop=max_metric_drop,
            precision=precision,
            min_sqnr_db=min_sqnr_db,
            accept_loss=accept_loss,
            weight_bits=int(weight_bits) if weight_bits.isdecimal() else weight_bits,
            overrides=parse_pairs("--override", override or (), "head=a16w8"),
            io=parse_io(io or ()),
            normalize=parse_normalizations(normalize or ()),
            channels_last_io=channels_last_io,
            fallback=not no_fallback,
            optimize=optimize,
            runtime=runtime,
            cpu=cpu,
            kernels=kernels,
            overlap_io=overlap_io,
            max_ram=parse_bytes(max_ram),
            max_sram=parse_bytes(max_sram),
            max_flash=parse_bytes(max_flash),
            sizes=sizes or None,
            dynamic=dynamic,
            constants=parse_constants(constant or ()),
            dump_passes=dump_passes,
            system_config=system_config,
            memory_mode=memory_mode,
            vela_config=vela_config,
            runtime_weights=runtime_weights,
            stack_traces=stack_traces,
            verify=verify,
            progress=not quiet,
            trust_pickle=trust_pickle,
        )
    text = compiled.report.to_text(None) if verbose else str(compiled.report)
    with saving():
        if firmware:
            ram = compiled.save_firmware(firmware, self_test=self_test, replaceable=replaceable, spare_ram=spare).ram
            text += f"\n\nWrote firmware to {firmware}. It needs {ram:,} bytes of RAM, and a stack."
        for path in report or ():
            compiled.report.save(path)
        if dump_tosa:
            compiled.save_tosa(dump_tosa)
        if etrecord:
            compiled.save_etrecord(etrecord, etrecord_method)
        if c_header:
            compiled.save_c_header(c_header)
        compiled.save(output)
    print(f"{text}\n\nWrote {output}", flush=True)
    for warning in compiled.report.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


@contextmanager
def _reporting_a_refusal(paths: Sequence[Path]) -> Iterator[None]:
    from tosac.report import AccuracyError

    try:
        yield
    except AccuracyError as error:
        for path in paths:
            error.report.save(path)
        raise
