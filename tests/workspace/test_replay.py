"""The replay command tells a change of output from none."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_replay_names_the_programs_that_a_change_touches(tmp_path):
    shutil.copytree(ROOT / "packages", tmp_path / "packages", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "packages/arm-passes/src/arm_passes/__init__.py").open("a") as file:
        file.write("Encoding.covering = staticmethod(lambda low, high, bits: Encoding(bits, 0.125))\n")
    only = "case/conv1d_relu_residual (ethos-u55-128|portable) int8"
    command = [sys.executable, ROOT / "benchmarks/replay.py", ROOT, tmp_path, "--only", only, "--cache", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.startswith("case/conv1d_relu_residual ethos-u55-128 int8: {'tosa': ")
    assert "\n1 of 2 programs changed; 0 do not compile" in done.stdout
