"""From an exported program to the canonical one."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from arm_passes.canonical.affine import FoldAffinePass
from arm_passes.canonical.constants import ExpandConstantsLatePass
from arm_passes.canonical.norm_patterns import RecognizeNormsPass
from arm_passes.canonical.reduce import ExpandForFloatPass, KeepPass, ReducePass
from arm_passes.canonical.signature import import_program
from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import Operator
from arm_passes.ir.program import Program
from arm_passes.passes.base import ArmPass
from arm_passes.passes.manager import AfterPass, ArmPassManager
from tosa_spec import TosaLoweringContext, TosaSpecification, TosaSpecMapping

_EVERY_TARGET: tuple[type[ArmPass], ...] = (ReducePass, RecognizeNormsPass, FoldAffinePass)

_UNQUANTIZED: TosaSpecMapping[type[ArmPass]] = TosaSpecMapping()
for _spec in TosaSpecification.all_versions_and_profiles():
    _UNQUANTIZED.add(_spec, ExpandForFloatPass)


def canonicalize(
    exported: ExportedProgram,
    spec: TosaSpecification | None,
    *,
    quantized: bool,
    sizes: Mapping[str, Sequence[int]] | None = None,
    passes: Sequence[ArmPass] = (),
    keep: Collection[Operator] = (),
    after_pass: AfterPass | None = None,
) -> Program:
    """A functional program of core operators, for `spec` or, with None, for the CPU. `exported` is left as it is.

    `passes` run first, on the operators as they were exported. `sizes` holds shapes for dynamic inputs, by name.
    The operators in `keep` have lowering rules of their own, so they are not reduced.
    """
    kinds: list[type[ArmPass]] = [
        *_EVERY_TARGET,
        *([] if spec is None or quantized else _UNQUANTIZED.get(spec)),
        ExpandConstantsLatePass,
    ]
    manager = ArmPassManager(
        [*passes, *([KeepPass(keep)] if keep and spec else []), *(kind() for kind in dict.fromkeys(kinds))], after_pass
    )
    try:
        manager.validate_constraints_mandatory()
    except RuntimeError as error:
        raise ArmPassError(str(error)) from None
    with (
        nullcontext() if spec is None else TosaLoweringContext(spec),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        start = time.perf_counter()
        program = import_program(exported, sizes or {})
        if after_pass is not None:
            after_pass("Import", time.perf_counter() - start, program.module)
        program.module = manager(program.module).graph_module
    return program


def expand_for_float(module: GraphModule, nodes: Collection[Node]) -> None:
    """Rewrites those of `nodes` that TOSA's float profile lacks to its primitives."""
    ExpandForFloatPass(nodes)(module)
