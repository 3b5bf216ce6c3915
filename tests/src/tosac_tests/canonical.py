"""Judges canonical programs by eager PyTorch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map_only

from arm_passes import Program, canonicalize
from arm_passes.program import bodies_of, evaluate, value_of
from tosac_tests.operator_samples import Function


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
        results = evaluate(program.module, [*program.flatten_inputs(args, kwargs), *states], _check_type)
        count = len(results) - len(states)
        states = results[count:]
        own_args, own_kwargs = tree_map_only(Tensor, torch.clone, (args, kwargs or {}))
        with torch.no_grad():
            expected = model(*own_args, **own_kwargs)
        torch.testing.assert_close(program.unflatten_outputs(results[:count]), expected, rtol=tolerance, atol=tolerance)


def checked(model: nn.Module | Callable[..., object], *args: object, **kwargs: object) -> Program:
    """The canonical program of a model or a function, once it is seen to agree with it."""
    module = model.eval() if isinstance(model, nn.Module) else Function(model)
    example = tree_map_only(Tensor, torch.clone, (args, kwargs))
    program = canonicalize(torch.export.export(copy.deepcopy(module), *example), None, quantized=True)
    assert_agrees(program, module, args, kwargs)
    return program
