"""Gathers the report's content from what the pipeline made."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate

from arm_passes import products_in
from arm_passes.accuracy import OutputAccuracy, Part, Saturation
from arm_passes.checks import Measurement
from exir_firmware import cpu_share, footprint, kernel_scratch, planned_arenas, program_size
from exir_schema import Program
from tosa_opt import Estimate, Partition, System
from tosac.build import flash_of
from tosac.guard import guarded, translated
from tosac.options import Options
from tosac.pipeline import Outcome, Port, about_each
from tosac.report.board import board_fit
from tosac.report.records import (
    Arena,
    Block,
    Delegate,
    Match,
    Memory,
    Method,
    PlacedLayer,
    SaturatedLayer,
    ScoredLayer,
    ScoredOutput,
    ScoredPart,
    Speed,
    WiderLayer,
)
from tosac.report.report import Report
from tosac.targets import Target
from vm_builder import planned_tensors

_EXACT_DB = 200.0


def build_report(outcomes: Sequence[Outcome], target: Target, options: Options) -> Report:
    """Makes the report. With several methods, each list has the entries of all, which say whose they are."""
    executed = {each.delegate for each in target.backends if each.needs_proof or each.suits_firmware}
    proofs = [p.is_verified for o in outcomes for p in o.partitions if p.payload.backend in executed]
    program, partitions = outcomes[0].program, [partition for each in outcomes for partition in each.partitions]
    estimates = [partition.estimate for each in outcomes for partition in each.in_one_call if partition.estimate]
    firsts = accumulate((len(each.partitions) for each in outcomes), initial=0)
    parts = [_Part(each, each.method if len(outcomes) > 1 else None, next(firsts)) for each in outcomes]
    saturations = [(part, each) for part in parts for each in part.outcome.measurement.saturations or ()]
    is_counted = any(each.measurement.saturations is not None for each in outcomes)

    def score_layers() -> list[ScoredLayer]:
        with guarded():
            errors = [(part.label, error) for part in parts for error in part.outcome.layer_errors()]
        errors.sort(key=lambda pair: pair[1].added_db)
        return [
            ScoredLayer(
                **asdict(e.origin), method=m, bits=e.bits, sqnr_db=_decibels(e.sqnr_db), added_db=_decibels(e.added_db)
            )
            for m, e in errors
        ]

    delegates, methods, board = list(map(_delegate, partitions)), [part.method() for part in parts], None
    memory = _memory(program, partitions, target, options, outcomes[0].overlap_io)
    if placement := target.placement:
        copy = (size := program_size(program, options.runtime)) * placement.copies_program
        memory = replace(memory, ram=memory.ram + copy, program_copy=copy)
        board = board_fit(placement, size, memory, methods, delegates)
    return Report(
        board=board,
        target=target.name,
        inputs=[port for part in parts for port in part.named(part.outcome.inputs)],
        outputs=[port for part in parts for port in part.named(part.outcome.outputs)],
        delegates=delegates,
        cpu_kernels=sorted({str(operator) for plan in program.execution_plan for operator in plan.operators}),
        speed=_speed(outcomes, estimates, target.system),
        memory=memory,
        sqnr_db=_decibels(min((each.sqnr_db for each in outcomes if each.sqnr_db is not None), default=None)),
        sqnr_samples=sum(each.sqnr_samples for each in outcomes),
        sqnr_unseen=outcomes[0].sqnr_unseen,
        quantized=any(each.measurement.is_quantized for each in outcomes),
        sqnr_held_out=all(each.measurement.is_held_out for each in outcomes),
        notes=about_each(outcomes, lambda each: each.notes),
        operators=[layer for part in parts for layer in part.operators()],
        widths=[layer for part in parts for layer in part.widths()],
        arenas=[arena for part in parts for arena in part.arenas()],
        timings=outcomes[0].timings,
        score_layers=score_layers,
        verified=all(proofs) if proofs else None,
        repairs=about_each(outcomes, lambda each: each.repairs),
        reference="eager" if all(each.measurement.is_eager for each in outcomes) else "export",
        accuracy=[output for part in parts for output in part.accuracy()],
        saturation=[_saturated_layer(each, part.label) for part, each in saturations] if is_counted else None,
        warnings=[*about_each(outcomes, lambda each: each.warnings), *outcomes[0].memory_warnings],
        task=outcomes[0].measurement.task,
        methods=methods,
        states=list({state.name: state for each in outcomes for state in each.states}.values()),
    )


@dataclass(frozen=True)
class _Part:
    """One method's entries. `label` is its name, unless it is the only one."""

    outcome: Outcome
    label: str | None
    first_delegate: int

    def named(self, ports: Sequence[Port]) -> list[Port]:
        return [replace(port, name=f"{self.label}.{port.name}") if self.label else port for port in ports]

    def accuracy(self) -> Iterator[ScoredOutput]:
        measured = self.outcome.measurement
        return map(partial(_scored_output, measured), self.named(self.outcome.outputs), measured.outputs)

    def operators(self) -> Iterator[PlacedLayer]:
        for p in self.outcome.placements:
            delegate = None if p.delegate is None else self.first_delegate + p.delegate
            yield PlacedLayer(
                **asdict(p.origin), method=self.label, delegate=delegate, reason=p.reason, cycles=p.cycles
            )

    def widths(self) -> Iterator[WiderLayer]:
        for w in self.outcome.widths:
            yield WiderLayer(**asdict(w.origin), method=self.label, width=w.width, reason=w.reason)

    def arenas(self) -> Iterator[Arena]:
        arenas: dict[str, list[Block]] = defaultdict(list)
        for t in planned_tensors(self.outcome.program, self.outcome.method):
            arenas[f"Planned arena {t.arena}"].append(Block(f"{t.kind} {t.value}", t.offset, t.size, t.first, t.last))
        for index, partition in enumerate(self.outcome.partitions, self.first_delegate):
            for use in partition.estimate.tensors if partition.estimate else ():
                block = Block(use.name, use.offset, use.size, use.first, use.last)
                arenas[f"Delegate {index}, {use.memory.upper()}"].append(block)
        for name, blocks in arenas.items():
            size, steps = max(b.offset + b.size for b in blocks), max(b.last for b in blocks) + 1
            yield Arena(f"{self.label}: {name}" if self.label else name, size, steps, blocks)

    def method(self) -> Method:
        outcome, plan = self.outcome, self.outcome.program.method(self.outcome.method)
        estimates = [partition.estimate for partition in outcome.in_one_call if partition.estimate]
        return Method(
            name=outcome.method,
            inputs=outcome.inputs,
            outputs=outcome.outputs,
            states=[state.name for state in outcome.states],
            delegates=[self.first_delegate + index for index in range(len(outcome.partitions))],
            cycles=sum(estimate.cycles for estimate in estimates) if estimates else None,
            seconds=sum(estimate.seconds for estimate in estimates) if estimates else None,
            cpu=cpu_share(plan),
            planned_arenas=plan.non_const_buffer_sizes[1:],
            sqnr_db=_decibels(outcome.sqnr_db),
            sqnr_samples=outcome.sqnr_samples,
            sizes=[replace(each, sqnr_db=_decibels(each.sqnr_db)) for each in outcome.sizes],
        )


def _scored_output(measured: Measurement, port: Port, output: OutputAccuracy) -> ScoredOutput:
    whole, samples = output.whole, output.samples
    return ScoredOutput(
        name=port.name,
        sqnr_db=_decibels(whole.sqnr_db) if whole else None,
        typical_db=_decibels(samples.typical.sqnr_db) if samples else None,
        worst_db=_decibels(samples.worst.sqnr_db) if samples else None,
        worst_sample=samples.worst_number if samples else None,
        worst_channel=_scored_part(output.worst_channel) if output.worst_channel else None,
        parts=list(map(_scored_part, output.parts)),
        agreement=[Match(each.kind, each.same, each.count) for each in output.agreements],
        worst_file=measured.files_of(samples.worst_number) if samples else None,
    )


def _scored_part(part: Part) -> ScoredPart:
    return ScoredPart(part.kind, part.where, _decibels(part.sqnr_db))


def _saturated_layer(each: Saturation, method: str | None) -> SaturatedLayer:
    return SaturatedLayer(
        **asdict(each.origin),
        method=method,
        input=each.input_name,
        saturated=each.saturated,
        count=each.count,
        sqnr_db=_decibels(each.sqnr_db),
    )


def _delegate(partition: Partition) -> Delegate:
    payload, cycles = partition.payload, partition.estimate.cycles if partition.estimate else None
    return Delegate(payload.backend, len(payload.data), len(partition.graph.operators), cycles)


def _decibels(sqnr: float | None) -> float | None:
    """The figure as JSON can hold it, which has no infinity for an exact result."""
    return None if sqnr is None or math.isnan(sqnr) else round(max(-_EXACT_DB, min(float(sqnr), _EXACT_DB)), 2)


def _stored_weights(program: Program, target: Target) -> int:
    """The bytes of weights in the file. Equal payloads are stored once, and so is the named data."""
    delegates, named = (each for plan in program.execution_plan for each in plan.delegates), program.named_blobs()
    payloads = {(each.id, bytes(program.delegate_data(each))) for each in delegates}
    return sum(map(len, named.values())) + sum(target.backend_of(id).weight_bytes(data, named) for id, data in payloads)


def _memory(
    program: Program, partitions: Sequence[Partition], target: Target, options: Options, overlap_io: bool
) -> Memory:
    estimates = [partition.estimate for partition in partitions if partition.estimate]
    weights = sum(target.backend_of(each.payload.backend).weight_bytes(each.payload.data, {}) for each in partitions)
    scratch = max((estimate.scratch for estimate in estimates), default=0)
    fast_scratch = max((estimate.fast_scratch for estimate in estimates), default=0)
    with translated():
        ram = footprint(program, options.runtime, overlap_io, scratch, fast_scratch).ram
    return Memory(
        planned_arenas=planned_arenas(program),
        scratch=scratch,
        fast_scratch=fast_scratch,
        npu_sram=max((estimate.sram for estimate in estimates), default=0),
        flash=flash_of(program, (each.payload for each in partitions)),
        kernel_scratch=kernel_scratch(program),
        ram=ram,
        runtime=options.runtime,
        overlap_io=overlap_io,
        weights=weights,
        shared_weights=weights - _stored_weights(program, target),
        weights_in=target.system.weights_memory if target.system and estimates else None,
    )


def _speed(outcomes: Sequence[Outcome], estimates: Sequence[Estimate], system: System | None) -> Speed | None:
    if not estimates or not system:
        return None
    model_macs = sum(
        products_in(each.source.module, {p.origin for p in each.placements if p.delegate is not None})
        for each in outcomes
    )
    return Speed(
        cycles=sum(estimate.cycles for estimate in estimates),
        seconds=sum(estimate.seconds for estimate in estimates),
        macs=sum(estimate.macs for estimate in estimates),
        mac_bound=model_macs // system.macs_per_cycle,
        system_config=system.system_config,
        memory_mode=system.memory_mode,
        model_macs=model_macs,
        notes=list(dict.fromkeys(note for estimate in estimates for note in estimate.notes)),
    )
