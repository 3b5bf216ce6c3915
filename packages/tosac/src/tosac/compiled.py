"""The result of `tosac.compile`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from exir_schema import write_program
from tosac.c_header import render_c_header
from tosac.guard import guarded
from tosac.options import Options
from tosac.output import StrPath, write_file, writing
from tosac.pipeline import Outcome, Partition
from tosac.report import Report, build_report
from tosac.runtime import HostRunner, graph_files
from tosac.targets import Target


class CompiledModel:
    """An ExecuTorch program that can be saved, or run on the host bit for bit."""

    def __init__(self, outcome: Outcome, target: Target, options: Options) -> None:
        self._outcome, self._target, self._options = outcome, target, options

    @property
    def partitions(self) -> Sequence[Partition]:
        """One for each delegate. Its `tosa` is exactly the file that the back end compiled."""
        return self._outcome.partitions

    @cached_property
    def report(self) -> Report:
        return build_report(self._outcome, self._target, self._options)

    def run(self, *args: object, **kwargs: object) -> object:
        """Execute the program with each delegate's TOSA graph, and return what the model would. State carries over."""
        return self._call(self._runner, args, kwargs)

    def simulate(self, *args: object, **kwargs: object) -> object:
        """Like `run`, but each delegate executes the payload that `save` writes. It has a state of its own."""
        return self._call(self._simulator, args, kwargs)

    def _call(self, runner: HostRunner, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        args, kwargs = tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), (args, kwargs))
        source = self._outcome.source
        with guarded():
            return source.unflatten_outputs(runner.run(source.flatten_inputs(args, kwargs)))

    def reset(self) -> None:
        """Put the states of `run` and `simulate` back to their initial value."""
        for runner in filter(None, map(vars(self).get, ("_runner", "_simulator"))):
            runner.reset()

    def save(self, path: StrPath) -> None:
        """Write the .pte file. If that fails, a file that was there stays as it was."""
        with guarded(), writing(path) as file:
            write_program(self._outcome.program, file)

    def save_tosa(self, folder: StrPath) -> None:
        """Write each delegate's TOSA file, which `tosac run` needs for a VGF program."""
        for name, data in graph_files([partition.tosa for partition in self.partitions]).items():
            write_file(Path(folder, name), data)

    def save_c_header(self, path: StrPath) -> None:
        """Write the program as a C array, with its sizes, shapes, scales and zero points as constants."""
        outcome, memory = self._outcome, self.report.memory
        header = render_c_header(
            outcome.program,
            name=Path(path).stem,
            inputs=outcome.inputs,
            outputs=outcome.outputs,
            scratch=memory.scratch,
            fast_scratch=memory.fast_scratch,
        )
        write_file(path, header.encode())

    @cached_property
    def _runner(self) -> HostRunner:
        return HostRunner(self._outcome.program, [partition.graph for partition in self.partitions])

    @cached_property
    def _simulator(self) -> HostRunner:
        return HostRunner(self._outcome.program)

    def __repr__(self) -> str:
        return f"<CompiledModel for {self._target.name}, delegates: {len(self.partitions)}>"
