"""The command line: from a TOSA file to a payload's file."""

import argparse
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn
from zipfile import BadZipFile

import numpy as np

from ethosu_backend.backend import EthosUBackend
from ethosu_sim import Payload
from tosa_opt import Array, BackendError, Budget, Partition
from tosa_spec import Graph, TosaError, parse_graph, read_graph

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


class _CommandError(Exception):
    """A file or a limit that the user gave is at fault."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    try:
        partition = _compile(options)
    except (_CommandError, BackendError, TosaError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(*_summary(partition, options.output), sep="\n")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m ethosu_backend",
        description="Compiles a TOSA graph to an Ethos-U payload, and checks on a simulator that it gives its bits.",
    )
    add = parser.add_argument
    add("graph", type=Path, help="a .tosa file, or a .txt file in tosa-spec's text form")
    add("--npu", required=True, help="such as ethos-u55-128, ethos-u65-256 or ethos-u85-256")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="where to write the payload")
    add("--max-scratch", type=_size, metavar="SIZE", help="the most working memory, such as 90000, 256K or 2M")
    add("--max-fast-scratch", type=_size, metavar="SIZE", help="the most SRAM that caches a scratch in DRAM")
    add("--optimize", choices=("performance", "size"), default="performance", help="fewest cycles, or least memory")
    add("--sample", type=Path, action="append", metavar="NPY", help="real data to verify on; once for each input")
    add("--system-config", metavar="NAME", help="a System_Config section of Vela's ini file")
    add("--memory-mode", metavar="NAME", help="a Memory_Mode section of it")
    add("--vela-config", type=Path, metavar="INI", help="your own ini file")
    add("--no-runtime-weights", action="store_true", help="keep Vela's own commands for a MATMUL on a U55 or U65")
    return parser


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d+) ?(?:([km])i?)?b?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 90000, 256K or 2M")
    return int(found[1]) * _UNITS[found[2] or ""]


def _compile(options: argparse.Namespace) -> Partition:
    backend = EthosUBackend(
        options.npu,
        system_config=options.system_config,
        memory_mode=options.memory_mode,
        vela_config=options.vela_config,
        runtime_weights=not options.no_runtime_weights,
    )
    graph, sample = _read_graph(options.graph), options.sample and list(map(_read_array, options.sample))
    backend.check()
    _check_output(options.output, [options.graph, options.vela_config, *(options.sample or ())])
    budget = Budget(options.max_scratch, options.max_fast_scratch, options.optimize)
    partition = backend.compile(graph, sample, budget)
    if (estimate := partition.estimate) and estimate.excess(budget):
        fast = f" and {estimate.fast_scratch:,} of fast scratch" if estimate.fast_scratch else ""
        raise _CommandError(
            f"The graph does not fit: the smallest payload found needs {estimate.scratch:,} bytes of scratch{fast}."
        )
    _write(options.output, partition.payload.data)
    return partition


def _read_graph(path: Path) -> Graph:
    try:
        return parse_graph(path.read_text(encoding="utf-8-sig")) if path.suffix == ".txt" else read_graph(path)
    except OSError as error:
        raise _CommandError(f"Cannot read {path}: {error.strerror}.") from error
    except (TosaError, UnicodeError) as error:
        raise _CommandError(f"{path} is not a TOSA graph: {error}") from error


def _read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array = np.load(file, allow_pickle=False)
    except OSError as error:
        raise _CommandError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, MemoryError, BadZipFile):
        array = None
    if not isinstance(array, np.ndarray):
        raise _CommandError(f"{path} is not a .npy file of numbers.")
    return array


def _check_output(output: Path, sources: Sequence[Path | None]) -> None:
    """Fails before a compile that may take minutes."""
    if os.path.isdir(output) or not os.path.isdir(output.parent):
        raise _CommandError(f"Cannot write {output}: name a file in a folder that exists.")
    if os.path.exists(output) and any(source and output.samefile(source) for source in sources):
        raise _CommandError(f"{output} is also an input. Name another file for the payload.")


def _write(path: Path, data: bytes) -> None:
    """Replaces the file whole, or leaves it as it was. A device or a pipe is written to, not replaced."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".{secrets.token_hex(8)}.part")
        try:
            temporary.write_bytes(data)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _CommandError(f"Cannot write {path}: {error.strerror}.") from error


def _summary(partition: Partition, output: Path) -> Iterator[str]:
    data, graph, estimate = partition.payload.data, partition.graph, partition.estimate
    assert estimate is not None
    yield f"Wrote {output}: {len(data):,} bytes, verified on the simulator"
    yield f"Vela estimates {estimate.cycles:,} cycles"
    yield from estimate.notes
    yield f"Scratch: {estimate.scratch:,} bytes; fast scratch: {estimate.fast_scratch:,} bytes"
    payload = Payload.read(data)
    for side, values, ports in ("Input", graph.inputs, payload.inputs), ("Output", graph.outputs, payload.outputs):
        for number, (value, port) in enumerate(zip(values, ports, strict=True)):
            yield f"{side} {number}: {value.dtype}{list(value.shape)} at offset {port.offset} of the scratch"
    yield from (f"Repaired {repair.location}: {repair}" for repair in partition.repairs)
    yield from (f"Tiled {stage.first} to {stage.last}: {stage.tiles} tiles" for stage in partition.tiled)
