"""The operator samples, several to a model, since exporting and compiling each alone would take minutes."""

import copy
from functools import cache

import torch
from torch import nn

from arm_passes import Origin
from tosac_tests.operator_samples import DRAWS, SAMPLES

_PACK_SIZE = 16

PACKS = [list(SAMPLES)[start : start + _PACK_SIZE] for start in range(0, len(SAMPLES), _PACK_SIZE)]


class Pack(nn.Module):
    """Runs each sample on its own inputs, and returns the results by name."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        samples = {name: SAMPLES[name]() for name in names}
        self.samples = nn.ModuleDict({f"{name}_": module for name, (module, _) in samples.items()})
        self._names = [name for name, (_, inputs) in samples.items() for _ in inputs]
        self.inputs = tuple(x for _, inputs in samples.values() for x in inputs)

    def forward(self, *inputs: torch.Tensor) -> dict[str, object]:
        return {
            key[:-1]: module(*(x for name, x in zip(self._names, inputs, strict=True) if name == key[:-1]))
            for key, module in self.samples.items()
        }


@cache
def exported_pack(index: int) -> tuple[torch.export.ExportedProgram, tuple[torch.Tensor, ...], dict[str, object]]:
    """The program, its inputs, and eager PyTorch's results."""
    pack = Pack(PACKS[index]).eval()
    with torch.no_grad():
        results = copy.deepcopy(pack)(*copy.deepcopy(pack.inputs))
    return torch.export.export(pack, pack.inputs), pack.inputs, results


def draw(index: int, seed: int) -> tuple[torch.Tensor, ...]:
    """Further inputs for a pack."""
    return draw_for(PACKS[index], seed)


def draw_for(names: list[str], seed: int) -> tuple[torch.Tensor, ...]:
    """Further inputs for those samples. A sample's do not depend on the others."""
    inputs: list[torch.Tensor] = []
    for name in names:
        torch.manual_seed(seed)
        inputs += DRAWS[name]()
    return tuple(inputs)


def sample_of(origin: Origin) -> str:
    """The name of the sample that an operator of a pack belongs to."""
    return origin.module.split(".")[1][:-1] if "." in origin.module else ""
