"""Makes small models, and judges what arm-passes makes of them by eager PyTorch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from arm_passes import PreparedProgram, Program, QuantizationConfig, canonicalize
from arm_passes.accuracy.sqnr import simulated
from arm_passes.ir.graph import bodies_of
from arm_passes.program import evaluate, value_of
from tosa_spec import Device, TosaSpecification

U55, U85 = (TosaSpecification.create_from_string(f"TOSA-1.0+INT+int16+int4+{last}") for last in ("u55", "cf"))


class Function(nn.Module):
    """A module that calls `body(*inputs)`, with any submodules as keywords."""

    def __init__(self, body: Callable[..., object], **parts: nn.Module) -> None:
        super().__init__()
        self.body, self.parts = body, nn.ModuleDict(parts)

    def forward(self, *inputs: object) -> object:
        return self.body(*inputs, **self.parts)


def prepare(model: nn.Module | Callable[..., object], samples: Sequence[tuple[Tensor, ...]], target=U85, **config):
    """`target` is a device, or a specification for its neutral device."""
    device = target if isinstance(target, Device) else Device.for_spec(target)
    module = model.eval() if isinstance(model, nn.Module) else Function(model)
    program = canonicalize(torch.export.export(module, samples[0]), device.spec, quantized=True)
    prepared = PreparedProgram(program, device.spec, QuantizationConfig(**config), devices=[device])
    prepared.calibrate(samples)
    return prepared


def run_quantized(prepared: PreparedProgram, *inputs: Tensor) -> tuple[Tensor, set[str]]:
    """The first result of the integer program, and the operators that it leaves on the CPU."""
    lowered = prepared.lower(keep_movers=True)
    return simulated(lowered)(inputs)[0], {node.origin.operator for node in lowered.placements if node.is_refused}


def decibels(want: Tensor, got: Tensor) -> float:
    return float(20 * (want.detach().norm() / (want.detach() - got).norm()).log10())


def calls_in(module: GraphModule) -> Iterator[Node]:
    yield from (node for node in module.graph.nodes if node.op == "call_function")
    for body in bodies_of(module):
        yield from calls_in(body)


def operators_in(program: Program) -> list[str]:
    return [getattr(node.target, "__name__", "").partition(".")[0] for node in calls_in(program.module)]


def _check_type(node: Node, value: Tensor) -> None:
    assert (value.shape, value.dtype) == (value_of(node).shape, value_of(node).dtype), node.format_node()


def assert_agrees(
    program: Program,
    model: nn.Module,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
    tolerance: float = 1e-4,
) -> None:
    """Compares the results, over several calls if there is state, and the recorded type of every node."""
    program.module.graph.lint()
    states = [state.initial for state in program.states]
    for _ in range(3 if states else 1):
        results = evaluate(program.module, [*program.convention.flatten_inputs(args, kwargs), *states], _check_type)
        count = len(results) - len(states)
        states = results[count:]
        own_args, own_kwargs = tree_map_only(Tensor, torch.clone, (args, kwargs or {}))
        with torch.no_grad():
            expected = model(*own_args, **own_kwargs)
        torch.testing.assert_close(
            program.convention.unflatten_outputs(results[:count]), expected, rtol=tolerance, atol=tolerance
        )


def checked(model: nn.Module | Callable[..., object], *args: object, **kwargs: object) -> Program:
    """The canonical program of a model or a function, once it is seen to agree with it."""
    module = model.eval() if isinstance(model, nn.Module) else Function(model)
    example = tree_map_only(Tensor, torch.clone, (args, kwargs))
    program = canonicalize(torch.export.export(copy.deepcopy(module), *example), None, quantized=True)
    assert_agrees(program, module, args, kwargs)
    return program
