"""Loads a saved program together with the TOSA graphs that were saved beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import exir_schema
import tosa_spec
from ethosu_backend import EthosUBackend
from ethosu_sim import SimulatorError
from exir_firmware import RESET
from exir_schema import FORWARD
from tosa_opt import DIGEST_KEY, BackendError, TosaBackend, tosa_digest
from tosac.errors import TosacError
from tosac.payloads import graph_in
from tosac.runtime.runner import HostRunner, host_runners, payload_delegate


def graph_files(tosas: Sequence[bytes]) -> dict[str, bytes]:
    """The files that `--dump-tosa` writes, by name."""
    return {f"delegate_{index}.tosa": tosa for index, tosa in enumerate(tosas)}


def load_runners(
    pte: Path, methods: Sequence[str], tosa_dir: Path | None = None, data: Path | None = None
) -> dict[str, HostRunner]:
    """Runners for these methods of a `.pte`, or without any for `forward` or the only one with inputs.

    They share their state. With `tosa_dir`, delegates run from the graphs there, which are found by content. Without,
    Ethos-U payloads run, and a Cortex-M's from the graphs that they hold.
    `data` is a `.ptd` with the weights.
    """
    try:
        program = exir_schema.read_program(pte)
        if data is not None:
            exir_schema.embed_external_data(program, exir_schema.read_external_data(data))
        elif any(tensor.external_key is not None for tensor in program.tensors()):
            raise TosacError(f"{pte} keeps its weights in a .ptd file. Name that file with --data FILE.")
        saved = _saved_graphs(tosa_dir) if tosa_dir else {}
        graphs = {
            plan.name: [
                payload_delegate(program, delegate)
                if delegate.id == TosaBackend.delegate or (tosa_dir is None and _runs_alone(program, delegate))
                else _saved_graph(f"Delegate {index} of {pte} ({delegate.id})", delegate, saved, tosa_dir)
                for index, delegate in enumerate(plan.delegates)
            ]
            for plan in _chosen(program, pte, methods)
        }
    except (exir_schema.ExirError, tosa_spec.TosaError, BackendError) as error:
        raise TosacError(str(error)) from error
    except SimulatorError as error:
        raise TosacError(f"An Ethos-U delegate of {pte} cannot run: {error}.") from error
    except OSError as error:
        raise TosacError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return host_runners(program, graphs)


def _runs_alone(program: exir_schema.Program, delegate: exir_schema.BackendDelegate) -> bool:
    return delegate.id == EthosUBackend.delegate or graph_in(delegate.id, program.delegate_data(delegate)) is not None


def _chosen(program: exir_schema.Program, pte: Path, methods: Sequence[str]) -> list[exir_schema.ExecutionPlan]:
    plans = {plan.name: plan for plan in program.execution_plan}
    # The others only return a constant.
    offered = [name for name, plan in plans.items() if plan.inputs or any(True for _ in plan.calls())] or list(plans)
    usual = [name for name in offered if name != RESET]
    methods = methods or (usual if len(usual) == 1 else [FORWARD])
    if missing := [name for name in methods if name not in plans]:
        raise TosacError(f"{pte} has no method {missing[0]!r}. Name one of {', '.join(offered)} with --method.")
    return [plans[name] for name in dict.fromkeys(methods)]


def _saved_graphs(folder: Path) -> dict[bytes, bytes]:
    tosas = [path.read_bytes() for path in folder.iterdir() if path.suffix == ".tosa"]
    return {tosa_digest(tosa): tosa for tosa in tosas}


def _saved_graph(
    subject: str, delegate: exir_schema.BackendDelegate, saved: Mapping[bytes, bytes], folder: Path | None
) -> tosa_spec.Graph:
    digest = next((spec.value for spec in delegate.compile_specs if spec.key == DIGEST_KEY), None)
    if digest is None:
        raise TosacError(f"{subject} was not compiled by tosac, so no TOSA graph is known to stand for it.")
    if folder is None:
        raise TosacError(
            f"{subject} runs on the host from its TOSA graph. "
            "Compile with --dump-tosa DIR, and name that folder here with --tosa DIR."
        )
    if digest not in saved:
        raise TosacError(
            f"{subject} was not compiled from any .tosa file in {folder}. "
            "Compile again with --dump-tosa DIR to get a program and graphs that belong together."
        )
    return tosa_spec.read_graph(saved[digest])
