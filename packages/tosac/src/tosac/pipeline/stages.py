"""Joins the five libraries: canonicalize, quantize, lower, lay out, compile, build, and measure."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

import exir_schema
from arm_passes import (
    ArmPassError,
    Format,
    LoweredProgram,
    PreparedProgram,
    Program,
    QuantizationConfig,
    canonicalize,
    is_prequantized,
    layer_errors,
    legalize_for_host,
    measure_sqnr,
    on_host,
    use_channels_last_io,
    widen_until,
)
from tosac.build import build_program
from tosac.build.arrays import Array
from tosac.errors import TosacError
from tosac.options import Options
from tosac.pipeline.clock import Clock
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.outcome import Outcome, place_operators, ports_of
from tosac.pipeline.search import best_attempt
from tosac.runtime import HostRunner, first_delegate_inputs
from tosac.targets import Target

Sample = Sequence[Tensor]

# Only so many samples are held for measuring, so that memory does not grow with the data.
_HELD_FOR_SEARCH = 8
_POOR_DB = 10.0


def run_pipeline(
    exported: ExportedProgram,
    target: Target,
    options: Options,
    calibration: Iterable[Sample] | None,
    evaluation: Iterable[Sample] | None,
    progress: Callable[[str], None],
) -> Outcome:
    clock = Clock(progress, options.dump_passes)
    config = _quantization(target, options, has_ranges=calibration is not None or is_prequantized(exported))
    progress("Canonicalizing")
    program = canonicalize(
        exported,
        target.spec,
        quantized=config is not None,
        sizes=options.sizes,
        passes=options.passes,
        keep=[target for rule in options.rules for target in rule.targets],
        after_pass=clock.after_pass,
    )
    uncalibrated = calibration is None
    if calibration is None:
        calibration = _example(exported, program, required=config is not None)
    if options.channels_last_io:
        use_channels_last_io(program)
        calibration, evaluation = _as_nhwc(calibration), evaluation and _as_nhwc(evaluation)

    wanted = _HELD_FOR_SEARCH if options.precision == "auto" else 1
    held, calibration = _hold(calibration, wanted)
    first_sample = held[:1]
    if evaluation is not None:
        held, evaluation = _hold(evaluation, wanted)

    @cache
    def build(attempt: Attempt) -> exir_schema.Program:
        with clock.stage("Building the program"):
            lowered = attempt.lowered.host_program()
            legalize_for_host(lowered)
            return build_program(lowered, [p.payload for p in attempt.partitions], _constant_methods(attempt.lowered))

    def delegate_inputs(attempt: Attempt) -> list[list[Array] | None]:
        stored = [list(map(Format.store, attempt.lowered.inputs, sample)) for sample in first_sample]
        return first_delegate_inputs(build(attempt), [partition.graph for partition in attempt.partitions], stored)

    if target.spec is None:
        prepared, attempt = None, Attempt(on_host(program), [])
    else:
        prepared = PreparedProgram(program, target.spec, config, options.rules, clock.after_pass)
        if config is not None:
            _calibrate(prepared, calibration, uncalibrated, clock)
        compiler = DelegateCompiler(
            prepared, target, clock, delegate_inputs, _widened(prepared, options, held, progress)
        )
        attempt = best_attempt(compiler, options, lambda a: len(exir_schema.serialize_program(build(a), verify=False)))

    built, lowered = build(attempt), attempt.lowered
    with clock.stage("Measuring accuracy"):
        runner = HostRunner(built, [partition.graph for partition in attempt.partitions])
        sqnr_db, count = measure_sqnr(program, lowered, evaluation or held, runner.run)
    if sqnr_db is not None and sqnr_db < _POOR_DB:
        program.notes.append(
            f"The output is mostly noise ({sqnr_db:.1f} dB). The report's error by layer shows where it is lost: "
            "try precision a16w8 or auto, or leave those layers in float."
        )
    return Outcome(
        built,
        program,
        attempt.partitions,
        place_operators(lowered.placements, attempt.partitions),
        *ports_of(lowered),
        sqnr_db,
        count,
        evaluation is not None,
        lambda: layer_errors(prepared.program, lowered, held) if prepared is not None and config is not None else [],
        program.notes,
        clock.timings,
    )


def _calibrate(prepared: PreparedProgram, samples: Iterable[Sample], is_example: bool, clock: Clock) -> None:
    notes = prepared.program.notes
    with clock.stage("Calibrating"):
        notes += prepared.calibrate(samples)
    if is_example and (guessed := prepared.guessed_ranges()):
        which = f"the ranges of {len(guessed)} operators, such as {guessed[0]}"
        notes.append(f"No calibration data was given, so the example inputs set {which}.")


def _widened(
    prepared: PreparedProgram, options: Options, samples: list[Sample], progress: Callable[[str], None]
) -> frozenset[Node]:
    if options.min_sqnr_db is None:
        return frozenset()
    widening = widen_until(prepared, options.min_sqnr_db, samples, progress)
    prepared.program.notes.append(str(widening))
    return widening.nodes


def _quantization(target: Target, options: Options, has_ranges: bool) -> QuantizationConfig | None:
    spec, defaults = target.spec, Options()
    asked = [n for n in ("precision", "weight_bits", "overrides", "io") if getattr(options, n) != getattr(defaults, n)]
    if spec is None or not spec.support_integer():
        if asked:
            raise TosacError(f"{target.name} computes in float, so {asked[0]} has no effect. Drop it, or pick an NPU.")
        return None
    if spec.support_float() and not has_ranges and not asked:
        return None
    wide = options.precision != "int8" or "a16w8" in options.overrides.values()
    if wide and not spec.support_extension("int16"):
        raise TosacError(f"{target.name} has no 16-bit convolutions. Add +int16 to it, or use precision int8.")
    precision = "a16w8" if options.precision == "a16w8" else "int8"
    return QuantizationConfig(precision, options.weight_bits, options.overrides, options.io)


def _example(exported: ExportedProgram, program: Program, required: bool) -> list[Sample]:
    try:
        return [program.flatten_inputs(*(exported.example_inputs or ((),)))]
    except ArmPassError:
        if required:
            raise TosacError("The model has no example inputs of the compiled sizes. Give calibration data.") from None
        return []


def _as_nhwc(samples: Iterable[Sample]) -> Iterator[Sample]:
    return ([x.permute(0, 2, 3, 1).contiguous() if x.dim() == 4 else x for x in sample] for sample in samples)


def _hold(samples: Iterable[Sample], count: int) -> tuple[list[Sample], Iterable[Sample]]:
    """Copies of the first samples, since a loader may reuse its buffers, and then all of the samples."""
    rest = iter(samples)
    first: list[Sample] = [[x.detach().clone() for x in sample] for sample in itertools.islice(rest, count)]
    return first, itertools.chain(first, rest)


def _constant_methods(lowered: LoweredProgram) -> dict[str, int | float]:
    """Under the names that ExecuTorch's own integer I/O uses."""
    methods: dict[str, int | float] = {}
    for side, formats in ("input", lowered.inputs), ("output", lowered.outputs):
        for index, form in enumerate(formats):
            if form.encoding is not None:
                names = (f"{side}{index}_{name}" for name in ("scale", "zp", "quant_min", "quant_max"))
                methods |= zip(names, form.parameters[:4], strict=True)
    return methods
