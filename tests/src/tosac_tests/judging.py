"""Judges a compiled model: its results against eager PyTorch, and its TOSA against Arm's reference model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import tosac
from tosa_spec import Graph, Interpreter
from tosac.pipeline import Port
from tosac_tests.reference_model import run_reference

U55, U65, U85 = "ethos-u55-128", "ethos-u65-512", "ethos-u85-256"
INT, FP = "TOSA-1.0+INT", "TOSA-1.0+FP"


def sqnr_db(want: torch.Tensor, got: torch.Tensor) -> float:
    """Infinite for an exact result. Integers and bools score minus infinity unless they are exact."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if not want.is_floating_point() or torch.equal(want, got):
        return math.inf if torch.equal(want, got) else -math.inf
    want = want.detach().double()
    error = (
        torch.where((want == got) | (want.isnan() & got.isnan()), 0.0, want - got).nan_to_num(math.inf).square().sum()
    )
    return float(10 * torch.log10(want.nan_to_num(0, 0, 0).square().sum() / error))


def scores(want: object, got: object) -> list[float]:
    """The SQNR of each output."""
    pairs = zip(tree_leaves(want), tree_leaves(got), strict=True)
    return [sqnr_db(a, b) for a, b in pairs if isinstance(a, torch.Tensor)]


def cycles_of(compiled: tosac.CompiledModel) -> int:
    """Vela's estimate for all delegates."""
    return sum(partition.estimate.cycles for partition in compiled.partitions if partition.estimate)


def on_cpu(compiled: tosac.CompiledModel) -> dict[str, str]:
    """The operators that fell back, with their reasons."""
    return {layer.operator: layer.reason for layer in compiled.report.operators if layer.delegate is None}


@contextmanager
def checked_by_reference(compiled: tosac.CompiledModel) -> Iterator[None]:
    """Arm's reference model repeats each delegate call made inside: it must find no fault, and the same results.

    The model's first run must be inside.
    """
    files = {partition.graph: partition.tosa for partition in compiled.partitions}
    checked = []

    class Checked(Interpreter):
        def __init__(self, graph: Graph) -> None:
            super().__init__(graph)
            self.tosa = files[graph]

        def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = super().run(arrays)
            for ours, theirs in zip(results, run_reference(self.tosa, arrays), strict=True):
                if ours.dtype.kind == "f":
                    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
                else:
                    np.testing.assert_array_equal(ours, theirs)
            checked.append(self)
            return results

    with mock.patch("tosac.runtime.delegates.Interpreter", Checked):
        yield
    assert checked or not compiled.partitions


def on_unseen(
    model: nn.Module,
    draw: Callable[[], tuple[torch.Tensor, ...]],
    target: str,
    unseen: Callable[[], tuple[torch.Tensor, ...]] | None = None,
    **options: object,
) -> tuple[tosac.CompiledModel, object, object]:
    """The program, and the stacked results of the model and of the program on inputs that calibration did not see."""
    torch.manual_seed(0)
    calibration, calls = [draw() for _ in range(8)], [(unseen or draw)() for _ in range(3)]
    compiled = tosac.compile(model, calibration[0], target, calibration, **options)
    with checked_by_reference(compiled), torch.no_grad():
        runs = [model(*call) for call in calls], [run_both(compiled, *call) for call in calls]
    return compiled, *(tree_map(lambda *results: torch.stack(results), *side) for side in runs)


def as_stored(x: torch.Tensor, port: Port, is_nhwc: bool) -> torch.Tensor:
    """One of the model's inputs, as the program takes it."""
    x = x.permute(0, 2, 3, 1).contiguous() if is_nhwc and x.dim() == 4 else x
    if port.scale is None:
        return x
    limits = torch.iinfo(dtype := getattr(torch, port.dtype))
    return (x / port.scale + port.zero_point).round().clamp(limits.min, limits.max).to(dtype)


def run_both(compiled: tosac.CompiledModel, *inputs: object) -> object:
    """The result of `run`. For an Ethos-U, the payloads must give the same bits, and without any repair."""
    result = compiled.run(*inputs)
    if compiled.report.target.startswith("ethos-u"):
        assert compiled.report.repairs == [] and not [why for why in on_cpu(compiled).values() if "Vela" in why]
        torch.testing.assert_close(compiled.simulate(*inputs), result, rtol=0, atol=0, equal_nan=True)
    return result


class _Net(nn.Module):
    def __init__(self, body: Callable[..., object]) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.body(self, *inputs)


def net(body: Callable[..., object], **parts: nn.Module | torch.Tensor) -> nn.Module:
    """A model that runs `body(model, *inputs)`, with those submodules and buffers."""
    model = _Net(body)
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            model.add_module(name, part)
        else:
            model.register_buffer(name, part)
    return model.eval()
