"""Joins the five libraries: canonicalize, quantize, lower, lay out, compile, build, and measure."""

from collections.abc import Callable
from functools import cache

from torch.export import ExportedProgram

import exir_schema
from arm_passes import (
    Format,
    LoweredProgram,
    PreparedProgram,
    QuantizationConfig,
    canonicalize,
    is_prequantized,
    legalize_for_host,
    on_host,
    use_channels_last_io,
    widen_until,
)
from tosac.accuracy import Subject
from tosac.build import build_program
from tosac.build.arrays import Array
from tosac.errors import TosacError
from tosac.inputs import EagerModule, Model
from tosac.options import Options
from tosac.pipeline.assessment import assess
from tosac.pipeline.clock import Clock
from tosac.pipeline.data import Stream, Streams, example_of
from tosac.pipeline.delegates import Attempt, DelegateCompiler
from tosac.pipeline.limits import Limits
from tosac.pipeline.outcome import Outcome, place_operators, ports_of
from tosac.pipeline.search import best_attempt
from tosac.pipeline.weights import WeightSearch
from tosac.runtime import HostRunner, first_delegate_inputs
from tosac.targets import Target


def run_pipeline(
    exported: ExportedProgram,
    target: Target,
    options: Options,
    calibration: Stream | None,
    evaluation: Stream | None,
    progress: Callable[[str], None],
    eager: EagerModule | None = None,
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
    is_example = calibration is None
    if calibration is None:
        calibration = example_of(exported, program, required=config is not None)
    if options.channels_last_io:
        use_channels_last_io(program)
    data = Streams(program, options, calibration, evaluation, is_example)
    if config is None:
        data.skim()

    @cache
    def build(attempt: Attempt) -> exir_schema.Program:
        with clock.stage("Building the program"):
            lowered = attempt.lowered.host_program()
            legalize_for_host(lowered)
            return build_program(lowered, [p.payload for p in attempt.partitions], _constant_methods(attempt.lowered))

    def delegate_inputs(attempt: Attempt) -> list[list[Array] | None]:
        stored = [list(map(Format.store, attempt.lowered.inputs, sample)) for sample in data.spread.first()]
        return first_delegate_inputs(build(attempt), [partition.graph for partition in attempt.partitions], stored)

    limits = Limits(options, build)
    prepared = widening = search = None
    if target.spec is None:
        attempt = Attempt(on_host(program), [])
    else:
        prepared = PreparedProgram(program, target.spec, config, options.rules, clock.after_pass)
        if config is not None:
            _calibrate(prepared, data, clock)
        if options.precision == "auto" and options.min_sqnr_db is not None:
            widening = widen_until(prepared, options.min_sqnr_db, data.for_search(), progress, program)
        widened = widening.nodes if widening else frozenset()
        compiler = DelegateCompiler(prepared, target, clock, delegate_inputs, widened)
        if options.weight_bits == "auto":
            search = WeightSearch(compiler, options, limits, program, data.for_search(), widening)
            attempt, widening = search.best(), search.widening
        else:
            attempt = best_attempt(compiler, options, limits)
        if widening:
            program.notes.append(str(widening))
    limits.check(attempt)

    built, lowered = build(attempt), attempt.lowered
    with clock.stage("Measuring accuracy"):
        runner = HostRunner(built, [partition.graph for partition in attempt.partitions])
        subject = Subject(lowered, runner, prepared, widening)
        assessment = assess(Model(exported, eager), program, subject, data, target, options)
    measured = assessment.measurement
    return Outcome(
        built,
        program,
        attempt.partitions,
        place_operators(lowered.placements, attempt.partitions),
        *ports_of(lowered),
        measured.sqnr_db,
        measured.samples,
        measured.is_unseen,
        assessment.layer_errors,
        [*program.notes, *attempt.notes, *assessment.notes],
        clock.timings,
        measured,
        [*assessment.warnings, *(search.warnings if search else ())],
        list(limits.warnings(attempt)),
    )


def _calibrate(prepared: PreparedProgram, data: Streams, clock: Clock) -> None:
    notes = prepared.program.notes
    with clock.stage("Calibrating"):
        notes += prepared.calibrate(data.calibration)
    if data.is_example and (guessed := prepared.guessed_ranges()):
        which = f"the ranges of {len(guessed)} operators, such as {guessed[0]}"
        notes.append(f"No calibration data was given, so the example inputs set {which}.")


def _quantization(target: Target, options: Options, has_ranges: bool) -> QuantizationConfig | None:
    spec, defaults = target.spec, Options()
    asked = [n for n in ("precision", "weight_bits", "overrides", "io") if getattr(options, n) != getattr(defaults, n)]
    if spec is None or not spec.support_integer():
        if asked:
            raise TosacError(f"{target.name} computes in float, so {asked[0]} has no effect. Drop it, or pick an NPU.")
        return None
    if options.weight_bits == "auto" and not target.npu:
        raise TosacError(
            f"weight_bits auto needs an Ethos-U, whose weights are compressed. Use 8 or 4 on {target.name}."
        )
    if spec.support_float() and not has_ranges and not asked:
        return None
    wide = options.precision != "int8" or "a16w8" in options.overrides.values()
    if wide and not spec.support_extension("int16"):
        raise TosacError(f"{target.name} has no 16-bit convolutions. Add +int16 to it, or use precision int8.")
    precision = "a16w8" if options.precision == "a16w8" else "int8"
    return QuantizationConfig(precision, 4 if options.weight_bits == 4 else 8, options.overrides, options.io)


def _constant_methods(lowered: LoweredProgram) -> dict[str, int | float]:
    """Under the names that ExecuTorch's own integer I/O uses."""
    methods: dict[str, int | float] = {}
    for side, formats in ("input", lowered.inputs), ("output", lowered.outputs):
        for index, form in enumerate(formats):
            if form.encoding is not None:
                names = (f"{side}{index}_{name}" for name in ("scale", "zp", "quant_min", "quant_max"))
                methods |= zip(names, form.parameters[:4], strict=True)
    return methods
