"""The speed of the interpreter and of the simulator against Arm's reference model: one thread, equal results.

Give `.tosa` files for the interpreter alone, or nothing to compile ds_cnn, mobilenet_v2 and resnet18.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tosa_reference_model

from ethosu_sim import Simulator
from tosa_spec import DType, Interpreter, read_graph


def compiled_models(target: str) -> Iterator[tuple[str, bytes, bytes | None]]:
    import models

    import tosac

    for name in ("ds_cnn", "mobilenet_v2", "resnet18"):
        model, inputs = models.build(name)
        (partition,) = tosac.compile(model, inputs, target=target, calibration=[inputs], accept_loss=True).partitions
        yield name, partition.tosa, partition.payload.data


def seconds(function: Callable[[], object]) -> float:
    """The best of five runs."""
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=5))


def compare(name: str, tosa: bytes, payload: bytes | None) -> dict[str, float]:
    """How many times faster each is once prepared, and while it has yet to read the file."""
    graph, rng = read_graph(tosa), np.random.default_rng(0)
    arrays = [
        value.dtype.array(rng.integers(0 if value.dtype is DType.INT32 else -128, 128, value.shape))
        for value in graph.inputs
    ]
    runs, ratios = [], {}
    reference = seconds(lambda: runs.append(tosa_reference_model.run(tosa, arrays)))
    expected, status = runs[0]
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise SystemExit(f"{name}: the reference model says {status}")
    print(f"{name}: reference model {reference * 1e3:.1f} ms")
    engines = {"interpreter": lambda: Interpreter(read_graph(tosa)), "simulator": lambda: Simulator(payload)}
    for kind, prepare in list(engines.items())[: 2 if payload else 1]:
        prepared = prepare()
        for ours, theirs in zip(prepared.run(arrays), expected, strict=True):
            if ours.dtype.kind in "bi" and not np.array_equal(ours.ravel(), theirs.ravel()):
                raise SystemExit(f"{name}: the {kind}'s results differ")
        warm, cold = seconds(partial(prepared.run, arrays)), seconds(lambda prepare=prepare: prepare().run(arrays))
        for what, taken in (f"{kind}, a run", warm), (f"{kind}, with reading and preparing", cold):
            ratios[what] = reference / taken
            print(f"  {what}: {taken * 1e3:.1f} ms ({ratios[what]:.1f}x)", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--target", default="ethos-u85-256")
    arguments = parser.parse_args()
    graphs = [(str(path), path.read_bytes(), None) for path in arguments.files] or compiled_models(arguments.target)
    rows = [compare(*graph) for graph in graphs]
    for what in rows[0]:
        print(f"geometric mean, {what}: {statistics.geometric_mean(row[what] for row in rows):.1f}x")


if __name__ == "__main__":
    main()
