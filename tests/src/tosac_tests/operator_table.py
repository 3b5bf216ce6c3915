"""Writes the table of docs/operators.md by applying the rules to every sample: python -m tosac_tests.operator_table"""

from collections import defaultdict
from pathlib import Path

import torch

from arm_passes import PreparedProgram, QuantizationConfig, canonicalize
from tosac.targets import parse_target
from tosac_tests.packs import PACKS, exported_pack, sample_of

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"
HEADING = "| Operator | U85 | U55, U65 | TOSA INT | TOSA FP |\n"
_TARGETS = ("ethos-u85-256", "ethos-u55-128", "TOSA-1.0+INT", "TOSA-1.0+FP")


def operator_of(sample: str) -> str:
    words = sample.split("_")
    prefixes = ("_".join(words[:count]) for count in range(len(words), 0, -1))
    return next((name for name in prefixes if hasattr(torch.ops.aten, name) or name == "while_loop"), sample)


def refused_samples(index: int, target: str) -> set[str]:
    (exported, inputs, _), spec = exported_pack(index), parse_target(target).spec
    assert spec is not None
    config = QuantizationConfig() if spec.support_integer() else None
    prepared = PreparedProgram(canonicalize(exported, spec, quantized=config is not None), spec, config)
    if config is not None:
        prepared.calibrate([inputs])
    return {sample_of(node.origin) for node in prepared.lower(keep_movers=True).placements if node.delegate is None}


def table() -> str:
    """Operators with the same support share a row."""
    forms: dict[str, list[str]] = defaultdict(list)
    refused: dict[str, set[str]] = defaultdict(set)
    for index, names in enumerate(PACKS):
        for name in names:
            forms[operator_of(name)].append(name)
        for target in _TARGETS:
            refused[target] |= refused_samples(index, target)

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
