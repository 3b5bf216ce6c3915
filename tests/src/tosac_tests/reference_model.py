"""Arm's TOSA reference model, as a judge.

It runs as a program: the Python binding has no int48, and aborts the whole process on some graphs.
"""

import json
import subprocess
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tosa_spec import DType, Value, read_graph

TOSA_TOOLS = Path(str(distribution("tosa-tools").locate_file("")))
_UNPREDICTABLE = 1


class ReferenceUnpredictable(AssertionError):
    """The reference model calls the result unpredictable."""


def run_reference(tosa: bytes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of a `.tosa` file. Raises unless the reference model calls the graph and this run valid."""
    graph = read_graph(tosa)
    outputs = list(dict.fromkeys(graph.outputs))
    description = {
        "tosa_file": "graph.tosa",
        "ifm_name": [value.name for value in graph.inputs],
        "ifm_file": [f"in{index}.npy" for index in range(len(graph.inputs))],
        "ofm_name": [value.name for value in outputs],
        "ofm_file": [f"out{index}.npy" for index in range(len(outputs))],
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "graph.tosa").write_bytes(tosa)
        (folder / "desc.json").write_text(json.dumps(description))
        for value, file, array in zip(graph.inputs, description["ifm_file"], arrays, strict=True):
            save_tensor(folder / file, value, array)
        run_tool("tosa_reference_model", folder, "--tosa_level=NONE")
        return [load_tensor(folder / f"out{outputs.index(value)}.npy", value) for value in graph.outputs]


def run_tool(name: str, folder: Path, *arguments: str) -> None:
    """Run a program of tosa-tools on the test that `folder/desc.json` describes."""
    command = [str(TOSA_TOOLS / "bin" / name), "--test_desc", str(folder / "desc.json"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = "\n".join(line for line in (done.stderr + done.stdout).splitlines() if not line.startswith("WARNING"))
        unpredictable = done.returncode == _UNPREDICTABLE and "UNPREDICTABLE" in said.upper()
        raise (ReferenceUnpredictable if unpredictable else AssertionError)(f"{name}: {said[:1000]}")


def save_tensor(path: Path, value: Value, array: np.ndarray) -> None:
    array = np.array(value.dtype.array(array), order="C")
    np.save(path, array.view(np.uint8) if value.dtype is DType.FP8E5M2 else array)


def load_tensor(path: Path, value: Value) -> np.ndarray:
    array = np.load(path).reshape(value.shape)
    return array.view(value.dtype.numpy) if array.dtype.kind in "Vu" else array
