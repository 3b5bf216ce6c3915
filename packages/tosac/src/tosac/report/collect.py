"""Gathers the report's content from what the pipeline made."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from arm_passes.accuracy import OutputAccuracy, Part, Saturation
from exir_schema import serialize_program
from tosac.backends import Estimate
from tosac.backends.vela_config import vela_config
from tosac.guard import guarded
from tosac.host_memory import host_ram, kernel_scratch
from tosac.options import Options
from tosac.pipeline import Outcome, Partition, Port
from tosac.report.products import products_in
from tosac.report.records import (
    Arena,
    Block,
    Delegate,
    Match,
    Memory,
    PlacedLayer,
    SaturatedLayer,
    ScoredLayer,
    ScoredOutput,
    ScoredPart,
    Speed,
)
from tosac.report.report import Report
from tosac.targets import Target
from vm_builder import planned_tensors

_EXACT_DB = 200.0


def build_report(outcome: Outcome, target: Target, options: Options) -> Report:
    plan = outcome.program.method()
    estimates = [partition.estimate for partition in outcome.partitions if partition.estimate]
    measured = outcome.measurement

    def score_layers() -> list[ScoredLayer]:
        with guarded():
            errors = outcome.layer_errors()
        return [ScoredLayer(**asdict(e.origin), bits=e.bits, sqnr_db=_decibels(e.sqnr_db)) for e in errors]

    return Report(
        target=target.name,
        inputs=outcome.inputs,
        outputs=outcome.outputs,
        delegates=list(map(_delegate, outcome.partitions)),
        cpu_kernels=sorted(map(str, plan.operators)),
        speed=_speed(outcome, estimates, target, options),
        memory=_memory(outcome, estimates, target, options),
        sqnr_db=_decibels(outcome.sqnr_db),
        sqnr_samples=outcome.sqnr_samples,
        sqnr_unseen=outcome.sqnr_unseen,
        notes=outcome.notes,
        operators=[
            PlacedLayer(**asdict(p.origin), delegate=p.delegate, reason=p.reason, cycles=p.cycles)
            for p in outcome.placements
        ],
        arenas=list(_arenas(outcome)),
        timings=outcome.timings,
        score_layers=score_layers,
        verified=all(partition.is_verified for partition in outcome.partitions) if estimates else None,
        repairs=[repair for partition in outcome.partitions for repair in partition.repairs],
        reference="eager" if measured.is_eager else "export",
        accuracy=list(map(_scored_output, outcome.outputs, measured.outputs)),
        saturation=None if measured.saturations is None else list(map(_saturated_layer, measured.saturations)),
        warnings=[*outcome.warnings, *outcome.memory_warnings],
    )


def _scored_output(port: Port, output: OutputAccuracy) -> ScoredOutput:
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
    )


def _scored_part(part: Part) -> ScoredPart:
    return ScoredPart(part.kind, part.where, _decibels(part.sqnr_db))


def _saturated_layer(each: Saturation) -> SaturatedLayer:
    return SaturatedLayer(
        **asdict(each.origin),
        input=each.input_name,
        saturated=each.saturated,
        count=each.count,
        sqnr_db=_decibels(each.sqnr_db),
    )


def _delegate(partition: Partition) -> Delegate:
    payload, cycles = partition.payload, partition.estimate.cycles if partition.estimate else None
    return Delegate(payload.backend, len(payload.data), len(partition.graph.operators), cycles)


def _decibels(sqnr: float | None) -> float | None:
    """JSON has no infinity, which is what an exact result scores."""
    return None if sqnr is None or math.isnan(sqnr) else round(max(-_EXACT_DB, min(float(sqnr), _EXACT_DB)), 2)


def _memory(outcome: Outcome, estimates: Sequence[Estimate], target: Target, options: Options) -> Memory:
    scratch = max((estimate.scratch for estimate in estimates), default=0)
    fast_scratch = max((estimate.fast_scratch for estimate in estimates), default=0)
    return Memory(
        planned_arenas=outcome.program.method().non_const_buffer_sizes[1:],
        scratch=scratch,
        fast_scratch=fast_scratch,
        npu_sram=max((estimate.sram for estimate in estimates), default=0),
        flash=len(serialize_program(outcome.program, verify=False)),
        kernel_scratch=kernel_scratch(outcome.program),
        ram=host_ram(outcome.program) + scratch + fast_scratch,
        weights_in=vela_config(target, options).weights_memory if estimates else None,
    )


def _speed(outcome: Outcome, estimates: Sequence[Estimate], target: Target, options: Options) -> Speed | None:
    if not estimates or not target.macs_per_cycle:
        return None
    config = vela_config(target, options)
    delegated = {placement.origin for placement in outcome.placements if placement.delegate is not None}
    model_macs = products_in(outcome.source.module, delegated)
    return Speed(
        cycles=sum(estimate.cycles for estimate in estimates),
        seconds=sum(estimate.seconds for estimate in estimates),
        macs=sum(estimate.macs for estimate in estimates),
        mac_bound=model_macs // target.macs_per_cycle,
        system_config=config.system_config,
        memory_mode=config.memory_mode,
        model_macs=model_macs,
    )


def _arenas(outcome: Outcome) -> Iterator[Arena]:
    arenas: dict[str, list[Block]] = defaultdict(list)
    for t in planned_tensors(outcome.program):
        arenas[f"Planned arena {t.arena}"].append(Block(f"{t.kind} {t.value}", t.offset, t.size, t.first, t.last))
    for index, partition in enumerate(outcome.partitions):
        for use in partition.estimate.tensors if partition.estimate else ():
            block = Block(use.name, use.offset, use.size, use.first, use.last)
            arenas[f"Delegate {index}, {use.memory.upper()}"].append(block)
    for name, blocks in arenas.items():
        yield Arena(name, max(b.offset + b.size for b in blocks), max(b.last for b in blocks) + 1, blocks)
