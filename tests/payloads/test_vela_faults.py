"""The compiler steers whole models around Vela's known faults, and the manual lists them."""

import re
from pathlib import Path

import pytest
import torch

from ethosu_backend import VELA_FAULTS
from tosac_tests.judging import U55, U65, U85, run_both
from tosac_tests.vela_cases import VELA_CASES


def test_the_manual_lists_every_fault():
    page = (Path(__file__).parents[2] / "docs" / "verification.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+)` \| .* \| (.*) \|$", page, re.MULTILINE)
    assert listed == [(fault.name, fault.summary) for fault in VELA_FAULTS]


@pytest.mark.parametrize("name", VELA_CASES)
def test_models_that_meet_a_fault_are_exact_without_verification(name):
    """Also on one other family and at the other precision. benchmarks/check_cases.py tries every pair."""
    case, number = VELA_CASES[name], list(VELA_CASES).index(name)
    precision = "int8" if case.options.get("precision") else "a16w8"
    other = [npu for npu in (U55, U65, U85) if npu != case.target][number % 2]
    for changes in {"fallback": False}, {"target": other, "precision": precision}:
        compiled = case.compile(verify=False, **changes)
        torch.manual_seed(1)
        run_both(compiled, *case.unseen(compiled))
