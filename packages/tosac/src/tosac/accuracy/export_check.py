"""Checks that the float program, which all else is made from, does what the eager module does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.export import ExportedProgram

from arm_passes import POOR_DB, Comparison, Program, is_prequantized, work_per_call
from tosac.accuracy.finding import Finding, listed
from tosac.accuracy.reference import OtherResults, Reference
from tosac.accuracy.spread import Sample
from tosac.inputs import describe_error

_CALLS, _MOST_CALLS = 3, 64
_CHEAP_WORK, _WORK = 100_000_000, 2_000_000_000
_SAME_DB = 50.0
"""Far below what another order of float32 sums costs."""
_COARSE_TYPES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class ExportCheck:
    reference: Reference
    """The float program, if the eager module cannot be compared with it."""
    has_state: bool = False
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()


def check_export(
    eager: Reference, exported: ExportedProgram, samples: Sequence[Sample], has_passes: bool
) -> ExportCheck:
    """A module that changes attributes that are no state of the program gets more calls, as they may matter late."""
    module, program = eager.eager, eager.program
    assert module is not None
    exact, comparison = Reference(program), Comparison(program)
    least_db = POOR_DB if has_passes or _rounds_coarsely(exported) else _SAME_DB
    work = max(work_per_call(program), 1)
    most = min(max(_WORK // work, _CALLS), _MOST_CALLS)
    changed, lost, difference = list[str](), list[str](), ""
    for call, inputs in enumerate(_calls(samples), 1):
        try:
            given = exact(inputs)
        except (IndexError, RuntimeError):  # a cache is full, or the measurement will report the sample
            break
        try:
            scores = comparison.add(eager(inputs), given, call)
        except OtherResults as error:
            lost = _lost(module.changes(), program)
            return ExportCheck(exact, True, [_mismatch(call, str(error), lost, has_passes)])
        except Exception as error:
            if call > 1:
                break
            note = f"The error is measured against the export, since the eager module fails: {describe_error(error)}"
            return ExportCheck(exact, notes=[note])
        if call <= _CALLS:
            changed = list(dict.fromkeys([*changed, *module.changes()]))
            lost = _lost(changed, program)
        if (score := min(scores, default=math.inf)) < least_db:
            difference = f"output{scores.index(score)} differs by {_share(score)}"
            return ExportCheck(eager, bool(changed), [_mismatch(call, difference, lost, has_passes)])
        if call >= (most if lost else _CALLS if changed or work <= _CHEAP_WORK else 1):
            break
    return ExportCheck(eager, bool(program.states))


def _calls(samples: Sequence[Sample]) -> Iterator[Sequence[Tensor]]:
    """The samples, over and over. A lone one is often all zeros, which hide a lost state, so it gets company."""
    inputs, random = [sample.inputs for sample in samples], torch.Generator().manual_seed(0)
    for lone in inputs[: len(inputs) == 1] * (_CALLS - 1):
        is_blank = [x.is_floating_point() and not x.any() for x in lone]
        inputs.append(
            [torch.rand(x.shape, generator=random).to(x.dtype) if b else x for x, b in zip(lone, is_blank, strict=True)]
        )
    return itertools.cycle(inputs)


def _rounds_coarsely(exported: ExportedProgram) -> bool:
    """Then a last bit that differs can tip a value over to the next step."""
    graphs = (module.graph for module in exported.graph_module.modules() if isinstance(module, torch.fx.GraphModule))
    return is_prequantized(exported) or any(
        getattr(node.meta.get("val"), "dtype", None) in _COARSE_TYPES or "fake_quant" in str(node.target)
        for graph in graphs
        for node in graph.nodes
    )


def _lost(changed: Sequence[str], program: Program) -> list[str]:
    kept = {state.name for state in program.states}
    return [name for name in changed if name not in kept]


def _share(sqnr_db: float) -> str:
    return f"{10 ** (-sqnr_db / 20):.1%}" if sqnr_db > 0 else "more than its own size"


def _mismatch(call: int, difference: str, lost: Sequence[str], has_passes: bool) -> Finding:
    if has_passes and not (lost and call > 1):
        cause = "Your passes may change what the model computes. Compile without them to see."
    elif lost:
        cause = (
            f"The module changes {listed(lost)} as it runs, and torch.export drops that state. Keep it in a buffer of "
            "fixed shape (register_buffer), and update it in place, as in self.state.copy_(new)."
        )
    else:
        cause = (
            "Either torch.export fixed something that varies, such as a global, a Python random number or a branch "
            "that only tracing takes, or the result hangs on the last bits of a float. Compare the module with "
            "torch.export.export(model, inputs).module(), and make what varies an input or a buffer."
        )
    problem = f"The program disagrees with the eager module on call {call}, before any quantization: {difference}."
    return Finding("eager_mismatch", f"{problem} {cause}")
