"""Writes the table of docs/operators.md by applying the rules to every sample: python -m tosac_tests.operator_table"""

from collections import defaultdict
from functools import cache
from pathlib import Path

import torch
from torch.fx import Node

from arm_passes import NodePlacement, PreparedProgram, QuantizationConfig, canonicalize
from arm_passes.ir.graph import calls_of
from tosac.targets import parse_target
from tosac_tests.packs import PACKS, exported_pack, sample_of

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"
HEADING = "| Operator | U85 | U55, U65 | TOSA INT | TOSA FP |\n"
_TARGETS = ("ethos-u85-256", "ethos-u55-128", "TOSA-1.0+INT", "TOSA-1.0+FP")


def operator_of(sample: str) -> str:
    words = sample.split("_")
    prefixes = ("_".join(words[:count]) for count in range(len(words), 0, -1))
    return next((name for name in prefixes if hasattr(torch.ops.aten, name) or name == "while_loop"), sample)


@cache
def placed(index: int, target: str) -> list[tuple[Node, NodePlacement]]:
    """Each call of a pack, and where it runs."""
    (exported, inputs, _), device = exported_pack(index), parse_target(target).backends[0].device
    spec = device.spec
    config = QuantizationConfig() if spec.support_integer() else None
    prepared = PreparedProgram(
        canonicalize(exported, spec, quantized=config is not None), spec, config, devices=[device]
    )
    if config is not None:
        prepared.calibrate([inputs])
    calls = {node.name: node for node in calls_of(prepared.program.module)}
    return [(calls[placement.name], placement) for placement in prepared.lower(keep_movers=True).placements]


def lowered_operators() -> set[object]:
    """The operators whose rules lower some sample."""
    calls = (call for index in range(len(PACKS)) for target in _TARGETS for call in placed(index, target))
    return {node.target for node, placement in calls if placement.delegate is not None}


def table() -> str:
    """Operators with the same support share a row."""
    forms: dict[str, list[str]] = defaultdict(list)
    refused: dict[str, set[str]] = defaultdict(set)
    for index, names in enumerate(PACKS):
        for name in names:
            forms[operator_of(name)].append(name)
        for target in _TARGETS:
            refused[target] |= {sample_of(place.origin) for _, place in placed(index, target) if place.delegate is None}

    def cell(names: list[str], target: str) -> str:
        on_cpu = refused[target].intersection(names)
        return "yes" if not on_cpu else "CPU" if len(on_cpu) == len(names) else "some forms"

    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for operator, names in sorted(forms.items()):
        rows[tuple(cell(names, target) for target in _TARGETS)].append(f"`{operator}`")
    lines = [f"| {' '.join(rows[cells])} | {' | '.join(cells)} |\n" for cells in sorted(rows, reverse=True)]
    return f"{HEADING}|---|---|---|---|---|\n{''.join(lines)}"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + table())
