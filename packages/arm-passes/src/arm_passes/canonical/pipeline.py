"""Runs the passes that make the canonical program of an exported one."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import cast

import torch
from torch import SymInt
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import Argument, map_arg

from arm_passes.canonical.affine import FoldAffinePass
from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.builder_pass import BuilderPass, ExpandForFloatPass
from arm_passes.canonical.constants import ExpandConstantsLatePass
from arm_passes.canonical.norm_patterns import RecognizeNormsPass
from arm_passes.canonical.signature import import_program
from arm_passes.errors import ArmPassError
from arm_passes.ir.axes import DynamicAxes
from arm_passes.ir.graph import calls_of
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, origin_of
from arm_passes.ir.operators import CORE_OPERATORS, UNARY_FUNCTIONS
from arm_passes.ir.program import Program
from arm_passes.ir.size_env import Policy, SizeEnv, deciding
from arm_passes.passes.base import ArmPass, PassResult
from arm_passes.passes.integer_ports import PortScale, use_real_ports
from arm_passes.passes.manager import AfterPass, ArmPassManager
from tosa_spec import Device, TosaLoweringContext, TosaSpecification


class ReducePass(BuilderPass):
    """Reduces every call to the core operators, folding constants and merging equal calls on the way."""

    _passes_required_after = frozenset({RecognizeNormsPass, FoldAffinePass, ExpandConstantsLatePass})

    def __init__(self, devices: Sequence[Device] = ()) -> None:
        super().__init__()
        self.devices = devices


class KeepPass(BuilderPass):
    """Shields calls from being reduced or fused, so that they reach a user's lowering rule as they are."""

    _passes_required_after = frozenset({ReducePass})

    def __init__(self, operators: Collection[Operator]) -> None:
        super().__init__()
        self.target_ops = {op for op in operators if op in UNARY_FUNCTIONS or op not in CORE_OPERATORS}

    def rewrite(self, make: CoreBuilder, node: Node) -> None:
        Meta(node).is_kept, Meta(node).origin = True, origin_of(node)


class InlineShapesPass(ArmPass):
    """Replaces the calls that a user's pass made for sizes by those sizes, which lowering works out again."""

    _passes_required_after = frozenset[type[ArmPass]]()

    def call(self, graph_module: GraphModule) -> PassResult:
        sizes = {
            node: cast(Argument, Meta(node).value) for node in calls_of(graph_module) if _is_size(Meta(node).value)
        }
        for node in reversed(sizes):
            for user in list(node.users):
                user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda each: sizes.get(each, each))
            node.graph.erase_node(node)
        return PassResult(graph_module, bool(sizes))


def _is_size(value: object) -> bool:
    return all(map(_is_size, value)) and bool(value) if isinstance(value, list) else isinstance(value, int | SymInt)


def canonicalize(
    exported: ExportedProgram,
    spec: TosaSpecification | None,
    *,
    quantized: bool,
    sizes: Mapping[str, Sequence[int]] | None = None,
    passes: Sequence[ArmPass] = (),
    keep: Collection[Operator] = (),
    after_pass: AfterPass | None = None,
    shared: Mapping[str, str] | None = None,
    axes: DynamicAxes | None = None,
    port_scales: Mapping[str, PortScale] | None = None,
    devices: Sequence[Device] = (),
) -> Program:
    """A functional program of core operators, for `spec` or, with None, for the CPU. `exported` is left as it is.

    `passes` run first, on the operators as they were exported. `sizes` holds shapes for dynamic inputs, by name.
    The operators in `keep` have lowering rules of their own, so they are not reduced. The buffers in `shared`
    are states even if this program only reads them: see `shared_buffers`. The integer ports in `port_scales`
    become floats. With `axes`, from `dynamic_axes`, the shapes stay symbolic, and `sizes` is not used.
    If one of the target's `devices` has an FFT, transforms use that where it costs less than a product.
    """
    ours = [*([KeepPass(keep)] if keep and spec else []), ReducePass(devices), RecognizeNormsPass(), FoldAffinePass()]
    ours += [ExpandForFloatPass()] if spec and not quantized else []
    manager = ArmPassManager(
        [*passes, *[InlineShapesPass()] * bool(passes), *ours, ExpandConstantsLatePass()], after_pass
    )
    try:
        manager.validate_constraints_mandatory()
    except RuntimeError as error:
        raise ArmPassError(str(error)) from None
    env = SizeEnv(axes) if axes else None
    context = TosaLoweringContext(spec, env) if spec else nullcontext()
    with context, torch.no_grad(), torch.autocast("cpu", enabled=False), deciding(Policy.GENERAL):
        start = time.perf_counter()
        program = import_program(exported, sizes if sizes and not env else {}, shared, env)
        if port_scales:
            use_real_ports(program, port_scales)
        if after_pass is not None:
            after_pass("Import", time.perf_counter() - start, program.module)
        program.module = manager(program.module).graph_module
    return program


def expand_for_float(module: GraphModule, nodes: Collection[Node]) -> None:
    """Rewrites those of `nodes` that TOSA's float profile lacks to its primitives."""
    ExpandForFloatPass(nodes)(module)
