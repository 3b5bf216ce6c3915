"""Everything before the search: canonicalizes the methods, gives them their forms, and calibrates them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

from arm_passes import (
    FLOAT_FORMATS,
    FloatConfig,
    Program,
    QuantizationConfig,
    arrange_states,
    canonicalize,
    has_short_float,
    is_prequantized,
    normalize_input,
    overrides_for,
    settle_interfaces,
    shared_buffers,
    short_floats_in,
    use_channels_last_io,
    use_float32_ports,
    uses_fft,
)
from arm_passes.checks import Conversion, Goal, SizeCheck, Stream, Streams, least_agreement_db
from arm_passes.program import value_of
from tosa_opt import VgfBackend
from tosac.errors import TosacError
from tosac.guard import about
from tosac.inputs import Calls, MethodSpec
from tosac.kernels import kernel_rules
from tosac.options import Options
from tosac.pipeline.clock import Clock
from tosac.pipeline.data import NaturalSamples, add_captions, example_of, stream_of
from tosac.pipeline.groups import compare_with_eager, groups_of
from tosac.pipeline.method import MethodCompiler
from tosac.pipeline.ports import PortChoices
from tosac.pipeline.project import Project
from tosac.progress import Progress
from tosac.targets import Target

_QUANTIZATION_OPTIONS = ("weight_bits", "overrides", "io", "normalize")


def prepare(
    methods: Sequence[MethodSpec],
    target: Target,
    options: Options,
    calibration: Stream | Calls | None,
    evaluation: Stream | Calls | None,
    progress: Progress,
    store: IO[bytes],
    goal: Goal,
) -> Project:
    """Canonicalizes and calibrates the methods for the search. `store` is an empty file for the samples."""
    if options.kernels:
        options = replace(options, rules=(*options.rules, *kernel_rules(options.kernels)))
    methods = methods if target.keeps_symbols else list(_with_static_sizes(methods, progress))
    has_ranges = calibration is not None or any(is_prequantized(method.model.exported) for method in methods)
    floats, clock = _short_floats(methods, target, options, has_ranges), Clock(progress, options.dump_passes)
    config = None if floats else _quantization(target, options, has_ranges)
    labels = {method: method.name if len(methods) > 1 else None for method in methods}
    clocks = {method: clock.for_method(label) for method, label in labels.items()}
    programs = dict(_canonical(labels, clocks, target, options, quantized=config is not None))
    if target.cpu_is_optional and not any(map(uses_fft, programs.values())):
        target = target.without_cpu()
    arrange_states(list(programs.values()), target.spec)
    ports = PortChoices(programs, options)
    overrides = overrides_for({method.name: program for method, program in programs.items()}, options.overrides)
    for calls in (calibration if config or floats else None), evaluation:
        if isinstance(calls, Calls):
            calls.require([method.entry for method in methods])

    parts, natural = [], NaturalSamples(calibration, evaluation, store)
    for method, program in programs.items():
        name = method.name
        with about(labels[method]):
            required = bool(config or (floats and floats.precision))
            if method.padded:
                samples, unseen = natural.for_size(method.entry, method.padded, program, required)
            else:
                given, unseen = stream_of(calibration, name, program), stream_of(evaluation, name, program)
                samples = example_of(method.model.exported, program, required) if given is None else given
            conversion = _convert_ports(program, ports, name, options.channels_last_io)
            if config:
                scales = method.model.port_scales
                scaled = {i: scales[port] for i, port in enumerate(program.input_names) if port in scales}
                conversion = replace(conversion, scaled=scaled)
            data = Streams(
                program,
                conversion,
                samples,
                unseen,
                calibration is None,
                bool(config or floats),
                store,
            )
            add_captions(data, program, *((None, None) if method.padded else (calibration, evaluation)), goal)
        parts.append((method, program, data, list(program.notes)))

    def calibrated(ties_embeddings: bool) -> Project:
        compilers = []
        for method, program, data, notes in parts:
            own, program.notes[:] = replace(options, overrides=overrides[method.name]), notes
            chosen = config and replace(
                config, overrides=own.overrides, interface=ports.interface(method.name), ties_embeddings=ties_embeddings
            )
            short, stages = floats and replace(floats, overrides=own.overrides), clocks[method]
            with about(label := labels[method]):
                compilers.append(MethodCompiler(method, label, program, data, chosen, target, own, stages, short))
            compilers[-1].size_check = _size_check(method, program, data, ports, options, config is not None)
        prepared = {each.method.name: each.prepared for each in compilers if each.prepared and config}
        settle = partial(settle_interfaces, prepared, ports.ties)
        groups = groups_of(compilers, calibration, evaluation, clock, settle)
        for group in groups:
            group.calibrate()
        compare_with_eager(compilers, calibration, evaluation, clock)
        return Project(compilers, groups, settle, target, options, clock, partial(calibrated, True))

    return calibrated(options.optimize == "size" and target.shares_constants)


def _with_static_sizes(methods: Sequence[MethodSpec], progress: Progress) -> Iterator[MethodSpec]:
    for method in methods:
        if method.axes:
            progress.stage("Masking the padding")
        with about(method.name if len(methods) > 1 else None):
            yield from method.as_padded()


def _canonical(
    labels: Mapping[MethodSpec, str | None],
    clocks: Mapping[MethodSpec, Clock],
    target: Target,
    options: Options,
    quantized: bool,
) -> Iterator[tuple[MethodSpec, Program]]:
    sources = {method.entry: method.model.source for method in labels}
    shared = shared_buffers({m.entry: (m.model.exported, m.sizes) for m in labels}, sources) if len(sources) > 1 else {}
    for method, label in labels.items():
        clocks[method].progress("Canonicalizing")
        with about(label):
            program = canonicalize(
                method.padded.static if method.padded else method.model.exported,
                target.spec,
                quantized=quantized,
                sizes=None if method.padded else method.sizes,
                passes=options.passes,
                keep=[target for rule in options.rules for target in rule.targets],
                after_pass=clocks[method].after_pass,
                shared=shared.get(method.entry),
                axes=method.axes,
                port_scales=method.model.port_scales if quantized else None,
                devices=[backend.device for backend in target.backends],
            )
            if method.padded:
                method.padded.adopt(program)
        program.notes += method.model.notes
        yield method, program


def _size_check(
    method: MethodSpec, program: Program, data: Streams, ports: PortChoices, options: Options, quantized: bool
) -> SizeCheck | None:
    if not (program.axes and (axes := method.axes)):
        return None
    exported, scales = method.model.exported, method.model.port_scales if quantized else None

    def fixed(values: Mapping[str, int]) -> Program:
        static = canonicalize(exported, None, quantized=False, sizes=axes.shapes_at(values), port_scales=scales)
        _convert_ports(static, ports, method.name, options.channels_last_io)
        return static

    sample = next((each.inputs for each in data.typical(1)), None)
    return SizeCheck(program, fixed, sample, least_agreement_db(exported, bool(options.passes)))


def _convert_ports(program: Program, ports: PortChoices, method: str, channels_last: bool) -> Conversion:
    """Makes the program take raw integers or NHWC, and float32 where it will take integers, in place."""
    pixels, types = ports.normalized(method), [value_of(node).dtype for node in program.inputs]
    use_float32_ports(program, ports.quantized(method))
    widened = {i: own for i, own in enumerate(types) if own != value_of(program.inputs[i]).dtype}
    for name, normalization in pixels.items():
        normalize_input(program, name, normalization)
    if channels_last:
        use_channels_last_io(program)
    return Conversion(channels_last, {program.input_names.index(name): each for name, each in pixels.items()}, widened)


def _for_integers(options: Options) -> list[str]:
    """The options that ask for quantization."""
    defaults = Options()
    asked = [name for name in _QUANTIZATION_OPTIONS if getattr(options, name) != getattr(defaults, name)]
    asked += ["precision"] * (options.precision == "a16w8")
    return asked + ["io"] * any(str(io).strip().lower() != "float" for io in options.ports.values())


def _short_floats(
    methods: Sequence[MethodSpec], target: Target, options: Options, has_ranges: bool
) -> FloatConfig | None:
    """None unless short floats are asked for, or the model has them and will not be quantized."""
    spec, named = target.spec, sorted({options.precision, *options.overrides.values()} & FLOAT_FORMATS.keys())
    precision = options.precision if options.precision in FLOAT_FORMATS else None
    others = {key: to for key, to in options.overrides.items() if to not in ("float", *FLOAT_FORMATS)}
    integers = _for_integers(replace(options, overrides=others)) + ["precision"] * (options.precision == "int8")
    integers += ["calibration"] * bool(has_ranges and not precision and spec and spec.support_integer())
    if lacking := next(
        (each for each in map(FLOAT_FORMATS.__getitem__, named) if not (spec and each.is_in(spec))), None
    ):
        able = "vgf or " * lacking.is_in(VgfBackend.device.spec) + lacking.least_spec
        raise TosacError(f"{target.name} has no {lacking.name}. Pick {able}, or leave {lacking.name} out.")
    if named and integers:
        raise TosacError(f"{named[0]} cannot be mixed with the integers that {integers[0]} asks for. Drop one of them.")
    own = (dtype for method in methods for dtype in short_floats_in(method.model.exported))
    is_short = named or (spec and not integers and any(has_short_float(spec, dtype) for dtype in own))
    return FloatConfig(precision, options.overrides) if is_short else None


def _quantization(target: Target, options: Options, has_ranges: bool) -> QuantizationConfig | None:
    spec, asked = target.spec, _for_integers(options)
    if spec is None or not spec.support_integer():
        if asked:
            raise TosacError(f"{target.name} computes in float, so {asked[0]} has no effect. Drop it, or pick an NPU.")
        return None
    if options.weight_bits == "auto" and not target.compresses_weights:
        raise TosacError(
            f"weight_bits auto needs an Ethos-U, whose weights are compressed. Use 8 or 4 on {target.name}."
        )
    if spec.support_float() and not has_ranges and not asked:
        return None
    wide = options.precision == "a16w8" or not {"a16w8", "a16w16"}.isdisjoint(options.overrides.values())
    if wide and not spec.support_extension("int16"):
        raise TosacError(f"{target.name} has no 16-bit convolutions. Add +int16 to it, or use precision int8.")
    precision = "a16w8" if options.precision == "a16w8" else "int8"
    return QuantizationConfig(precision, 4 if options.weight_bits == 4 else 8, options.overrides, options.io)
