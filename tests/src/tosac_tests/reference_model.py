"""Arm's TOSA reference model, as a judge.

It runs as a program: the Python binding has no int48, and aborts the whole process on some graphs.
"""

import json
import os
import subprocess
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tosa_spec import DType, Value, join_scales, read_graph, split_scales

TOSA_TOOLS = Path(str(distribution("tosa-tools").locate_file("")))
INSTALLED_PROGRAMS = TOSA_TOOLS / "bin"
DRAFT_PROGRAMS = Path(folder) if (folder := os.environ.get("TOSAC_DRAFT_TOOLS")) else None
"""The folder `tosa_tools/bin` of tosa-tools 2026.11, which cannot be installed beside ExecuTorch's extras."""
_UNPREDICTABLE = 1
_PACKED = (DType.FP4E2M1, DType.FP6E2M3, DType.FP6E3M2)


class ReferenceUnpredictable(AssertionError):
    """The reference model calls the result unpredictable."""


def run_reference(tosa: bytes, arrays: Sequence[np.ndarray], programs: Path = INSTALLED_PROGRAMS) -> list[np.ndarray]:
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
        run_tool("tosa_reference_model", folder, "--tosa_level=NONE", programs=programs)
        return [load_tensor(folder / f"out{outputs.index(value)}.npy", value) for value in graph.outputs]


def run_tool(name: str, folder: Path, *arguments: str, programs: Path = INSTALLED_PROGRAMS) -> None:
    """Run a program of tosa-tools on the test that `folder/desc.json` describes."""
    command = [str(programs / name), "--test_desc", str(folder / "desc.json"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = "\n".join(line for line in (done.stderr + done.stdout).splitlines() if not line.startswith("WARNING"))
        unpredictable = done.returncode == _UNPREDICTABLE and "UNPREDICTABLE" in said.upper()
        raise (ReferenceUnpredictable if unpredictable else AssertionError)(f"{name}: {said[:1000]}")


def save_tensor(path: Path, value: Value, array: np.ndarray) -> None:
    array = np.array(value.dtype.array(array), order="C")
    if value.dtype.is_block_scaled:
        for part, (file, declared) in zip(split_scales(array), _parts(path, value), strict=True):
            save_tensor(file, declared, part)
    elif value.dtype in _PACKED:
        bits = np.unpackbits(array.view(np.uint8)[..., None], -1, value.dtype.bits, "little")
        np.save(path, np.packbits(bits.reshape(*value.shape[:-1], -1), -1, "little"))
    else:
        np.save(path, array.view(np.uint8) if value.dtype in (DType.FP8E5M2, DType.MXINT8) else array)


def load_tensor(path: Path, value: Value) -> np.ndarray:
    if value.dtype.is_block_scaled:
        values, scales = (load_tensor(*part) for part in _parts(path, value))
        return join_scales(values, scales, value.dtype)
    array = np.load(path)
    if value.dtype in _PACKED:
        bits = np.unpackbits(array.view(np.uint8), bitorder="little")
        array = np.packbits(bits.reshape(-1, value.dtype.bits), 1, "little")
    array = array.reshape(value.shape)
    return array.view(value.dtype.numpy) if array.dtype.kind in "Vu" else array


def _parts(path: Path, value: Value) -> list[tuple[Path, Value]]:
    """The values and the scales of a block-scaled tensor have a file each."""
    scales = Value("", (*value.shape[:-1], value.shape[-1] // 32), DType.FP8UE8M0)
    return [(path, Value("", value.shape, value.dtype.element)), (path.with_stem(f"{path.stem}_scale"), scales)]
