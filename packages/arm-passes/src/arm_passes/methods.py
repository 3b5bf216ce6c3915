"""Quantizes the methods of one program together, so that what passes between them has one encoding."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor
from torch.fx import Node

from arm_passes.errors import ArmPassError
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.graph import calls_of
from arm_passes.ir.nodes import constant_of, is_float, origin_of
from arm_passes.ir.program import Program
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.calibration import CalibrationRun
from arm_passes.quantize.config import matches
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.short_floats import Peaks, measure_peaks


class MethodPort(NamedTuple):
    """An input or an output of one method, by their names."""

    method: str
    name: str


class _Use(NamedTuple):
    """A value that holds a state or a port, in the plan of its method."""

    plan: Plan
    node: Node


def overrides_for(programs: Mapping[str, Program], overrides: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Those that concern each method. One that concerns none stays, to be reported."""
    origins = {name: {origin_of(node) for node in calls_of(program.module)} for name, program in programs.items()}
    users = {key: [name for name in programs if any(matches(key, o) for o in origins[name])] for key in overrides}
    return {name: {k: to for k, to in overrides.items() if name in (users[k] or programs)} for name in programs}


def calibrate_together(
    methods: Mapping[str, PreparedProgram], calls: Iterable[tuple[str | None, Sequence[Tensor]]]
) -> dict[str, list[str]]:
    """Runs the calls in order on one set of states, which a call of None resets. Returns each method's notes."""
    programs = {name: each.program for name, each in methods.items()}
    if any(each.floats for each in methods.values()):
        measure_peaks(programs, calls, peaks := Peaks())
        for each in methods.values():
            each.peaks = peaks
        return {name: [] for name in methods}
    run = CalibrationRun(programs, {name: each.probes for name, each in methods.items()})
    for number, (name, sample) in enumerate(calls, 1):
        if name is None:
            run.reset()
            continue
        try:
            run.add(name, sample)
        except (IndexError, RuntimeError) as error:
            raise ArmPassError(
                f"{name} fails on calibration call {number}: {error}. "
                "If a cache is full, start each sequence with the call ('reset', ())"
            ) from error
    return {name: methods[name].adopt(calibration) for name, calibration in run.finish().items()}


def settle_interfaces(methods: Mapping[str, PreparedProgram], ties: Iterable[Collection[MethodPort]] = ()) -> None:
    """Gives one encoding to each state that several calibrated methods use, and one to the ports of each tie."""
    ties, users = list(ties), dict[str, list[str]]()
    for name, prepared in methods.items():
        for state in prepared.program.states:
            users.setdefault(state.name, []).append(name)
    shared = {state: names for state, names in users.items() if len(names) > 1}
    concerned = {name for names in shared.values() for name in names} | {port.method for tie in ties for port in tie}
    for name in concerned:  # what was settled before must not hold the widths and ranges of now
        _settle(methods[name], {port.name: None for tie in ties for port in tie if port.method == name}, {})
    plans = {name: plan for name in concerned if (plan := methods[name].plan()) is not None}
    states = {
        state: _state_encoding(state, [(plans[name], methods[name].program) for name in names])
        for state, names in shared.items()
    }
    ports: dict[MethodPort, Encoding] = {}
    for tie in ties:
        uses = [_Use(plans[port.method], _node_of(methods[port.method].program, port.name)) for port in tie]
        if lost := [port for port, use in zip(tie, uses, strict=True) if not _can_be_quantized(use)]:
            raise ArmPassError(f"no integer scale can hold the values of {lost[0].name}, so it cannot be tied")
        is_wide = any(plans[port.method].config.io_of(port.name) == "int16" for port in tie)
        ports |= dict.fromkeys(tie, _spanning(uses, 16 if is_wide else 8))
    for name in concerned:
        _settle(methods[name], {port.name: encoding for port, encoding in ports.items() if port.method == name}, states)


def _settle(
    method: PreparedProgram, ports: Mapping[str, Encoding | None], states: Mapping[str, Encoding | None]
) -> None:
    """A port without an encoding is the method's to choose."""
    assert method.config is not None
    encodings = {name: each for name, each in {**method.config.interface.encodings, **ports}.items() if each}
    method.config = replace(
        method.config, interface=replace(method.config.interface, encodings=encodings, states=states)
    )


def _node_of(program: Program, port: str) -> Node:
    names = [*program.input_names, *program.output_names]
    return [*program.inputs, *program.outputs][names.index(port)]


def _state_encoding(name: str, users: Sequence[tuple[Plan, Program]]) -> Encoding | None:
    """As wide as its readers want it. None if any method needs it in float."""
    read, written, initial = list[_Use](), list[_Use](), list[Tensor]()
    for plan, program in users:
        index = [state.name for state in program.states].index(name)
        old, new = program.state_updates[index]
        if not is_float(old):
            return None
        read += [_Use(plan, old)] if old.users else []
        written += [_Use(plan, new)] if new is not old else []
        initial.append(program.states[index].initial)
    calls = [(plan, user) for plan, node in read for user in node.users if user.op == "call_function"]
    calls += [(plan, node) for plan, node in written if node.op == "call_function"]
    if not all(map(_can_be_quantized, [*read, *written])) or any(plan.float_reason(node) for plan, node in calls):
        return None
    if not initial[0].numel() or not initial[0].isfinite().all():
        return None
    bits = max(plan.widths.of(node) if plan.covers(node) else 8 for plan, node in read or written)
    return _spanning([*read, *written], bits, float(initial[0].min()), float(initial[0].max()))


def _can_be_quantized(use: _Use) -> bool:
    constant = constant_of(use.node)
    return use.plan.covers(use.node) if constant is None else bool(constant.isfinite().all())


def _spanning(uses: Iterable[_Use], bits: int, low: float = 0.0, high: float = 0.0) -> Encoding:
    """A value that was only ever zero says nothing about the range."""
    for plan, node in uses:
        constant, seen = constant_of(node), plan.seen_at_anchor(node)
        if constant.any() if constant is not None else seen is None or seen.reach > 0:
            own = plan.spanning([node], bits)
            low, high = min(low, own.low if bits == 8 else -own.high), max(high, own.high)
    return Encoding.covering(low, high, bits)
