"""The speed of tosa-spec's interpreter against Arm's reference model: one thread, CPU time, equal results.

Give `.tosa` files, or nothing to compile ds_cnn, mobilenet_v2 and resnet18 for Ethos-U85.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tosa_reference_model

from tosa_spec import DType, Interpreter, read_graph


def compiled_models() -> Iterator[tuple[str, bytes]]:
    import models

    import tosac

    for name in ("ds_cnn", "mobilenet_v2", "resnet18"):
        model, inputs = models.build(name)
        yield name, tosac.compile(model, inputs, target="ethos-u85-256", calibration=[inputs]).partitions[0].tosa


def seconds(function: Callable[[], object]) -> float:
    """The best of three runs."""
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def compare(name: str, tosa: bytes) -> tuple[float, float]:
    """How many times faster a prepared interpreter is, and one that has yet to read the file."""
    graph, rng = read_graph(tosa), np.random.default_rng(0)
    arrays = [
        value.dtype.array(rng.integers(0 if value.dtype is DType.INT32 else -128, 128, value.shape))
        for value in graph.inputs
    ]
    interpreter, runs = Interpreter(graph), []
    reference = seconds(lambda: runs.append(tosa_reference_model.run(tosa, arrays)))
    expected, status = runs[0]
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise SystemExit(f"{name}: the reference model says {status}")
    for ours, theirs in zip(interpreter.run(arrays), expected, strict=True):
        if ours.dtype.kind in "bi" and not np.array_equal(ours, theirs):
            raise SystemExit(f"{name}: the results differ")
    warm = seconds(lambda: interpreter.run(arrays))
    cold = seconds(lambda: Interpreter(read_graph(tosa)).run(arrays))
    print(
        f"{name}: reference {reference * 1e3:.1f} ms; a run {warm * 1e3:.1f} ms ({reference / warm:.1f}x); "
        f"read, prepare and run {cold * 1e3:.1f} ms ({reference / cold:.1f}x)",
        flush=True,
    )
    return reference / warm, reference / cold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    graphs = [(str(path), path.read_bytes()) for path in files] or compiled_models()
    warm, cold = map(statistics.geometric_mean, zip(*(compare(*graph) for graph in graphs), strict=True))
    print(f"geometric mean: a run {warm:.1f}x; read, prepare and run {cold:.1f}x")


if __name__ == "__main__":
    main()
